import contextlib
import os
import resource
import signal
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
import torch

from mmdata_ext.codecs.audio_packs import pack_songs
from mmdata_ext.codecs.audio_songs import Song
from mmdata_ext.errors import ConfigError, DataError, MMDataError
from mmdata_ext.inference.separate import separate_file, separate_files
from mmdata_ext.models import MaskSeparator
from tests.audio_support import noise, write_stem

RATE = 2000


def separator(channels=2):
    return MaskSeparator(['a', 'b'], RATE, channels, n_fft=64, bands=16, widths=(4, 4)).eval()


def all_at_once(model, song, rate):
    """The stems of a song that is held whole, by overlap and add."""
    audio = soxr.resample(song.T, rate, RATE).T if rate != RATE else song
    mixtures = audio[:, None] if model.channels == 1 else np.resize(audio, (1, 2, audio.shape[1]))
    stems = np.zeros((len(mixtures), 2, *mixtures.shape[1:]), np.float32)
    fade = np.linspace(0, 1, RATE)
    for start in range(0, max(audio.shape[1] - RATE, 1), 10 * RATE):
        chunk = model.separate(torch.tensor(mixtures[..., start : start + 11 * RATE]))
        chunk = chunk.detach().numpy()
        if start:
            chunk[..., :RATE] *= fade
            stems[..., start : start + RATE] *= 1 - fade
        stems[..., start : start + 11 * RATE] += chunk
    for stem in stems[:, :, 0].swapaxes(0, 1) if model.channels == 1 else stems[0]:
        stem = stem.mean(0, keepdims=True) if len(song) == 1 else stem
        stem = soxr.resample(stem.T, RATE, rate).T if rate != RATE else stem
        yield np.pad(stem, ((0, 0), (0, 9)))[:, : song.shape[1]]


@pytest.mark.parametrize(
    ('samples', 'rate', 'channels', 'model_channels'),
    [
        *((samples, RATE, 2, 2) for samples in (1, 1999, 20001, 22000, 22001, 42000, 140001)),
        (140003, 4410, 2, 2),
        (50001, 1600, 1, 2),
        (70002, 3000, 3, 1),
    ],
)
def test_streaming_equals_holding_the_song(tmp_path, samples, rate, channels, model_channels):
    model, song = separator(model_channels), noise(0, samples, channels) / np.float32(32768)
    write_stem(tmp_path / 'song.wav', song, rate)
    paths = separate_file(model, tmp_path / 'song.wav', tmp_path / 'out')
    for path, expected in zip(paths, all_at_once(model, song, rate), strict=True):
        found = soundfile.read(path, always_2d=True)[0].T
        np.testing.assert_allclose(found, expected, atol=1e-6, rtol=0)


JOBS = {
    'separate': lambda folder: separate_file(separator(), folder / 'song/a.wav', folder / 'out'),
    'pack': lambda folder: pack_songs(
        [Song('a', folder / 'song', ('a.wav',))], 3000, 2, folder / 'out'
    ),
}


@pytest.mark.parametrize('job', JOBS)
def test_memory_does_not_grow_with_the_song(tmp_path, job):
    peaks = []
    for samples in (300_000, 1_500_000):
        write_stem(tmp_path / f'{samples}/song/a.wav', noise(0, samples), RATE)
        tracemalloc.start()
        JOBS[job](tmp_path / f'{samples}')
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@contextlib.contextmanager
def files_of_at_most(size):
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize('job', JOBS)
def test_a_full_disk_is_named_and_keeps_the_earlier_result(tmp_path, job):
    write_stem(tmp_path / 'song/a.wav', noise(0, 300_000), RATE)
    before = {path: path.read_bytes() for path in JOBS[job](tmp_path)}
    os.utime(tmp_path / 'song/a.wav', (0, 0))
    with pytest.raises(MMDataError, match=r'disk is full.*out'), files_of_at_most(10**6):
        JOBS[job](tmp_path)
    assert {path: path.read_bytes() for path in (tmp_path / 'out').iterdir()} == before


def test_a_result_that_is_not_finite_is_not_written(tmp_path):
    model = separator()
    model.net.head.bias.data[0] = np.nan
    write_stem(tmp_path / 'song.wav', noise(0), RATE)
    with pytest.raises(DataError, match=r'NaN.*song\.wav.*earlier checkpoint'):
        separate_file(model, tmp_path / 'song.wav', tmp_path / 'out')
    assert not list(tmp_path.glob('out/*'))


def test_many_songs_get_a_folder_each_and_a_bad_one_stops_no_other(tmp_path):
    names = {'x/mix.wav': 'x/mix', 'y/mix.wav': 'y/mix', 'z.flac': 'z.flac', 'z.wav': 'z.wav'}
    for index, name in enumerate(names):
        write_stem(tmp_path / name, noise(index, 100 + index), RATE)
    (tmp_path / 'broken.wav').write_text('not audio')
    for _ in range(2):  # the stems of the first run are not songs of the second
        with pytest.raises(DataError, match=r'(?s)1 of 5 songs.*broken\.wav'):
            list(separate_files(separator(), [tmp_path], tmp_path / 'out'))
    lengths = [soundfile.info(tmp_path / 'out' / name / 'b.wav').frames for name in names.values()]
    assert lengths == [100, 101, 102, 103]


def test_no_song_is_overwritten_by_the_stems_of_another(tmp_path):
    songs = [tmp_path / 'x.wav', tmp_path / 'x/a.wav']
    for song in songs:
        write_stem(song, noise(0, 100), RATE)
    with pytest.raises(ConfigError, match=r'x/a\.wav would replace'):
        list(separate_files(separator(), songs, tmp_path))
