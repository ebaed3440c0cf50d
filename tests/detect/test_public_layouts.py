"""Tiny generated sets in the layouts of public ones, each read as its ``expected.txt`` says."""

import pytest

from mmdata_ext.datasets import ReIDDataset, StemDataset
from tests.layout_support import summary

BAND = 'bass drums other vocals'

# The arguments; then train and test, as ``summary`` gives them.
IDENTITIES = {
    'split-column/split': ('metadata.csv', '', (12, 4, 0), ((6, 6), 2, 0)),
    'split-column/original-split': ('df.csv', '', (12, 4, 0), ((8, 8), 4, 0)),
    'split-column/is-query': ('df.csv', '', (12, 4, 0), ((2, 6), 2, 0)),
    'market-names-in-folders': ('', '', (12, 4, 3), ((2, 9), 3, 3)),
    'wrong-folder-level/cameras': ('', '', (48, 6, 4), ((4, 12), 2, 4)),
    'wrong-folder-level/categories': ('', '', (12, 4, 0), ((8, 8), 4, 0)),
    'ignored-split-folder/valid': ('', '', (24, 8, 0), ((3, 6), 3, 0)),
    'ignored-split-folder/probe': ('', '', (12, 4, 0), ((6, 9), 3, 0)),
    'id-heading/item-id': ('list_eval_partition.txt', '', (12, 4, 0), ((4, 6), 2, 0)),
    'one-image-val': ('', '', (24, 8, 0), ((8, 24), 8, 0)),
    'aicity-xml': ('', '', (24, 6, 4), ((8, 8), 2, 4)),
    'flat-market-names': ('', '', (12, 4, 3), ((3, 9), 3, 3)),
    'placeholder-identity/new-whale': ('train.csv', 'train', (12, 4, 0), None),
    'id-heading/after-species': ('train.csv', '', (12, 4, 0), None),
    'paths-without-suffix/vehicleid': ('train_list.txt', 'image', (24, 6, 0), None),
    'paths-without-suffix/veri-wild': ('train_list.txt', 'images', (24, 6, 0), None),
    'paths-without-suffix/zindi': ('train.csv', 'images', (24, 6, 0), None),
    'identity-first-csv/no-header': ('reid_list_train.csv', 'train', (12, 4, 0), None),
}
UNDIVIDED = {
    'placeholder-identity/unknown': 'df.csv',
    'placeholder-identity/minus-one': 'list.txt',
    'bbox-column': 'df.csv',
    'id-heading/whale-id': 'metadata.csv',
    'identity-first-csv/own-headings': 'list.csv',
}
SONGS = {
    'sum-file-as-source/linear-mix': (BAND, 3, 2),
    'sum-file-as-source/mix': ('music sfx speech', 3, 2),
    'sum-file-as-source/capitals': (BAND, 3, 2),
    'sum-file-as-source/instrumental': (BAND, 3, 2),
    'nested-stems-root': (BAND, 3, 2),
    'folder-per-source/same-names': ('bass drums vocals', 4, 1),
    'stems-in-subfolders/slakh': ('bass drums guitar', 3, 1),
    'stems-in-subfolders/moisesdb': ('bass guitar vocals', 4, 1),
    'stems-in-subfolders/medleydb': ('piano vocalists', 4, 1),
    'stems-in-subfolders/dsd100': (BAND, 3, 2),
    'stems-valid-no-test': (BAND, 3, 2),
    'variable-stems': ('bass drums piano vocals', 3, 2),
}


@pytest.fixture
def layouts(real_data):
    if not (real_data / 'layouts').is_dir():
        pytest.skip(f'{real_data} has no layouts/')
    return real_data / 'layouts'


@pytest.mark.parametrize('name', IDENTITIES)
def test_identities(name, layouts):
    ann_file, prefix, train, test = IDENTITIES[name]
    arguments = dict(ann_file=ann_file, data_prefix=dict(img_path=prefix))
    assert summary(layouts / name, 'train', **arguments) == train
    assert test is None or summary(layouts / name, 'test', **arguments) == test


@pytest.mark.parametrize('name', UNDIVIDED)
def test_a_list_with_no_split_is_whole_or_divided(name, layouts):
    whole, train, test = (
        ReIDDataset(data_root=layouts / name, ann_file=UNDIVIDED[name], split=split)
        for split in (None, 'train', 'test')
    )
    assert (len(whole), len(whole.pids), len(train), len(test)) == (12, 4, 6, 6)
    assert not {*train.read_column('identity')} & {*test.read_column('identity')}


@pytest.mark.parametrize('name', SONGS)
def test_songs(name, layouts):
    sources, *sizes = SONGS[name]
    train, test = (
        StemDataset(layouts / name, split, test_mode=True) for split in ('train', 'test')
    )
    assert sorted(map(str.lower, train.metainfo['sources'])) == sources.split()
    assert [len({*own.read_column('song')}) for own in (train, test)] == sizes
