import collections
import shutil

import pytest

from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import DataError
from mmdata_ext.inference.naming import name_photos
from tests.layout_support import labelled, lay_out, write


def names_in(images, layout=None):
    return collections.Counter(name_photos(images, None, layout).values())


@pytest.mark.parametrize(
    ('tree', 'layout'),
    [
        ('{rex,bo,unknown}/2024-05-0{1,2}/{1,2}.jpg', None),
        ('all/train/{rex,bo}/{left,right}/{1,2}.jpg', None),
        ('cam{1,2}/{rex,bo}/{1,2}.jpg', None),
        ('{rex,bo}/{a,b}/{1,2}.jpg', '{identity}/**'),
        ('{rex,bo}_{1..4}.jpg', '{identity}_*'),
    ],
)
def test_a_folder_has_the_names_that_training_reads(tmp_path, tree, layout):
    lay_out(root := tmp_path / 'dogs', tree)
    named = {photo.path: name for photo, name in name_photos(root, None, layout).items()}
    dataset = ReIDDataset(data_root=root, layout=layout, test_share=0)
    assert named == {str(root / path): name for path, name in labelled(dataset, root).items()}
    archive = shutil.make_archive(tmp_path / 'dogs', 'zip', root)
    assert names_in(root, layout) == names_in(archive, layout) == {'rex': 4, 'bo': 4}


def test_one_individuals_folder_and_single_files_are_not_named_after_dates(tmp_path):
    lay_out(tmp_path, '{rex,bo}/2024-05-0{1,2}/{1,2}.jpg', 'max/7_c{1,2}s1_0.jpg')
    write(tmp_path / 'max/notes.txt', 'Found by the river.')
    for given in ('*', '*/**/*.jpg'):
        assert names_in(sorted(tmp_path.glob(given))) == {'rex': 4, 'bo': 4, 'max': 2}
    assert names_in(tmp_path / 'rex/2024-05-01') == {'rex': 2}


def test_a_saved_spec_is_obeyed_and_doubt_is_an_error(tmp_path):
    lay_out(tmp_path, 'all/{north,south}/{rex,bo}/1.jpg', 'rex/{1,old/2}.jpg')
    with pytest.raises(DataError, match='several ways'):
        names_in(tmp_path / 'all')
    dataset = ReIDDataset(data_root=tmp_path / 'all', layout='*/{identity}/*', test_share=0)
    dataset.spec.save(tmp_path / 'all/mmdata.json')
    assert names_in(tmp_path / 'all') == {'rex': 2, 'bo': 2}
    with pytest.raises(DataError, match='--name'):
        names_in(tmp_path / 'rex')


def test_a_list_names_a_flat_folder_unless_it_has_boxes(tmp_path):
    lay_out(tmp_path, '{0..3}.jpg')
    rows = [f'{n}.jpg,{name}' for n, name in enumerate(['rex', 'bo', 'rex', 'unknown'])]
    write(tmp_path / 'labels.csv', 'path,identity', *rows)
    assert names_in(tmp_path) == {'rex': 2, 'bo': 1}
    write(tmp_path / 'labels.csv', 'path,identity,x,y,w,h', *(f'{row},1,1,5,5' for row in rows))
    with pytest.raises(DataError, match='whole images'):
        names_in(tmp_path)
