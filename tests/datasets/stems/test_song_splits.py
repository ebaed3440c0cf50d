"""Songs under the one splitter, their spec and their digests."""

import hashlib
import json
import shutil
import sys

import numpy as np
import pytest

from mmdata_ext.datasets import MUSDB18, StemDataset
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.stream import Stream
from tests.audio_support import noise, write_stem, write_tone_songs
from tests.support import assert_batches_equal

RULE_1 = dict(task='separation', splitting=dict(rule=1))


def touch_songs(root, count):
    """Splitting reads names and bytes, and decodes nothing."""
    for number in range(count):
        (folder := root / f'artist{number % 10} - song {number}').mkdir(parents=True, exist_ok=True)
        (folder / 'vocals.wav').write_text(str(folder))


def songs_of(root, split, **kwargs):
    dataset = StemDataset(root, split, lazy_init=True, **kwargs)
    return {str(song.path.relative_to(root)) for song, _ in dataset.needed_stems()}


def by_split(root, splits=('train', 'val', 'test'), **kwargs):
    return [songs_of(root, split, **kwargs) for split in splits]


@pytest.mark.parametrize(
    ('arguments', 'sizes'),
    [
        ({}, dict(train=80, test=20)),
        (dict(test_share=0.3, val_share=0.1), dict(train=60, val=10, test=30)),
        (dict(fold=(1, 4)), dict(train=60, val=20, test=20)),
    ],
)
def test_made_splits_have_their_shares_and_adding_a_song_moves_no_other(tmp_path, arguments, sizes):
    before = [set() for _ in sizes]
    for count in (60, 61, 100):
        touch_songs(tmp_path, count)
        after = by_split(tmp_path, sizes, **arguments)
        assert sum(map(len, after)) == len(set.union(*after)) == count
        assert all(old <= new for old, new in zip(before, after))
        before = after
    assert list(map(len, after)) == pytest.approx(list(sizes.values()), abs=10)


@pytest.mark.parametrize('folders', [[''], ['train', 'test'], ['train', 'valid']])
def test_val_never_holds_test_songs(tmp_path, folders):
    for folder in folders:
        touch_songs(tmp_path / folder, 20)
    test, validated = songs_of(tmp_path, 'test'), []
    for k in range(3):
        train, val, own_test = by_split(tmp_path, fold=(k, 3))
        assert own_test == test and not (train & val or train & test or val & test)
        validated += val
    assert sorted(validated) == sorted(train | val)
    _, val, own_test = by_split(tmp_path, val_share=0.2)
    assert own_test == test and not val & test
    if 'valid' not in folders:
        with pytest.raises(DataError, match=r'no val split.*val_share'):
            songs_of(tmp_path, 'val')


def test_copies_and_spellings_of_a_song_stay_on_one_side(tmp_path):
    touch_songs(tmp_path, 30)
    twins = {}
    for number, song in enumerate(sorted(tmp_path.iterdir())):
        twins[song.name] = song.name.upper() if number % 2 else f'backup {number}'
        shutil.copytree(song, tmp_path / twins[song.name])
        if number % 2:
            (tmp_path / twins[song.name] / 'vocals.wav').write_text(f'another take {number}')
    sides = by_split(tmp_path, val_share=0.3)
    assert min(map(len, sides)) > 4
    assert all((song in side) == (twin in side) for side in sides for song, twin in twins.items())


@pytest.mark.parametrize(
    'arguments',
    [dict(group_by='{who} - *'), dict(layout='{who} - {song}/{source}', group_by='who')],
)
def test_a_group_stays_on_one_side(tmp_path, arguments):
    touch_songs(tmp_path, 50)
    splits = by_split(tmp_path, val_share=0.2, **arguments)
    assert sum(len({name[:7] for name in names}) for names in splits) == 10
    assert sum(map(len, splits)) == 50


def test_groups_across_split_folders_are_named(tmp_path, log):
    touch_songs(tmp_path / 'train', 3)
    touch_songs(tmp_path / 'test', 1)
    songs_of(tmp_path, 'train', group_by='{artist} - *')
    assert 'both training and evaluation: "artist0"' in log.text
    with pytest.raises(ConfigError, match='no column "artist"'):
        songs_of(tmp_path, 'train', group_by='artist')


def write_noise(root, pattern, count=10):
    for number in range(count):
        for at, stem in enumerate(['bass', 'vocals']):
            split = 'Test' if number % 4 == 3 else 'Dev'
            path = pattern.format(song=f'{"zyxwvutsrq"[number]} song', stem=stem, split=split)
            write_stem(root / path, noise(2 * number + at, 900 + 10 * number, 1), 1000)
    return root


PATTERNS = ['{song}/{stem}.wav', 'v1/{stem}/{song}.wav', 'set/{split}/{song}_{stem}.wav']


@pytest.mark.parametrize('pattern', PATTERNS)
def test_a_spec_reads_the_same_without_detect(tmp_path, monkeypatch, pattern):
    write_noise(tmp_path, pattern)
    first = StemDataset(tmp_path, 'val', segment_seconds=0.1, val_share=0.3)
    spec = json.loads(json.dumps(first.spec.to_dict()))
    monkeypatch.setitem(sys.modules, 'mmdata_ext.detect', None)
    given = StemDataset(tmp_path, 'val', segment_seconds=0.1, spec=spec)
    first.spec.save(tmp_path / 'mmdata.json')
    for other in (given, StemDataset(tmp_path, 'val', segment_seconds=0.1)):
        assert other.spec == first.spec and other.side == 'val'
        assert other.read_all_splits()[1].to_dicts() == first.read_all_splits()[1].to_dicts()
        assert_batches_equal(Stream(other, 4)[0], Stream(first, 4)[0])


