from collections import Counter

import pytest

from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.errors import ConfigError, DataError
from tests.layout_support import labelled, lay_out, warnings_in, write

SPLITS = ('train', 'val', 'test')


def splits(kind, root, **arguments):
    return [labelled(kind(data_root=root, split=split, **arguments), root) for split in SPLITS]


def assert_partition(parts, everything):
    assert sorted(item for part in parts for item in set(part)) == sorted(set(everything))
    assert all(parts)


def test_classes_are_stratified_and_stay_put_when_images_are_added(tmp_path):
    paths = lay_out(tmp_path, 'cat/IMG_{100..199}.jpg', 'dog/{0..29}.jpg', 'owl/owl{10..19}.png')
    before = splits(ClassificationDataset, tmp_path)
    assert_partition(before, paths)
    assert [Counter(part.values()) for part in before] == [
        dict(cat=10 * tenths, dog=3 * tenths, owl=tenths) for tenths in (7, 1, 2)
    ]
    lay_out(tmp_path, 'cat/IMG_{050..099}.jpg', 'dog/{a,b,c,d}.jpg', 'ant/{1..20}.jpg')
    for old, new in zip(before, splits(ClassificationDataset, tmp_path)):
        assert old.items() < new.items()


@pytest.mark.parametrize('kind', [ClassificationDataset, ReIDDataset])
def test_folds_rotate_val_and_leave_test_alone(kind, tmp_path):
    paths = lay_out(tmp_path, 'n{1..16}/{1..4}.jpg')
    test = labelled(kind(data_root=tmp_path, split='test'), tmp_path)
    folds = [splits(kind, tmp_path, fold=(k, 3)) for k in range(3)]
    for fold in folds:
        assert_partition(fold, paths)
        assert fold[2] == test
    assert_partition([test, *(fold[1] for fold in folds)], paths)


def test_val_share_takes_identities_from_train_and_none_from_test(tmp_path):
    lay_out(tmp_path, 'p{10..49}/{1..3}.jpg')
    train, test = (
        labelled(ReIDDataset(data_root=tmp_path, split=s), tmp_path) for s in SPLITS[::2]
    )
    with pytest.raises(DataError, match=r'no val split.*val_share'):
        ReIDDataset(data_root=tmp_path, split='val')
    parts = splits(ReIDDataset, tmp_path, val_share=0.2)
    assert parts[2] == test
    assert_partition([part.values() for part in parts[:2]], train.values())


def test_with_test_share_new_identities_move_nobody(tmp_path):
    lay_out(tmp_path, 'p{10..29}/{1,2}.jpg')
    before = splits(ReIDDataset, tmp_path, val_share=0.1, test_share=0.3)
    assert [len(part) for part in before] == [24, 4, 12]
    lay_out(tmp_path, '{ann,bo,cy,p30,p5}/{1,2}.jpg', 'p{10..29}/0.jpg')
    for old, new in zip(before, splits(ReIDDataset, tmp_path, val_share=0.1, test_share=0.3)):
        assert old.items() < new.items()


def test_a_given_test_split_is_never_divided_again(tmp_path):
    train = lay_out(tmp_path, 'train/{a,b}/{0..9}.jpg')
    test = lay_out(tmp_path, 'test/{a,b}/{0..2}.jpg')
    parts = splits(ClassificationDataset, tmp_path, val_share=0.2, test_share=0.5)
    assert [len(parts[1]), list(parts[2])] == [4, test]
    assert_partition(parts[:2], train)


@pytest.mark.parametrize(
    'arguments',
    [
        dict(ann_file='scans.csv', group_by='Patient ID'),
        dict(layout='{label}/{patient}_*', group_by='patient'),
        dict(group_by='{patient}_*'),
    ],
)
def test_a_patient_stays_on_one_side(arguments, tmp_path):
    paths = lay_out(tmp_path, '{benign,tumour}/p{10..29}_{1..3}.png')
    rows = [f'{path},{path.partition("/")[0]},{path[-9:-6]}' for path in paths]
    write(tmp_path / 'scans.csv', 'file,diagnosis,patient_id', *rows)
    datasets = [ClassificationDataset(tmp_path, split, **arguments) for split in SPLITS]
    assert all(row['group'] == row['img_path'][-9:-6] for own in datasets for row in own)
    groups = [set(dataset.read_column('group')) for dataset in datasets]
    assert [len(own) for own in groups] == [14, 2, 4] and len(set.union(*groups)) == 20


