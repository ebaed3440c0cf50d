import numpy as np
import pytest
import soundfile

from mmdata_ext.datasets import StemDataset
from mmdata_ext.evaluation import SDRMetric


def estimate(guitar, backing):
    return [0.8 * guitar + 0.3 * backing[..., ::-1, :], 0.2 * guitar + 0.7 * backing]


def test_sdr_agrees_with_museval_on_a_real_song(real_data):
    bss_eval = pytest.importorskip('museval.metrics').bss_eval
    song, names = real_data / 'stems/test/War of freedom', ['guitar', 'backing']
    chunks, metric = StemDataset(song, test_mode=True, segment_seconds=10), SDRMetric()
    for index in range(len(chunks)):
        chunk = chunks[index]
        estimates = dict(zip(names, estimate(chunk['guitar'], chunk['backing'])))
        metric.process(None, [{**chunk, 'estimates': estimates}])
    ours = metric.evaluate(len(chunks))

    # museval gets the samples as they are packed: a rounding error is silent to one, not the other.
    audio = np.stack([soundfile.read(song / f'{name}.ogg')[0].T for name in names])
    steps = 32767 / max(np.abs(audio).max(), 1)
    truth = np.rint(audio * steps) / steps
    # SDR does not depend on the distortion filters, whose default length takes gigabytes.
    theirs = bss_eval(
        truth.swapaxes(1, 2),
        np.stack(estimate(*truth)).swapaxes(1, 2),
        window=44100,
        hop=44100,
        filters_len=1,
        framewise_filters=True,
    )[0]
    assert np.isnan(theirs).any()
    for name, windows in zip(names, theirs):
        assert ours[f'museval_sdr/{name}'] == pytest.approx(np.nanmedian(windows), abs=0.01)