def test_a_spec_names_files_that_it_does_not_know_and_checks_its_options(tmp_path, log):
    spec = StemDataset(write_noise(tmp_path, PATTERNS[2])).spec.to_dict()
    write_stem(tmp_path / 'later/song/bass.wav', noise(0))
    StemDataset(tmp_path, spec=spec, layout='flat')
    assert 'left out "later/song/bass.wav"' in log.text
    spec['parts'][0]['options']['split_level'] = 'top'
    with pytest.raises(ConfigError, match='split_level'):
        StemDataset(tmp_path, spec=spec)


def test_a_sources_own_folder_is_divided_as_the_spec_says(tmp_path):
    for name in ('x', 'y'):
        write_noise(tmp_path / name, PATTERNS[0])
    sources = dict(bass='bass', vocals=dict(data_root='../y'))
    spec = StemDataset(tmp_path / 'x', 'train', val_share=0.3).spec
    paired = StemDataset(tmp_path / 'x', 'val', sources, test_mode=True, spec=spec)
    assert set(paired.table.column('song')) == songs_of(tmp_path / 'x', 'val', val_share=0.3)


@pytest.mark.parametrize(
    ('pattern', 'arguments', 'fingerprints'),
    [
        (PATTERNS[0], {}, '5412d5a3da 114c928186'),
        (PATTERNS[0], dict(val_share=0.2, test_share=0.3), '42f48964f4 63aba13e46'),
        (PATTERNS[1], dict(fold=(1, 3)), 'e97e95ad89 114c928186'),
        (PATTERNS[2], dict(val_share=0.3), 'f502a85381 cbaac03feb'),
        ('{stem}/{stem}{song}.wav', {}, '5ccdfe48be a77fa01268'),
    ],
)
def test_rule_1_gives_the_fingerprints_of_version_0_2(tmp_path, pattern, arguments, fingerprints):
    """They are what that version gave, and cover the songs' names, order and lengths."""
    write_noise(tmp_path, pattern)
    datasets = [
        StemDataset(tmp_path, split, test_mode=split == 'test', spec=RULE_1, **arguments)
        for split in ('train', 'test')
    ]
    assert ' '.join(dataset.fingerprint()[:10] for dataset in datasets) == fingerprints


def test_each_chunk_has_the_digest_of_its_song_under_any_name(tmp_path):
    root = write_tone_songs(tmp_path)
    shutil.copytree(root / 'train/song 1', root / 'test/renamed')
    write_stem(root / 'test/renamed/mixture.wav', noise(0))
    trained = StemDataset(root, 'train', num_segments=10**10).trained_digests()
    chunks = StemDataset(root, 'test', test_mode=True, segment_seconds=2)
    assert chunks.table.column('song') == ['renamed'] * 2 + ['song 3'] * 2
    assert len(trained) == 3
    assert np.isin(chunks.digests(), trained).tolist() == [True, True, False, False]
    hashes = (hashlib.sha1(path.read_bytes()).digest() for path in (root / 'test/song 3').iterdir())
    total = sum(int.from_bytes(own[:8], 'little') for own in hashes) % 2**64
    assert chunks.get_subset([3]).digests().tolist() == [total]


def test_musdb18_has_its_validation_tracks_in_its_spec(tmp_path):
    for song in ('train/Leaf - Summerghost', 'train/Other - Song', 'test/Third - Song'):
        (tmp_path / song).mkdir(parents=True)
        (tmp_path / song / 'vocals.wav').touch()
    spec = MUSDB18(tmp_path, lazy_init=True).spec
    assert songs_of(tmp_path, 'val', spec=spec.to_dict()) == {'train/Leaf - Summerghost'}
    assert MUSDB18(tmp_path, spec=spec.to_dict(), lazy_init=True).spec == spec


class Overrides(StemDataset):
    def list_songs(self, root, split):
        return [song for song in super().list_songs(root, split) if song.name != 'song 0']

    def load_data_list(self):
        rows = super().load_data_list()
        assert type(rows) is list
        return rows[::-1][:3]

    def parse_data_info(self, raw):
        return {**raw, 'weight': 2}

    def get_data_info(self, idx):
        info = super().get_data_info(idx)
        info['high']['gain'] *= 0
        return info


class Prepares(StemDataset):
    def prepare_data(self, idx):
        return {**super().prepare_data(idx), 'seen': idx}


def test_overrides_take_effect_in_items_and_batches(tmp_path):
    root = write_tone_songs(tmp_path)
    chunks = Overrides(root, 'train', test_mode=True, segment_seconds=2)
    batch = chunks.read_batch(np.arange(3), np.arange(3, dtype=np.uint64))
    assert list(zip(batch['song'], batch['start'])) == [
        ('song 2', 16000),
        ('song 2', 0),
        ('song 1', 16000),
    ]
    plain = StemDataset(root, 'train', test_mode=True, segment_seconds=2)
    np.testing.assert_array_equal(batch['mixture'][0], plain[5]['low'])
    np.testing.assert_array_equal(chunks[0]['mixture'], plain[5]['low'])
    assert batch['weight'].tolist() == [2] * 3

    segments = Overrides(root, 'train', segment_seconds=0.5)
    stream = Stream(segments, 3)
    assert len(segments.trained_digests()) == 2 and not stream[0]['high'].any()
    assert_batches_equal(stream[0], stream[0])
    assert {*stream[0]['low'][:, 0, 0]}.isdisjoint(stream[1]['low'][:, 0, 0])
    batch = Stream(Prepares(root, 'train', segment_seconds=0.5), 3)[0]
    assert batch['seen'].tolist() == batch['sample_idx'].tolist()
