"""Each annotation file around a folder is used, left out for a reason, or a question."""

import json

import pytest

from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.errors import DataError
from tests.layout_support import labelled, lay_out, offered, warnings_in, write

KINDS = pytest.mark.parametrize('kind', [ClassificationDataset, ReIDDataset])


def listing(root, name, files, header='path,label', row='{path},{label}'):
    """Make images, each labelled by the first letter of its name, and a list of them."""
    truth = {path: path.rpartition('/')[2][0] for path in lay_out(root, *files.split())}
    rows = (row.format(path=p, name=p.rpartition('/')[2], label=own) for p, own in truth.items())
    write(root / name, *filter(None, [header]), *rows)
    return truth


def side(root, split, kind=ClassificationDataset, **arguments):
    dataset = kind(data_root=root, split=split, **arguments)
    again = kind(data_root=root, split=split, spec=json.loads(json.dumps(dataset.spec.to_dict())))
    assert again.fingerprint() == dataset.fingerprint()
    return labelled(dataset, root)


@KINDS
@pytest.mark.parametrize('column', [('', ''), (',split', ',train')])
def test_one_undivided_list_is_never_both_sides(kind, column, tmp_path):
    header, row = f'path,label{column[0]}', f'{{path}},{{label}}{column[1]}'
    truth = listing(tmp_path, 'all.csv', 'x/{a,b,c,d,e,f}{1..9}.jpg', header, row)
    arguments = dict(ann_file='all.csv', val_share=0)
    train, test = (side(tmp_path, split, kind, **arguments) for split in ('train', 'test'))
    assert train and test and not train.keys() & test.keys() and train | test == truth


@KINDS
@pytest.mark.parametrize('name', ['test.csv', 'query.txt', 'Gallery.csv', 'val_20.txt'])
@pytest.mark.parametrize('is_named', [True, False])
def test_a_list_named_for_evaluation_is_never_trained_on(kind, name, is_named, tmp_path):
    listing(tmp_path, name, 'x/{a,b,c,d,e,f}{1..4}.jpg')
    for shares in ({}, dict(test_share=0.3)):
        with pytest.raises(DataError, match='no train split'):
            side(tmp_path, 'train', kind, ann_file=name * is_named, **shares)


def test_a_test_list_with_rows_for_train_is_a_question(tmp_path):
    truth = listing(tmp_path, 'test.csv', '{a,b}1.jpg', 'path,label,split', '{path},{label},train')
    with pytest.raises(DataError, match=r"named for test.*split=None.*split='split'"):
        side(tmp_path, 'train', ann_file='test.csv')
    assert side(tmp_path, 'test', ann_file='test.csv', columns=dict(split=None)) == truth


def test_a_test_list_with_a_flag_for_train_is_a_question(tmp_path):
    listing(tmp_path, 'test.csv', '{a,b}1.jpg', 'path,label,is_train', '{path},{label},1')
    with pytest.raises(DataError, match='named for test'):
        side(tmp_path, 'train', ann_file='test.csv')


def test_a_training_list_that_names_test_images_is_a_question(tmp_path):
    write(tmp_path / 'train.txt', *lay_out(tmp_path, '{train,test}/{a,b}/1.jpg'))
    with pytest.raises(DataError, match=r'without "train\.txt"'):
        side(tmp_path, 'train')


@KINDS
def test_a_plain_folder_needs_no_argument(kind, tmp_path, log):
    paths = lay_out(tmp_path, '{a,b,c,d}/{1..5}.jpg')
    write(tmp_path / 'README.txt', 'See a/1.jpg for an example.')
    write(tmp_path / 'LICENSE.txt', 'CC0')
    write(tmp_path / 'classes.csv', 'name,icon', 'a,icons/a.png', 'b,icons/b.png')
    write(tmp_path / 'dataset-metadata.json', '{"title": "Pets"}')
    write(tmp_path / 'files.csv', 'file,label', *(f'{p},{ord(p[0])}' for p in paths[::3]))
    dataset = kind(data_root=tmp_path, split='train', test_share=0, val_share=0)
    assert labelled(dataset, tmp_path) == {path: path[0] for path in paths}
    assert {'classes.csv', 'files.csv'} <= dataset.spec.left_out.keys() and not warnings_in(log)


