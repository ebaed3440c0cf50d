import numpy as np
import pytest

from mmdata_ext.datasets import StemDataset
from mmdata_ext.errors import ConfigError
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


def test_a_silent_stem_gives_finite_numbers_only(tmp_path):
    write_h5(tmp_path / 'song.h5', a=noise(0), b=noise(0) * 0)
    metrics, _ = evaluate(tmp_path)
    assert set(metrics) == {'sdr', 'sdr/a', 'sdr/b'}
    assert np.isfinite(list(metrics.values())).all()
    with pytest.raises(ConfigError, match='test_mode'):
        evaluate(tmp_path, test_mode=False, sources=['a', 'b'])
