import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
from mmengine.registry import DATASETS

from mmdata_ext.core.batch import concatenate
from mmdata_ext.datasets import MUSDB18, StemDataset
from mmdata_ext.errors import ConfigError, DataError, MissingFileError
from mmdata_ext.stream import Stream, StreamLoader
from tests.audio_support import RATE, loudest_hertz, noise, sine, write_h5, write_stem
from tests.support import assert_batches_equal

AUGMENTATIONS = [
    dict(type='RandomPitchShift', semitones=dict(a=3)),
    dict(type='RandomGain'),
    dict(type='RandomChannelSwap'),
    dict(type='RandomSignFlip'),
    dict(type='RandomStereoWidth'),
]


@pytest.fixture
def songs(tmp_path):
    for index, compression in enumerate([None, None, 'gzip']):
        a, b = noise(index, 9000 * (index + 1)), noise(index + 9, 9000 * (index + 1))
        write_h5(tmp_path / f'songs/{index}.h5', compression=compression, a=a, b=b, mixture=a + b)
    return tmp_path / 'songs'


def whole_song(root, source, **kwargs):
    chunks = StemDataset(root, test_mode=True, segment_seconds=1, **kwargs)
    items = [chunks[index] for index in range(len(chunks))]
    return np.hstack([item[source][:, item['context'] :][:, : item['core']] for item in items])


def test_items_and_batches_hold_the_sources_and_their_exact_sum(songs):
    dataset = DATASETS.build(
        dict(type='StemDataset', data_root=songs, segment_seconds=0.5, pipeline=AUGMENTATIONS)
    )
    assert dataset.facts() == dict(sources=['a', 'b'], sample_rate=RATE, channels=2)
    assert len(dataset) == 54000 // 4000
    for data, shape in [(dataset[0], (2, 4000)), (Stream(dataset, 3)[0], (3, 2, 4000))]:
        assert (data['a'].shape, data['a'].dtype) == (shape, np.float32)
        np.testing.assert_array_equal(data['mixture'], data['a'] + data['b'], strict=True)


def test_the_mixture_follows_a_later_transform(songs):
    dataset = StemDataset(songs, pipeline=[lambda item: {**item, 'a': item['a'] * 0}])
    batch = Stream(dataset, 2)[0]
    np.testing.assert_array_equal(batch['mixture'], batch['b'])


def test_an_explicit_request_equals_plain_h5py(songs, tmp_path):
    clips = write_h5(tmp_path / 'clips.h5', rate=32000, waveform=noise(5, 6000, channels=40))
    ranges = dict(
        a=[(songs / '0.h5', 'a', 10, 4010), (songs / '2.h5', 'b', 26000, 30000)],
        b=[(songs / '1.h5', 'b', 0, 100), (songs / '1.h5', 'a', 7, 9000)],
        c=[(songs / '0.h5', 'a', 1, 4001), (songs / '2.h5', 'b', 5, 4005)] * 2,
        audioset=[(clips, 'waveform', 1000, 5000, 33), (clips, 'waveform', 7000, 8000, 0)],
    )
    fields = ('hdf5_path', 'key_in_hdf5', 'begin_sample', 'end_sample', 'index_in_hdf5')
    request = {name: [dict(zip(fields, row)) for row in rows] for name, rows in ranges.items()}
    dataset = StemDataset(
        sources=list(ranges), sample_rate=RATE, channels=2, segment_seconds=0.5, lazy_init=True
    )
    item, mixture = dataset[request], 0
    for name, rows in ranges.items():
        expected = np.zeros((2, 4000))
        for path, key, begin, end, *clip in rows:
            with h5py.File(path) as file:
                part = file[key][clip or slice(None), begin:end][:, :4000] / 32767
            expected[:, : part.shape[1]] += part
        np.testing.assert_allclose(item[name], expected, atol=1e-6, rtol=0)
        mixture += expected
    np.testing.assert_allclose(item['mixture'], mixture, atol=1e-6, rtol=0)
    request['audioset'][0]['index_in_hdf5'] = 40
    with pytest.raises(ConfigError, match='index_in_hdf5 below 40'):
        dataset[request]


def test_segments_are_drawn_evenly_over_time(tmp_path):
    clock = np.arange(32000, dtype=np.int16)[None]
    write_h5(tmp_path / 'short.h5', a=clock[:, :8000])
    write_h5(tmp_path / 'long.h5', a=clock[:, 8000:])
    dataset = StemDataset(tmp_path, segment_seconds=0.001, num_segments=4000)
    starts = Stream(dataset, 4000)[0]['a'][:, 0, 0] * 32767
    np.testing.assert_allclose(np.histogram(starts, 8, (0, 32000))[0], 500, rtol=0.2)


