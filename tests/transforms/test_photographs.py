"""The transforms for photographs, against Pillow, mmcv and formulas written out."""

import cv2
import mmcv
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from mmdata_ext.core.batch import RowsDropped
from mmdata_ext.errors import ConfigError
from mmdata_ext.keys import spread, uniform
from mmdata_ext.transforms import (
    CenterCropImages,
    LoadImages,
    RandomResizedCropImages,
    RandomStainJitter,
    ResizeImages,
    ResizeShortEdge,
    TrivialAugmentImages,
)
from mmdata_ext.transforms.trivial_augment import OPERATIONS, Context

NOISE = np.random.default_rng(0).integers(20, 220, (6, 8, 3), np.uint8)
RGB = cv2.resize(NOISE, (96, 72), interpolation=cv2.INTER_CUBIC)


def run(transform, image, count=1, **columns):
    batch = {'img': [image] * count, **columns}
    return transform.apply(batch, spread(0, np.arange(count)))['img']


@pytest.mark.parametrize(
    ('shape', 'expected'),
    [((375, 500), (256, 341)), ((500, 375), (341, 256)), ((9, 9), (256, 256))],
)
def test_the_short_edge(shape, expected):
    assert run(ResizeShortEdge(256), np.zeros(shape, np.uint8))[0].shape == expected


@pytest.mark.parametrize('size', [(7, 9), (30, 41), (72, 20), (60, 90)])
def test_supersampling_is_close_to_shrinking_by_area(size):
    resize = ResizeImages(height=size[0], width=size[1], shrink='supersample')
    by_area = cv2.resize(RGB, size[::-1], interpolation=cv2.INTER_AREA)
    assert cv2.PSNR(run(resize, RGB)[0], by_area) > 40
    stripes = np.tile(np.uint8([0, 255, 255]), (900, 300))
    assert np.abs(run(resize, stripes) - 170.0).max() < 15


def test_a_thread_of_an_image_is_refused_by_name():
    with pytest.raises(RowsDropped, match=r'a\.png: an image of 9000×1 is too narrow'):
        run(ResizeShortEdge(256), np.zeros((1, 9000), np.uint8), img_path=['a.png'])


def test_the_centre_crop_is_mmcvs_and_pads_what_is_missing():
    expected = mmcv.transforms.CenterCrop((41, 30))({'img': RGB})['img']
    assert np.array_equal(run(CenterCropImages(30, 41), RGB)[0], expected)
    padded = np.pad(RGB[:, 28:68], ((4, 4), (0, 0), (0, 0)), constant_values=7)
    assert np.array_equal(run(CenterCropImages(80, 40, fill=7), RGB)[0], padded)


def test_random_crops_keep_to_their_ranges_and_reach_every_edge():
    places = np.indices((60, 90), np.float32).transpose(1, 2, 0)
    crop = RandomResizedCropImages(128, 128, scale=(0.1, 0.3), ratio=(0.5, 2))
    crops = run(crop, places, 300)
    first, last = crops[:, 0, 0], crops[:, -1, -1]
    height, width = (last - first + 1).T
    share, ratio = height * width / (60 * 90), width / height
    assert 0.095 < share.min() < 0.11 and 0.29 < share.max() < 0.31
    assert 0.47 < ratio.min() < 0.55 and 1.8 < ratio.max() < 2.1 and 0.9 < np.median(ratio) < 1.1
    assert first.min(0).tolist() == [0, 0] and last.max(0).tolist() == [59, 89]


def test_a_crop_that_never_fits_takes_the_middle():
    columns = np.indices((10, 200), np.float32)[1]
    crop = run(RandomResizedCropImages(10, 13, scale=(0.9, 1)), columns)[0]
    assert crop[0].tolist() == list(range(93, 106))


@pytest.mark.parametrize('size', [(20, 20), (20, 300), (300, 20)])
def test_a_strongly_shrunk_crop_does_not_alias(size):
    chessboard = (np.indices((333, 333)).sum(0) % 2 * 255).astype(np.uint8)
    crops = run(RandomResizedCropImages(*size, scale=(0.5, 1)), chessboard, 5)
    assert np.abs(crops - 127.5).max() <= 1


def affine(*matrix):
    return lambda image, s: image.transform(
        image.size, Image.AFFINE, [m(s) if callable(m) else m for m in matrix], Image.BILINEAR
    )


def enhance(kind):
    return lambda image, s: kind(image).enhance(1 + 0.99 * s)