QUESTIONS = {
    'boxes.csv': ['path,x,y,w,h', 'a/1.jpg,0,1,9,9', 'b/1.jpg,0,1,9,9'],
    'labels.csv': ['path,label', 'a/1.jpg,p', 'a/2.jpg,q', 'b/1.jpg,p'],
    'damaged.csv': ['path,label', 'a/1.jpg,a,b'],
    'train_test_split.txt': ['11 0', '12 1'],
    'test.txt': ['a/1.jpg', 'b/1.jpg'],
    'metadata.jsonl': [
        f'{{"file_name": "{n}.jpg", "label": {n[2]}}}' for n in ('a/1', 'a/2', 'b/1')
    ],
}


@pytest.mark.parametrize('name', QUESTIONS)
def test_a_file_that_the_folders_do_not_explain_is_a_question(name, tmp_path):
    paths = lay_out(tmp_path, '{a,b,c}/{1..4}.jpg')
    write(tmp_path / name, *QUESTIONS[name])
    with pytest.raises(DataError, match=f'without "{name}"') as error:
        side(tmp_path, 'train')
    found = [labelled(ClassificationDataset(tmp_path, **own), tmp_path) for own in offered(error)]
    assert found[0] == {path: path[0] for path in paths}
    assert [len(own) for own in found[1:]] in ([], [2], [3])


def test_a_further_list_is_a_question_and_its_offers_work_from_above(tmp_path):
    for name in ('train', 'train_extra', 'test'):
        listing(tmp_path / 'set', f'{name}.csv', f'x/{{a,b}}_{name}{{1..5}}.jpg')
    with pytest.raises(DataError, match=r'without "set/train_extra\.csv"') as error:
        side(tmp_path, 'train')
    both, extra = (side(tmp_path, 'test', **own) for own in offered(error))
    assert len(both) == 10 and all('_test' in path for path in both)
    assert extra and all('_extra' in path for path in extra)


def test_a_test_list_that_is_a_form_to_fill_in_is_not_scored(tmp_path, log):
    train = listing(tmp_path, 'train.csv', 'x/{a,b}{1..9}.jpg', row='{name},{label}')
    listing(tmp_path, 'test.csv', 'y/{c,d}1.jpg', row='{name},a')
    with pytest.raises(DataError, match=r"ann_file='train\.csv', test_share=0\.2"):
        side(tmp_path, 'test')
    listing(tmp_path, 'test.csv', 'y/{c,d}1.jpg', 'path', '{name}')
    assert side(tmp_path, 'test').items() < train.items()
    assert '"test.csv": its images have no labels' in warnings_in(log)[0]


@pytest.mark.parametrize(
    ('name', 'header', 'row'),
    [
        ('val.csv', 'file,label', '{name},{label}'),
        ('val/val_annotations.txt', '', '{name}\t{label}\t0\t1\t9\t9'),
    ],
)
def test_a_list_labels_the_split_that_has_no_folders(name, header, row, tmp_path, log):
    train = lay_out(tmp_path, 'train/{a,b}/{1..3}.jpg')
    val = listing(tmp_path, name, 'val/images/{a,b}1.jpg', header, row)
    assert side(tmp_path, 'train') == {path: path[6] for path in train}
    assert side(tmp_path, 'val') == val and not warnings_in(log)


@pytest.mark.parametrize('ann_file', ['', 'labels.csv'])
def test_split_folders_under_one_list_are_kept(ann_file, tmp_path):
    truth = listing(tmp_path, 'labels.csv', '{train,test}/{a,b}{1..5}.jpg')
    for split in ('train', 'test'):
        expected = {path: label for path, label in truth.items() if path.startswith(split)}
        assert side(tmp_path, split, ann_file=ann_file) == expected


def test_paths_may_start_above_the_root(tmp_path):
    for split in ('train', 'valid'):
        paths = lay_out(tmp_path, f'{split}/{{a,b}}{split}{{1,2}}/study/view.jpg')
        truth = {path: path[6] for path in paths}
        write(tmp_path / f'{split}.csv', 'Path,label', *(f'Chest/{p},{p[6]}' for p in paths))
    assert side(tmp_path, 'val') == truth


def test_images_in_no_list_are_named(tmp_path, log):
    listing(tmp_path, 'labels.csv', 'x/{a,b}{1..5}.jpg')
    lay_out(tmp_path, 'x/new.jpg', 'x/more/{1,2}.jpg')
    assert len(ClassificationDataset(tmp_path)) == 10
    assert '"x/new.jpg", "x/more/": in no list' in warnings_in(log)[0]