def test_memory_does_not_grow_with_the_number_of_segments(songs):
    tracemalloc.start()
    stream = Stream(StemDataset(songs, segment_seconds=0.1, num_segments=10**10), 2)
    assert stream[10**9]['a'].any()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


@pytest.mark.parametrize('pipeline', [[], AUGMENTATIONS[:1]])
def test_without_remix_stems_stay_aligned_across_folders_and_mix_counts(tmp_path, pipeline):
    for index in range(3):
        write_h5(tmp_path / f'x/{index}.h5', a=noise(index), b=noise(index))
        write_h5(tmp_path / f'y/{index}.h5', c=noise(index)[:, :-1])
    sources = dict(a='a', b='b', c=dict(data_root=tmp_path / 'y'))

    def batch(**kwargs):
        dataset = StemDataset(tmp_path / 'x', None, sources, 0.25, pipeline=pipeline, **kwargs)
        return Stream(dataset, 8)[0]

    one, two = batch(remix=False), batch(remix=False, mix_audio=dict(a=2, b=2))
    np.testing.assert_array_equal(one['a'], one['b'])
    np.testing.assert_array_equal(one['a'], one['c'])
    np.testing.assert_array_equal(two['a'], two['b'])
    np.testing.assert_array_equal(two['c'], one['c'])
    assert (two['a'] - two['c']).var() == pytest.approx(one['a'].var(), rel=0.1)
    remixed = batch(remix=True)
    assert not np.array_equal(remixed['a'], remixed['b'])


def test_an_audioset_pack_is_a_source_at_its_own_rate(songs, tmp_path):
    clips = [sine(hertz, 1, 16000, 9000, 1)[0] for hertz in (300, 500, 700)]
    write_h5(tmp_path / 'audioset/pack.h5', 16000, waveform=np.array(clips, np.int16))
    sources = dict(ab=['a', 'b'], noise=dict(data_root=tmp_path / 'audioset'))
    batch = Stream(StemDataset(songs, None, sources, 0.5, num_segments=30, remix=False), 30)[0]
    assert {loudest_hertz(audio) for audio in batch['noise']} == {300, 500, 700}
    assert batch['noise'].shape == batch['ab'].shape == (30, 2, 4000)


def test_batches_are_the_same_for_any_ranks_and_workers(songs):
    dataset = StemDataset(songs, segment_seconds=0.25, mix_audio=2, pipeline=AUGMENTATIONS)
    whole = Stream(dataset, 4, seed=3)
    parts = [Stream(dataset, 4, seed=3, rank=rank, world_size=2)[2] for rank in range(2)]
    assert_batches_equal(concatenate(parts), whole[2])
    assert_batches_equal(pickle.loads(pickle.dumps(whole))[2], whole[2])
    for step, batch in zip(range(5, 8), StreamLoader(whole, num_workers=2).batches(5)):
        assert_batches_equal(batch, whole[step])
    assert not np.array_equal(whole[0]['a'], whole[len(whole)]['a'])


def test_chunks_cover_a_song_once_and_a_source_may_be_a_sum(tmp_path):
    a, b = noise(0, 20001), noise(1, 12000, channels=1)
    write_h5(tmp_path / 'song.h5', a=a, b=b)
    expected = (a + np.pad(b, ((0, 0), (0, 8001)))) / 32767
    sources = dict(both=['b', 'a'])
    np.testing.assert_allclose(whole_song(tmp_path, 'both', sources=sources), expected, atol=1e-6)
    mono = whole_song(tmp_path, 'mixture', channels=1)
    np.testing.assert_allclose(mono[0], expected.mean(0), atol=1e-6)


def test_stems_of_any_format_rate_and_length(tmp_path):
    write_stem(tmp_path / 'é/deep.wav', sine(200), subtype='PCM_24')
    write_stem(tmp_path / 'é/mono.flac', sine(300, 1, 22050, channels=1), 22050)
    write_stem(tmp_path / 'é/vorbis.ogg', sine(400))
    write_stem(tmp_path / 'é/lossy.MP3', sine(500))
    write_stem(tmp_path / 'é/silent.wav', sine(0), subtype='PCM_U8')
    (tmp_path / 'é/._deep.wav').write_bytes(b'clutter')
    item = StemDataset(tmp_path, segment_seconds=3)[0]
    for name, hertz in dict(deep=200, mono=300, vorbis=400, lossy=500).items():
        assert item[name].shape == (2, 3 * RATE)
        assert loudest_hertz(item[name]) == pytest.approx(hertz, abs=1)
    np.testing.assert_allclose(item['deep'][:, : 2 * RATE], sine(200), atol=2e-5)
    assert not item['silent'].any() and not item['mono'][:, RATE:].any()
    assert len(list(tmp_path.rglob('*'))) == 7