PILLOW = {
    'identity': lambda image, s: image,
    'shear_x': affine(1, lambda s: 0.99 * s, lambda s: -0.495 * s, 0, 1, 0),
    'shear_y': affine(1, 0, 0, lambda s: 0.99 * s, 1, lambda s: -0.495 * s),
    'translate_x': affine(1, 0, lambda s: -int(32 * s), 0, 1, 0),
    'translate_y': affine(1, 0, 0, 0, 1, lambda s: -int(32 * s)),
    'rotate': lambda image, s: image.rotate(135 * s, Image.BILINEAR),
    'brightness': enhance(ImageEnhance.Brightness),
    'color': enhance(ImageEnhance.Color),
    'contrast': enhance(ImageEnhance.Contrast),
    'sharpness': enhance(ImageEnhance.Sharpness),
    'posterize': lambda image, s: ImageOps.posterize(image, 8 - round(6 * abs(s))),
    'solarize': lambda image, s: ImageOps.solarize(image, 255 * (1 - abs(s))),
    'autocontrast': lambda image, s: ImageOps.autocontrast(image),
    'equalize': lambda image, s: ImageOps.equalize(image),
}


@pytest.mark.parametrize('name', OPERATIONS)
def test_each_trivial_operation_is_pillows(name):
    textured = RGB // 2 + np.random.default_rng(0).integers(0, 60, RGB.shape, np.uint8)
    for image in (textured, textured[..., 1].copy(), np.full((40, 40), 9, np.uint8)):
        for strength in (-1, -0.3, 0.7):
            expected = np.asarray(PILLOW[name](Image.fromarray(image), strength)).astype(int)
            order = (..., slice(None, None, -1)) if image.ndim == 3 else ...
            found = OPERATIONS[name](image[order], strength, Context(False, 0))[order]
            # The two treat the outermost pixels differently.
            assert (np.abs(found - expected)[1:-1, 1:-1] > 1).mean() < 0.06


def test_trivial_augment_draws_evenly_among_what_is_left():
    others = [name for name in OPERATIONS if name not in ('identity', 'equalize')]
    images = run(TrivialAugmentImages(exclude=others), RGB, 200)
    equalized = (images == np.asarray(ImageOps.equalize(Image.fromarray(RGB)))).all((1, 2, 3))
    assert 80 < equalized.sum() < 120 and (images[~equalized] == RGB).all()


@pytest.mark.parametrize('order', ['rgb', 'bgr'])
def test_stain_jitter_follows_its_formula(order):
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
    amounts = -np.log((RGB + 1.0) / 256) @ np.linalg.inv(stains)
    way = slice(None, None, 1 if order == 'rgb' else -1)
    found = run(RandomStainJitter(0.2, 0.1), RGB[..., way], 4, channel_order=[order] * 4)
    for image, draws in zip(found, 2 * uniform(spread(0, np.arange(4)), 6) - 1):
        changed = amounts * (1 + 0.2 * draws[:3]) + 0.1 * draws[3:]
        expected = (256 * np.exp(-changed @ stains) - 1).clip(0, 255)
        assert np.abs(image[..., way] - expected).max() < 0.51
    assert np.array_equal(run(RandomStainJitter(0, 0), RGB)[0], RGB)


def test_loading_takes_bytes_boxes_and_turns(tmp_path):
    path = tmp_path / 'a.png'
    Image.fromarray(RGB).save(path)
    batch = {
        'img_path': ['only a name', str(path), str(path)],
        'img_bytes': [path.read_bytes(), None, None],
        'box': np.array([[10, 20, 50, 40], [np.nan] * 4, [10, 20, 50, 40]]),
        'orientation': np.array([0, 0, 1]),
    }
    loaded, bgr = LoadImages().apply(dict(batch), None), RGB[..., ::-1]
    expected = [bgr[20:40, 10:50], bgr, np.rot90(bgr[20:40, 10:50])]
    assert all(map(np.array_equal, loaded['img'], expected)) and 'img_bytes' not in loaded
    reduced = LoadImages(at_least=(8, 3)).apply(dict(batch), None)
    assert reduced['ori_shape'] == loaded['img_shape'] == [(20, 40), (72, 96), (40, 20)]
    assert reduced['img_shape'] == [(20, 40), (18, 24), (20, 10)]


@pytest.mark.parametrize(
    'build',
    [
        lambda: LoadImages(at_least=(1, 2, 3)),
        lambda: LoadImages(at_least=0),
        lambda: RandomResizedCropImages(8, 8, scale=0.5),
        lambda: RandomResizedCropImages(8, 8, scale=(0.5, 2)),
        lambda: TrivialAugmentImages(exclude='colour'),
        lambda: TrivialAugmentImages(exclude=list(OPERATIONS)),
    ],
)
def test_bad_arguments(build):
    with pytest.raises(ConfigError):
        build()