def test_public_and_private_test_rows_are_not_trained_on(tmp_path):
    paths = lay_out(tmp_path, '{0..7}.jpg')
    uses = ['Training'] * 4 + ['PublicTest', 'PrivateTest'] * 2
    rows = (f'{path},{n % 2},{use}' for n, (path, use) in enumerate(zip(paths, uses)))
    write(tmp_path / 'faces.csv', 'file,label,Usage', *rows)
    assert [list(side(tmp_path, split)) for split in ('train', 'test')] == [paths[:4], paths[4:]]


def test_folders_of_one_name_are_not_merged_unasked(tmp_path):
    write(tmp_path / 'l.txt', *lay_out(tmp_path, 'x/{apple,grape}/{healthy,rot}/1.jpg'))
    with pytest.raises(DataError, match='several ways') as error:
        ClassificationDataset(tmp_path, ann_file='l.txt')
    assert [len(ClassificationDataset(tmp_path, **own).CLASSES) for own in offered(error)] == [2, 4]


def test_cameras_come_from_market_names_except_for_a_released_run(tmp_path):
    write(tmp_path / 'l.txt', *(f'{p} {p[3]}' for p in lay_out(tmp_path, '000{1,2}_c{3,5}s1.jpg')))
    old = dict(spec=dict(task='reid', splitting=dict(rule=1)))
    for arguments in ({}, old, dict(columns=dict(camera=None))):
        cameras = ReIDDataset(None, 'l.txt', data_root=tmp_path, **arguments).read_column('camera')
        assert cameras.tolist() == ([-1] * 4 if arguments else [3, 5, 3, 5])


def test_one_hot_rows_are_classes(tmp_path):
    lay_out(tmp_path, 'x/s{1..3}.jpg')
    write(tmp_path / 'l.csv', 'image,NV,MEL,UNK', 's1,1.0,0.0,0.0', 's2,0,1,0', 's3,1,0,0')
    assert list(side(tmp_path, None).values()) == ['NV', 'MEL', 'NV']


@pytest.mark.parametrize(
    'lines',
    [
        ['file,label', '1.jpg,a', '2.jpg,a|b'],
        ['file,label', '1.jpg,a;c', '2.jpg,a;b'],
        ['file,tags', '1.jpg,clear road', '2.jpg,haze road'],
        ['file,target', '1.jpg,3', '2.jpg,0 25'],
        ['file,label', "1.jpg,['a']", """2.jpg,"['a', 'b']\""""],
        ['file,cat,dog', '1.jpg,1,0', '2.jpg,1,1', '3.jpg,0,1'],
    ],
)
def test_several_labels_are_never_one_class(lines, tmp_path):
    lay_out(tmp_path, '{1..3}.jpg')
    write(tmp_path / 'l.csv', *lines)
    with pytest.raises(DataError, match=r'l\.csv, line \d: .*several labels'):
        ClassificationDataset(tmp_path)


def test_a_named_column_holds_classes_however_they_look(tmp_path):
    names = ['baseball', 'baseball bat', 'bat', '0.125']
    write(
        tmp_path / 'l.csv',
        'file,word',
        *map('{},{}'.format, lay_out(tmp_path, '{1..4}.jpg'), names),
    )
    assert list(side(tmp_path, None, columns=dict(label='word')).values()) == names


@pytest.mark.parametrize(('first', 'classes'), [(0, ('yak', 'ant')), (1, ('0', '1', '2'))])
def test_a_file_of_class_names_names_labels_that_count_it_from_0(first, classes, tmp_path):
    lay_out(tmp_path, '{a,b}.jpg')
    write(tmp_path / 'list.txt', f'a.jpg {first + 1}', f'b.jpg {first}')
    write(tmp_path / 'classes.txt', 'yak', 'ant')
    dataset = ClassificationDataset(tmp_path, ann_file='list.txt')
    assert (dataset.CLASSES, dataset.get_gt_labels().tolist()) == (classes, [first + 1, first])


def test_the_offer_for_boxes_with_no_header_works(tmp_path):
    lay_out(tmp_path, '{a,b}.jpg')
    write(tmp_path / 'l.csv', 'a.jpg,1,2,8,9,fern', 'b.jpg,1,2,8,9,moss')
    with pytest.raises(DataError, match=r'columns=dict\(label=5, corners=\[1, 2, 3, 4\]\)'):
        ClassificationDataset(tmp_path, ann_file='l.csv')
    dataset = ClassificationDataset(tmp_path, columns=dict(label=5, corners=[1, 2, 3, 4]))
    assert dataset.CLASSES == ('fern', 'moss')
    assert dataset.read_column('box').tolist() == [[1, 2, 8, 9]] * 2