def test_an_encounter_is_not_split_between_sides_or_between_query_and_gallery(tmp_path):
    paths = lay_out(tmp_path, 'x/{10..21}_{1..3}_{a,b}.jpg')
    # Animals 10 and 11 are seen together, and so on.
    rows = [f'{path},{path[2:4]},e{int(path[2:4]) // 2}-{path[5]}' for path in paths]
    write(tmp_path / 'seen.csv', 'path,identity,encounter', *rows)
    arguments = dict(data_root=tmp_path, ann_file='seen.csv', group_by='encounter')
    parts = [ReIDDataset(split=split, **arguments) for split in ('train', 'query', 'gallery')]
    assert_partition(
        [part.read_column('group').tolist() for part in parts], [r.split(',')[2] for r in rows]
    )
    assert_partition([part.pids.tolist() for part in parts[:2]], range(10, 22))


def test_groups_that_cannot_be_kept_apart_are_named(tmp_path, log):
    paths = lay_out(tmp_path, 'x/{1..4}.jpg')
    cells = ['a,train,p1,', 'b,train,p2,s', 'a,test,p2,s', 'b,test,p3,s']
    write(tmp_path / 'l.csv', 'path,label,split,patient,site', *map(','.join, zip(paths, cells)))
    ClassificationDataset(tmp_path, 'train', 'l.csv', group_by='patient')
    assert 'both training and evaluation: "p2"' in warnings_in(log)[0]
    with pytest.raises(DataError, match=r'no site, such as "x/1\.jpg"'):
        ClassificationDataset(tmp_path, 'train', 'l.csv', group_by='site')
    with pytest.raises(ConfigError, match='Did you mean "patient"'):
        ClassificationDataset(tmp_path, 'train', 'l.csv', group_by='patinet')


@pytest.mark.parametrize('kind', [ClassificationDataset, ReIDDataset])
def test_val_that_is_trained_on_never_stands_in_for_test(kind, tmp_path):
    paths = lay_out(tmp_path, 'train/{0..9}/{0..9}.jpg', 'val/{0..9}/{a,b}.jpg')
    train, test = (
        labelled(kind(data_root=tmp_path, split=s, merge_val=True), tmp_path) for s in SPLITS[::2]
    )
    assert train and test and not train.keys() & test.keys()
    assert kind is ClassificationDataset or sorted([*train, *test]) == sorted(paths)
    assert not set(train.values()) & set(test.values()) or kind is ClassificationDataset


def fill(root, paths, content=str):
    """Give each file a content that follows from its path."""
    for path in paths:
        (root / path).write_text(content(path))


def side_of(kind, root, **arguments):
    parts = splits(kind, root, val_share=0.1, **arguments)
    return {path: split for split, part in zip(SPLITS, parts) for path in part}


@pytest.mark.parametrize('kind', [ClassificationDataset, ReIDDataset])
def test_copies_are_on_one_side(kind, tmp_path):
    paths = lay_out(tmp_path, 'n{10..49}/{0..4}.jpg')
    fill(tmp_path, paths)
    copies = {f'n{50 + n}/copy.jpg': f'n{10 + n}/0.jpg' for n in range(37)}
    fill(tmp_path, lay_out(tmp_path, 'n{50..86}/{0..4}.jpg'))
    fill(tmp_path, lay_out(tmp_path, *copies), copies.get)
    side = side_of(kind, tmp_path)
    assert all(side[copy] == side[original] for copy, original in copies.items())
    assert {side[copy] for copy in copies} == set(SPLITS)


