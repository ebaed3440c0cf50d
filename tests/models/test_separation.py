import pytest
import torch
from mmengine.dataset import pseudo_collate

from mmdata_ext.datasets import StemDataset
from mmdata_ext.errors import ConfigError
from mmdata_ext.models import MaskSeparator
from tests.audio_support import RATE, noise, write_h5


def small(channels=2, rate=RATE):
    torch.manual_seed(0)
    return MaskSeparator(['a', 'b', 'c'], rate, channels, n_fft=128, bands=20, widths=(4, 8)).eval()


@pytest.mark.parametrize(('channels', 'samples'), [(1, 1), (2, 1000), (3, 1024)])
def test_the_estimates_sum_to_the_mixture(channels, samples):
    model, mixture = small(channels), torch.randn(2, channels, samples)
    torch.testing.assert_close(model(mixture).sum(1), mixture, atol=1e-5, rtol=0)


def test_silence_trains_without_nan():
    model, silence = small().train(), torch.zeros(2, 2, 500)
    model(silence, dict.fromkeys('abc', silence), mode='loss')['loss'].backward()
    assert all(weights.grad.isfinite().all() for weights in model.parameters())


def test_stock_collation_and_a_dataset_that_does_not_fit(tmp_path):
    write_h5(tmp_path / 'song.h5', a=noise(0), b=noise(1), c=noise(2))
    chunks = StemDataset(tmp_path, test_mode=True, segment_seconds=1)
    data = pseudo_collate([chunks[0], chunks[1]])
    second = small().val_step(data)[1]
    assert (second['song'], second['start']) == ('song', RATE)
    assert second['estimates']['c'].shape == second['c'].shape
    with pytest.raises(ConfigError, match='sample_rate=16000'):
        small(rate=16000).val_step(data)
    with pytest.raises(ConfigError, match='channels=1'):
        small(channels=1).val_step(data)
