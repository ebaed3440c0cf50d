"""The documented equivalent of mmpretrain's ImageNet pipelines, and torchvision's augmentations."""

import cv2
import numpy as np
import pytest
import torch
from mmcv.transforms import CenterCrop, LoadImageFromFile
from mmpretrain.datasets.transforms import RandomResizedCrop, ResizeEdge
from scipy.stats import ks_2samp
from torchvision.transforms import InterpolationMode, v2

from mmdata_ext.keys import spread
from mmdata_ext.transforms import Pipeline, RandomResizedCropImages
from mmdata_ext.transforms.trivial_augment import OPERATIONS, Context

NOISE = np.random.default_rng(0).integers(20, 220, (6, 8, 3), np.uint8)


@pytest.mark.parametrize('size', [(500, 375), (333, 500), (200, 150), (1601, 1200)])
def test_the_test_pipeline(tmp_path, size):
    path = str(tmp_path / 'a.jpg')
    cv2.imwrite(path, cv2.resize(NOISE, size, interpolation=cv2.INTER_CUBIC))
    theirs = CenterCrop(224)(ResizeEdge(256)(LoadImageFromFile()({'img_path': path})))['img']
    steps = [
        dict(type='LoadImages', at_least=(256, 256)),
        dict(type='ResizeShortEdge', size=256),
        dict(type='CenterCropImages', height=224, width=224),
    ]
    assert cv2.PSNR(Pipeline(steps)({'img_path': path})['img'], theirs) > 42


def test_random_crops_are_drawn_as_mmpretrain_draws_them():
    places, count = np.indices((45, 60), np.float32).transpose(1, 2, 0), 1500
    crop, keys = RandomResizedCropImages(64, 64), spread(0, np.arange(count))
    crops = crop.apply({'img': [places] * count}, keys)['img']
    ours = np.hstack([crops[:, 0, 0], crops[:, -1, -1] - crops[:, 0, 0] + 1]).round()
    stock = RandomResizedCrop(64)
    theirs = np.array([stock.rand_crop_params(places) for _ in range(count)])
    assert ks_2samp(ours, theirs).pvalue.min() > 0.01


@pytest.mark.parametrize('name', OPERATIONS)
def test_trivial_augment_has_torchvisions_operations_and_ranges(name):
    theirs = v2.TrivialAugmentWide()
    known = {key.lower(): key for key in theirs._AUGMENTATION_SPACE}
    assert len(known) == len(OPERATIONS)
    key = known[name.replace('_', '')]
    image = cv2.resize(NOISE, (96, 72), interpolation=cv2.INTER_CUBIC)
    magnitudes = theirs._AUGMENTATION_SPACE[key][0](31, 72, 96)
    for level in (7, 30):
        expected = theirs._apply_image_or_video_transform(
            torch.from_numpy(image).permute(2, 0, 1),
            key,
            0.0 if magnitudes is None else float(magnitudes[level]),
            InterpolationMode.BILINEAR,
            {'others': None},
        )
        found = OPERATIONS[name](image, level / 30, Context(True, 0))
        assert np.abs(found - expected.permute(1, 2, 0).int().numpy()).mean() < 2.5