def test_spellings_of_a_name_are_on_one_side(tmp_path):
    names = [f'Kin{a}{b}na' for a in 'abcdef' for b in 'éghijk']
    spelt = [(name, name.upper(), f' {name[:3]}_{name[3:]}'.replace('é', 'e')) for name in names]
    lay_out(tmp_path, *(f'{name}/{{1,2}}.jpg' for own in spelt for name in own))
    side = side_of(ReIDDataset, tmp_path)
    assert all(len({side[f'{name}/1.jpg'] for name in own}) == 1 for own in spelt)
    assert set(side.values()) == set(SPLITS)


def test_renaming_files_moves_no_image(tmp_path):
    paths = lay_out(tmp_path, '{cat,dog}/{0..49}.jpg')
    fill(tmp_path, paths)
    before = side_of(ClassificationDataset, tmp_path)
    renamed = {path: path.replace('/', '/holiday ').replace('.', '7.') for path in paths}
    for old, new in renamed.items():
        (tmp_path / old).rename(tmp_path / new)
    assert side_of(ClassificationDataset, tmp_path) == {renamed[p]: s for p, s in before.items()}


def test_an_edited_file_gets_a_new_digest(tmp_path):
    paths = lay_out(tmp_path, '{cat,dog}/{0,1}.jpg')
    fill(tmp_path, paths)
    before = ClassificationDataset(tmp_path).digests()
    (tmp_path / 'dog/1.jpg').write_text('cat/0.jpg')
    assert ClassificationDataset(tmp_path).digests().tolist() == before[[0, 1, 2, 0]].tolist()
    assert len(set(before)) == 4


def test_by_default_a_new_identity_moves_nobody(tmp_path):
    names = [f'{a}{b}' for a in 'abcdefgh' for b in 'uvwxyz']
    lay_out(tmp_path, *(f'{name}/{{1,2}}.jpg' for name in names[:24]))
    before = side_of(ReIDDataset, tmp_path)
    for name in names[24:]:
        lay_out(tmp_path, f'{name}/{{1,2}}.jpg')
        test = labelled(ReIDDataset(data_root=tmp_path, split='test'), tmp_path)
        assert {p for p in before if p in test} == {p for p in before if before[p] == 'test'}


def test_one_list_with_no_split_is_divided_when_a_split_is_named(tmp_path):
    paths = lay_out(tmp_path, 'x/{10..29}_{1,2}.jpg')
    write(tmp_path / 'all.csv', 'path,identity', *(f'{path},{path[2:4]}' for path in paths))
    arguments = dict(data_root=tmp_path, ann_file='all.csv')
    train, test = (labelled(ReIDDataset(split=s, **arguments), tmp_path) for s in SPLITS[::2])
    assert_partition([train, test], paths)
    assert not set(train.values()) & set(test.values())
    assert len(ReIDDataset(**arguments)) == len(ReIDDataset(test_mode=True, **arguments)) == 40


@pytest.mark.parametrize('kind', [ClassificationDataset, ReIDDataset])
def test_a_list_named_for_test_is_nothing_else(kind, tmp_path):
    paths = lay_out(tmp_path, 'x/{10..29}_{1,2}.jpg')
    write(tmp_path / 'test.csv', 'path,label', *(f'{path},{path[2:4]}' for path in paths))
    assert len(kind(data_root=tmp_path, ann_file='test.csv', split='test')) == 40
    for arguments in (dict(split='train'), dict(split='val'), dict(split='train', test_share=0.2)):
        with pytest.raises(DataError, match=f'no {arguments["split"]} split'):
            kind(data_root=tmp_path, ann_file='test.csv', **arguments)


@pytest.mark.parametrize('kind', [ClassificationDataset, ReIDDataset])
def test_val_is_never_the_test_split(kind, tmp_path):
    train = lay_out(tmp_path, 'train/{0..19}/{0..9}.jpg')
    held_out = lay_out(tmp_path, 'test/{0..3}/{a,b}.jpg')
    with pytest.raises(DataError, match='val_share'):
        kind(data_root=tmp_path, split='val')
    (tmp_path / 'test').rename(tmp_path / 'valid')
    parts = splits(kind, tmp_path, val_share=0.1)
    assert_partition(parts[:2], train)
    assert sorted(parts[2]) == [path.replace('test', 'valid') for path in held_out]
