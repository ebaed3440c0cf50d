import numpy as np
import pytest
import torch

from mmdata_ext.errors import ConfigError
from mmdata_ext.models import ImagePreprocessor


@pytest.mark.parametrize('dtype', [torch.uint8, torch.float32])
@pytest.mark.parametrize('layout', [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(
    ('channels', 'mean', 'std'), [(1, 33, 78), (3, 9, [2]), (3, (1, 50, 200), (3, 5, 70))]
)
def test_normalises_in_any_layout_and_leaves_its_input(dtype, layout, channels, mean, std):
    pixels = np.random.default_rng(0).integers(0, 256, (2, channels, 5, 7))
    inputs = torch.tensor(pixels, dtype=dtype).contiguous(memory_format=layout)
    data = ImagePreprocessor(mean, std)({'inputs': inputs, 'gt_label': torch.tensor([4, 2])})
    expected = (pixels - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))
    assert data['inputs'].dtype == torch.float32
    np.testing.assert_allclose(data['inputs'], expected, atol=1e-5)
    np.testing.assert_array_equal(inputs, pixels)
    assert data['data_samples']['gt_label'].tolist() == [4, 2]


@pytest.mark.parametrize(
    ('arguments', 'batch', 'message'),
    [
        ({'std': 0}, None, 'std above 0'),
        ({'mean': (1, 2), 'std': (1, 2, 3)}, None, 'one for each channel'),
        ({'mean': (1, 2, 3)}, {'inputs': torch.zeros(2, 1, 4, 4)}, 'have 1 channel'),
        ({}, {'img': np.zeros((2, 4, 4))}, 'PackBatch'),
        ({}, {'inputs': [torch.zeros(1, 4, 4), torch.zeros(1, 5, 5)]}, 'ResizeImages'),
    ],
)
def test_bad_input_is_refused(arguments, batch, message):
    with pytest.raises(ConfigError, match=message):
        ImagePreprocessor(**arguments)(batch)


@pytest.mark.parametrize(('channels', 'mean'), [(1, 33), (3, (1, 50, 200))])
def test_it_compiles_as_one_graph(channels, mean):
    normalize = ImagePreprocessor(mean, 78).normalize
    images = torch.randint(256, (2, channels, 5, 7), dtype=torch.uint8)
    compiled = torch.compile(normalize, backend='eager', fullgraph=True)
    torch.testing.assert_close(compiled(images), normalize(images))
