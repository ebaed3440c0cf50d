import pickle
import shutil

import numpy as np
import pytest
from mmengine.registry import DATASETS

from mmdata_ext import Stream
from mmdata_ext.datasets import ClassificationDataset
from mmdata_ext.errors import ConfigError, DataError
from tests.layout_support import labelled, lay_out, warnings_in, write
from tests.support import assert_batches_equal, write_identities

CLASSES = ('ant', 'bee', 'cow')


@pytest.fixture
def farm(tmp_path):
    """``val`` lacks the first class. Lists say the same as the folders."""
    rows = []
    for split, names in dict(train='ant,bee,cow', val='bee,cow').items():
        paths = lay_out(tmp_path, f'{split}/{{{names}}}/{{1,2}}.jpg')
        own = [f'{path},{path.split("/")[1]}' for path in paths]
        write(tmp_path / f'lists/{split}_names.csv', 'file,species', *own)
        numbered = [f'{p.partition("/")[2]} {CLASSES.index(p.split("/")[1])}' for p in paths]
        write(tmp_path / f'meta/{split}.txt', *numbered)
        rows += [f'{row},{split}' for row in own]
    write(tmp_path / 'lists/all.csv', 'image,class,subset', *rows)
    return tmp_path


@pytest.mark.parametrize(
    'arguments',
    [
        dict(split='val'),
        dict(test_mode=True),
        dict(data_prefix='val'),
        dict(data_prefix=dict(img_path='val'), split='val'),
        dict(data_root='val'),
        dict(ann_file='lists/val_names.csv'),
        dict(ann_file='lists/{split}_names.csv', split='val'),
        dict(ann_file='lists/all.csv', split='val'),
        dict(ann_file='meta/val.txt', data_prefix='val', classes=CLASSES),
        dict(ann_file='meta/val.txt', metainfo=dict(classes=CLASSES)),
        dict(layout='{split}/{class}/*', split='val'),
    ],
)
def test_a_split_that_lacks_a_class_keeps_the_labels_of_the_others(arguments, farm, log):
    root = farm / arguments.get('data_root', '')
    dataset = DATASETS.build({**arguments, 'type': 'ClassificationDataset', 'data_root': root})
    assert dataset.metainfo['classes'] == CLASSES
    assert list(labelled(dataset, farm)) == [
        f'val/{c}/{n}.jpg' for c in CLASSES[1:] for n in (1, 2)
    ]
    assert dataset.get_gt_labels().tolist() == [1, 1, 2, 2]
    assert dataset.facts() == dict(num_classes=3, class_counts=[0, 2, 2])
    assert not warnings_in(log)


@pytest.mark.parametrize(
    'arguments',
    [{}, dict(data_prefix='val'), dict(ann_file='meta/{split}.txt', classes=CLASSES)],
)
def test_an_archive_is_read_as_its_folder_is(arguments, farm, tmp_path_factory):
    archive = shutil.make_archive(tmp_path_factory.mktemp('zip') / 'farm', 'zip', farm)
    loose, zipped = (ClassificationDataset(root, 'val', **arguments) for root in (farm, archive))
    assert (zipped.CLASSES, zipped.fingerprint()) == (CLASSES, loose.fingerprint())


def test_a_list_that_cannot_see_the_other_splits_says_so(farm, log):
    (farm / 'lists/val_names.csv').rename(farm / 'later.csv')
    ClassificationDataset(farm, ann_file='later.csv', test_mode=True)
    assert 'classes=[...]' in warnings_in(log)[0]


def test_a_training_list_is_not_passed_off_as_another_split(farm):
    with pytest.raises(DataError, match=r'no test split.*test_share'):
        ClassificationDataset(farm, 'test', 'lists/train_names.csv')


