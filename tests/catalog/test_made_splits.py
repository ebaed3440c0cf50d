from collections import Counter

import pytest

from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.errors import ConfigError, DataError
from tests.catalog.support import labelled, lay_out, warnings_in, write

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


def test_val_share_takes_identities_from_train_and_none_from_test(tmp_path, log):
    lay_out(tmp_path, 'p{10..49}/{1..3}.jpg')
    train, val, test = splits(ReIDDataset, tmp_path)
    assert val == test and ['val_share' in warning for warning in warnings_in(log)] == [True]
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
    with pytest.raises(ConfigError, match='test_share'):
        kind(data_root=tmp_path, split='test', merge_val=True)
    train, _, test = splits(kind, tmp_path, merge_val=True, test_share=0.2)
    assert_partition([train, test], paths)
    assert not set(train.values()) & set(test.values()) or kind is ClassificationDataset