def test_loud_audio_keeps_its_level_and_an_edit_is_noticed(tmp_path):
    for level in (3, 0.5):
        write_stem(tmp_path / 'song/a.wav', sine(100, level=level), subtype='FLOAT')
        np.testing.assert_allclose(whole_song(tmp_path, 'a'), sine(100, level=level), atol=1e-4)


def test_a_folder_without_splits_holds_songs_out(songs):
    def names(split):
        return set(Stream(StemDataset(songs, split, test_mode=True), 9)[0]['song'])

    assert names('train') == names(None) - names('test') != names(None)


def test_the_training_songs_settle_the_format(tmp_path):
    write_stem(tmp_path / 'train/x/a.wav', sine(100))
    write_stem(tmp_path / 'test/y/a.wav', sine(100, rate=16000, channels=1), 16000)
    write_stem(tmp_path / 'test/y/extra.wav', sine(100, rate=16000, channels=1), 16000)
    assert StemDataset(tmp_path, 'test').facts() == StemDataset(tmp_path, 'train').facts()


def test_audio_that_is_cut_short_is_refused(tmp_path):
    write_stem(path := tmp_path / 'song/a.wav', sine(100))
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(DataError, match=r'a\.wav is cut short.*export it again'):
        StemDataset(tmp_path)


def test_bad_songs_are_named(tmp_path):
    for name in ('first/a.wav', 'first/b.wav', 'second/a.wav'):
        write_stem(tmp_path / 'train' / name, sine(100))
    write_stem(tmp_path / 'test/third/a.wav', sine(100))
    write_stem(tmp_path / 'test/third/b.wav', sine(100))
    with pytest.raises(DataError, match=r'"second".*no stem "b"'):
        StemDataset(tmp_path, sources=['a', 'b'])
    (tmp_path / 'train/second/b.wav').write_bytes(b'not audio')
    with pytest.raises(DataError, match=r'second/b\.wav'):
        StemDataset(tmp_path)
    write_stem(tmp_path / 'train/second/b.wav', sine(100) * np.nan, subtype='FLOAT')
    with pytest.raises(DataError, match=r'second/b\.wav.*NaN'):
        StemDataset(tmp_path)
    write_h5(tmp_path / 'train/sideways.h5', a=noise(0).T)
    with pytest.raises(DataError, match=r'sideways.*\(channels, samples\)'):
        StemDataset(tmp_path)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (dict(sources='a'), 'list of names'),
        (dict(sources=['mixture']), 'cannot be called'),
        (dict(mix_audio=dict(c=2)), 'mix_audio'),
        (dict(missing_stems=True), 'missing_stems'),
        (dict(mix_audio=0), 'at least 1'),
        (dict(segment_seconds=0), 'positive'),
        (dict(pipeline=[dict(type='PackAudio'), dict(type='RandomGain')]), 'start of the pipeline'),
        (dict(test_mode=True, pipeline=[dict(type='RandomGain')]), 'as they are'),
    ],
)
def test_bad_arguments(songs, arguments, message):
    with pytest.raises(ConfigError, match=message):
        StemDataset(songs, **arguments)


def test_musdb18_hq_has_its_validation_tracks_and_accompaniment(tmp_path):
    for song in ('train/Leaf - Summerghost', 'train/Other - Song', 'test/Third - Song'):
        for stem, level in dict(vocals=0.1, drums=0.2, bass=0.05, other=0.3, mixture=0.65).items():
            write_stem(tmp_path / song / f'{stem}.wav', sine(100, 1, level=level))

    def chunks(split):
        return Stream(MUSDB18(tmp_path, split, sample_rate=RATE, test_mode=True), 9)[0]

    assert chunks('train')['song'] == ['Other - Song']
    assert chunks('val')['song'] == ['Leaf - Summerghost']
    assert len(chunks('trainval')['song']) == 2
    assert chunks('test')['accompaniment'].max() == pytest.approx(0.55, abs=1e-3)
    with pytest.raises(MissingFileError, match='MUSDB18'):
        MUSDB18(tmp_path / 'nowhere')