@pytest.mark.parametrize(
    ('files', 'classes'),
    [
        (
            ['Fruit/Apple/{Gala,Fuji}/{1,2}.jpg', 'Fruit/Kiwi/1.jpg', 'Milk/1.jpg'],
            'Fuji Gala Kiwi Milk',
        ),
        (['{n1,n2}/images/1.jpg'], 'n1 n2'),
        (['{cat,dog}/{1,2}.jpg', 'cat/2024-01-02/3.jpg'], 'cat dog'),
        (['{bus,car,train}/1.jpg'], 'bus car train'),
        (['{10,2,1}/1.jpg'], '1 10 2'),
        (['unzipped/{known,unknown}/1.jpg'], 'known unknown'),
    ],
)
def test_class_folders_at_any_depth(files, classes, tmp_path):
    paths = lay_out(tmp_path, *files)
    dataset = ClassificationDataset(tmp_path)
    found = labelled(dataset, tmp_path)
    assert (tuple(classes.split()), sorted(paths)) == (dataset.CLASSES, sorted(found))
    assert all(f'{name}/' in path for path, name in found.items())


def test_crossed_folders_are_ambiguous(tmp_path):
    lay_out(tmp_path, '{apple,pear}/{fresh,dried,rotten}/1.jpg')
    with pytest.raises(DataError, match='several ways') as error:
        ClassificationDataset(tmp_path)
    for layout, count in {'{label}/**': 2, '**/{label}/*': 3, '{label:path}/*': 6}.items():
        assert f'layout={layout!r}  for {count} classes' in str(error.value)
        assert len(ClassificationDataset(tmp_path, layout=layout).CLASSES) == count


@pytest.mark.parametrize('test', ['test/{1..5}.jpg', 'test/unknown/{1..5}.jpg'])
def test_a_test_folder_without_labels_is_not_scored(test, tmp_path, log):
    lay_out(tmp_path, 'train/{a,b}/{0..9}.jpg', test)
    found = labelled(ClassificationDataset(tmp_path, 'test'), tmp_path)
    assert len(found) == 4 and all(path.startswith('train/') for path in found)
    assert 'its images have no labels' in warnings_in(log)[0]


def test_patients_inside_classes_are_not_taken_for_classes(tmp_path):
    lay_out(tmp_path, 'benign/p{1..3}/1.png', 'tumour/p{4..6}/1.png')
    with pytest.raises(DataError, match='for 2 classes'):
        ClassificationDataset(tmp_path)


@pytest.mark.parametrize(
    ('cells', 'words'),
    [(['a', 'a|b', 'b'], 'several labels'), (['0.371', '0.5', '1.25'], 'measurements')],
)
def test_cells_that_are_no_classes_are_refused(cells, words, tmp_path):
    lay_out(tmp_path, '{1..3}.jpg')
    write(tmp_path / 'l.csv', 'file,label', *map('{}.jpg,{}'.format, (1, 2, 3), cells))
    with pytest.raises(DataError, match=words):
        ClassificationDataset(tmp_path, ann_file='l.csv')


def test_the_same_names_in_each_split_folder_are_kept_apart(tmp_path):
    paths = lay_out(tmp_path, '{train,test}/{1,2}.jpg')
    rows = [f'{path[-5:]},c{path[-5]},{path[:-6]}' for path in paths]
    write(tmp_path / 'labels.csv', 'file,class,split', *rows)
    assert list(labelled(ClassificationDataset(tmp_path, 'test'), tmp_path)) == paths[2:]


def test_a_kaggle_table_without_suffixes(tmp_path):
    lay_out(tmp_path, 'train/f{10..29}.tif', 'test/g{1..4}.tif')
    write(tmp_path / 'labels.csv', 'id,breed', *(f'f{n},{"ab"[n % 2]}' for n in range(10, 30)))
    write(tmp_path / 'sample_submission.csv', 'id,breed', *(f'g{n},a' for n in range(1, 5)))
    sizes = [len(ClassificationDataset(tmp_path, split)) for split in ('train', 'val', 'test')]
    assert sizes == [14, 2, 4]


