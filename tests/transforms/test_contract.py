"""What every registered batch transform promises."""

import copy
import importlib.util
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from mmdata_ext.core.batch import take_rows, to_column
from mmdata_ext.errors import ConfigError
from mmdata_ext.keys import spread
from mmdata_ext.registry import TRANSFORMS
from mmdata_ext.transforms import BatchTransform
from mmdata_ext.transforms.audio import SegmentTransform, blank_segments

ARGUMENTS = {
    'ResizeImages': dict(height=9, width=20),
    'RandomAffineImages': dict(degrees=30, translate=0.1, scale=0.2, shear=9, stretch=0.1),
    'RandomColorJitter': dict(brightness=0.3, contrast=0.3, saturation=0.3, hue=0.1, prob=0.8),
    'RandomPadCrop': dict(padding=3),
    'ResizeShortEdge': dict(size=11),
    'CenterCropImages': dict(height=9, width=20),
    'RandomResizedCropImages': dict(height=5, width=9),
}
NAMES = [name for name, cls in TRANSFORMS.module_dict.items() if issubclass(cls, BatchTransform)]
REFUSED = {
    'TrivialAugmentImages': ['float'],
    'RandomStainJitter': ['float', 'grey', 'one channel', 'four channels'],
}
ROWS = 12


def make_batch(transform, kind, folder):
    if isinstance(transform, SegmentTransform):
        return {
            'vocals': blank_segments((ROWS, 2), 2, 100),
            'bass': blank_segments((ROWS, 1), 2, 100),
        }
    name, rng = type(transform).__name__, np.random.default_rng(0)
    ragged = kind == 'ragged' and not name.startswith('Pack')
    channels = {'grey': (), 'one channel': (1,), 'four channels': (4,)}.get(kind, (3,))
    sides = [16 + row * ragged for row in range(ROWS)]
    images = [rng.integers(0, 256, (side, side, *channels), np.uint8) for side in sides]
    if name == 'LoadImages':
        for row, image in enumerate(images):
            Image.fromarray(image.squeeze()).save(folder / f'{row}.png')
        paths = [str(folder / f'{row}.png') for row in range(ROWS)]
        return {'img_path': paths, 'orientation': np.arange(ROWS) % 8}
    images = to_column([i.astype(np.float32) for i in images] if kind == 'float' else images)
    if kind == 'strided':
        images = images[:, :, ::-1]
    return {'img': images, 'gt_label': np.arange(ROWS), 'channel_order': ['rgb', 'bgr'] * 6}


def same(a, b):
    if hasattr(a, 'gt_label'):
        return a.gt_label == b.gt_label
    return np.array_equal(*(x.numpy() if torch.is_tensor(x) else x for x in (a, b)))


@pytest.mark.parametrize(
    'kind', ['colour', 'grey', 'one channel', 'four channels', 'ragged', 'float', 'strided']
)
@pytest.mark.parametrize('name', NAMES)
def test_rows_are_independent_and_the_input_is_left_alone(name, kind, tmp_path):
    if name == 'PackDataSamples' and not importlib.util.find_spec('mmpretrain'):
        pytest.skip('needs mmpretrain')
    transform = TRANSFORMS.build(dict(type=name, **ARGUMENTS.get(name, {})))
    batch, keys = make_batch(transform, kind, tmp_path), spread(1, np.arange(ROWS))
    if kind in REFUSED.get(name, ()):
        with pytest.raises(ConfigError, match=f'{name} needs'):
            transform.apply(batch, keys)
        return
    before, keys.flags.writeable = copy.deepcopy(batch), False

    whole = transform.apply(dict(batch), keys)

    assert all(same(a, b) for column in batch for a, b in zip(batch[column], before[column]))
    twin = pickle.loads(pickle.dumps(transform))
    for rows in [np.array([7, 2, 11, 2]), *np.arange(ROWS)[:, None]]:
        part = twin.apply(take_rows(batch, rows), keys[rows])
        assert part.keys() == whole.keys()
        for column in whole:
            assert all(same(part[column][at], whole[column][row]) for at, row in enumerate(rows))
    if name.startswith(('Random', 'Trivial')):
        other = transform.apply(dict(batch), spread(2, np.arange(ROWS)))
        assert not all(same(a, b) for column in whole for a, b in zip(whole[column], other[column]))
