import numpy as np
import pytest

from mmdata_ext.datasets import StemDataset
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.evaluation import SDRMetric
from tests.audio_support import RATE, noise, write_h5


def evaluate(root, **kwargs):
    """Score the mixture as the estimate of every source."""
    songs, metric = StemDataset(root, **{'test_mode': True, **kwargs}), SDRMetric()
    for index in reversed(range(len(songs))):
        chunk = songs[index]
        metric.process(None, [{**chunk, 'estimates': dict.fromkeys('ab', chunk['mixture'])}])
    return metric.evaluate(len(songs)), metric.per_song


def decibels(signal, error):
    return 10 * np.log10(np.square(signal / 1.0).sum() / np.square(error / 1.0).sum())


@pytest.mark.parametrize('seconds', [1, 2.5, 30])
def test_both_definitions_whatever_the_chunks(tmp_path, seconds):
    whole, windowed = [], []
    for song in range(3):
        b = noise(song + 5, 44000)
        a = (noise(song, 44000) * np.linspace(0.1, 1, 44000) ** (song + 1)).astype(np.int16)
        a[:, RATE : 2 * RATE] = 0
        write_h5(tmp_path / f'{song}.h5', a=a, b=b)
        whole.append(decibels(a, b))
        windows = [slice(second * RATE, (second + 1) * RATE) for second in (0, 2, 3, 4)]
        windowed.append(np.median([decibels(b[:, window], a[:, window]) for window in windows]))
    metrics, per_song = evaluate(tmp_path, segment_seconds=seconds)
    assert metrics['sdr/a'] == pytest.approx(np.mean(whole), abs=1e-4)
    assert metrics['sdr'] == pytest.approx(0, abs=1e-4)
    assert metrics['museval_sdr/b'] == pytest.approx(np.median(windowed), abs=1e-4)
    assert per_song['2']['sdr/a'] == pytest.approx(whole[2], abs=1e-4)


@pytest.mark.parametrize('dither', [0, 1])
def test_a_silent_reference_is_left_out(tmp_path, dither):
    write_h5(tmp_path / 'quiet.h5', a=noise(0), b=np.sign(noise(1)) * np.int16(dither))
    assert set(evaluate(tmp_path)[0]) == {'sdr', 'sdr/a', 'museval_sdr/a'}
    write_h5(tmp_path / 'full.h5', a=noise(2), b=noise(3) // 10)
    metrics, per_song = evaluate(tmp_path)
    assert metrics['sdr/b'] == pytest.approx(decibels(noise(3) // 10, noise(2)), abs=1e-4)
    assert 'sdr/b' not in per_song['quiet'] and np.isfinite(list(metrics.values())).all()


def test_estimates_that_are_not_finite_and_chunks_of_training_are_refused(tmp_path):
    write_h5(tmp_path / 'song.h5', a=noise(0), b=noise(1))
    chunk, metric = StemDataset(tmp_path, test_mode=True)[0], SDRMetric()
    metric.process(None, [{**chunk, 'estimates': {'a': chunk['a'] * np.nan}}])
    with pytest.raises(DataError, match='NaN'):
        metric.evaluate(1)
    with pytest.raises(ConfigError, match='test_mode'):
        evaluate(tmp_path, test_mode=False, sources=['a', 'b'])