def test_numbers_in_a_list_are_the_labels_unless_they_cannot_be(tmp_path):
    lay_out(tmp_path, '{a,b}.jpg')
    for texts, labels in {(3, 1): [3, 1], (1, -1): [1, 0], (10**7, 9): [1, 0]}.items():
        write(tmp_path / 'list.txt', *map('{}.jpg {}'.format, 'ab', texts))
        dataset = ClassificationDataset(tmp_path, ann_file='list.txt')
        assert dataset.get_gt_labels().tolist() == labels
        assert [dataset.CLASSES[label] for label in labels] == list(map(str, texts))


def test_mmpretrains_other_arguments(tmp_path):
    lay_out(tmp_path, '{a,b}/1.jpg', 'b/2.png')
    write(tmp_path / 'names', 'b', 'c', 'a')
    ordered = ClassificationDataset(tmp_path, classes=tmp_path / 'names')
    assert ordered.get_gt_labels().tolist() == [2, 0, 0]
    renamed = ClassificationDataset(tmp_path, classes=['ant', 'bee'], extensions=['.PNG'])
    assert labelled(renamed, tmp_path) == {'b/2.png': 'bee'}
    with pytest.raises(ConfigError, match='lacks "b"'):
        ClassificationDataset(tmp_path, classes=['x', 'a'])
    unlabelled = ClassificationDataset(data_prefix=tmp_path / 'b', with_label=False)
    assert len(unlabelled) == 2 and 'gt_label' not in unlabelled[0]
    assert ClassificationDataset(tmp_path, lazy_init=True).metainfo['classes'] == ('a', 'b')


def test_the_cache_and_a_pickled_copy_give_the_same_batches(tmp_path):
    root = write_identities(tmp_path, 3, 10)
    steps = [
        dict(type='LoadImages'),
        dict(type='ResizeImages', height=8, width=8),
        dict(type='PackBatch'),
    ]
    plain, cached = (
        ClassificationDataset(root, 'train', pipeline=steps, cache=c) for c in (False, True)
    )
    first = np.arange(1), np.zeros(1, np.uint64)
    assert 'img' in cached.pipeline_input(*first) and 'img' not in plain.pipeline_input(*first)
    assert_batches_equal(Stream(plain, 8)[1], Stream(pickle.loads(pickle.dumps(cached)), 8)[1])


@pytest.mark.parametrize(
    ('name', 'sizes', 'classes'),
    [('groceries', [2640, 296, 2485], 81), ('pcam-patches', [600, 200, 200], 2)],
)
def test_the_real_sets_load_from_their_root(name, sizes, classes, real_data, log):
    found = [ClassificationDataset(real_data / name, split) for split in ('train', 'val', 'test')]
    assert list(map(len, found)) == sizes and not warnings_in(log)
    assert {dataset.CLASSES for dataset in found} == {found[0].CLASSES}
    assert len(found[0].CLASSES) == classes


def test_the_groceries_own_list_agrees_with_the_folders(real_data):
    root = real_data / 'groceries'
    folders = labelled(ClassificationDataset(root, 'val'), root)
    listed = ClassificationDataset(root, ann_file='val.txt')
    names = np.loadtxt(root / 'classes.csv', str, delimiter=',', skiprows=1, usecols=0)
    assert {path: names[int(n)] for path, n in labelled(listed, root).items()} == folders


def test_two_spellings_of_a_class_are_a_question(tmp_path):
    lay_out(tmp_path, 'train/{Cardigan,a,A}/1.jpg', 'test/{cardigan,a,A}/1.jpg')
    with pytest.raises(DataError, match='"Cardigan", "cardigan" may be one class'):
        ClassificationDataset(tmp_path, 'test')
    for classes, label in ((['A', 'a', 'Cardigan'], 2), (['A', 'a', 'Cardigan', 'cardigan'], 3)):
        dataset = ClassificationDataset(tmp_path, 'test', classes=classes)
        assert sorted(dataset.get_gt_labels()) == [0, 1, label]
