"""Image transforms against numpy, torch and Pillow."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from torch.nn.functional import interpolate

from mmdata_ext import transforms as T
from mmdata_ext.core.batch import RowsDropped
from mmdata_ext.errors import ConfigError
from mmdata_ext.keys import spread

IMAGE = np.random.default_rng(0).integers(70, 170, (12, 12, 3), np.uint8)


def run(transform, image=IMAGE, count=1, **columns):
    batch = {'img': np.stack([image] * count), **columns}
    result = transform.apply(batch, spread(0, np.arange(count)))
    return result.get('img', result)


def shares(results, candidates):
    """How often each candidate came out. Every result must be one of them."""
    known = [candidate.tobytes() for candidate in candidates]
    picks = [known.index(result.tobytes()) for result in results]
    return np.bincount(picks, minlength=len(known)) / len(results)


@pytest.mark.parametrize(('size', 'mode'), [((24, 30), 'bilinear'), ((4, 6), 'area')])
@pytest.mark.parametrize('image', [IMAGE, IMAGE[..., :1]])
def test_resize(size, mode, image):
    expected = interpolate(torch.tensor(image).permute(2, 0, 1)[None].float(), size, mode=mode)
    resized = run(T.ResizeImages(height=size[0], width=size[1]), image)
    np.testing.assert_allclose(resized, expected.permute(0, 2, 3, 1), atol=1)


@pytest.mark.parametrize('image', [IMAGE, IMAGE[..., 0], IMAGE[..., :1]])
def test_flips_turns_and_crops(image):
    for direction, axis in (('horizontal', 1), ('vertical', 0)):
        flips = run(T.RandomFlipImages(0.25, direction), image, 1000)
        assert shares(flips, [image, np.flip(image, axis)]) == pytest.approx([0.75, 0.25], abs=0.05)
    turns = run(T.RandomQuarterTurn(), image, 1000)
    assert shares(turns, [np.rot90(image, k) for k in range(4)]).min() > 0.2
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)][: image.ndim], constant_values=7)
    crops = [padded[y : y + 12, x : x + 12] for y in range(3) for x in range(3)]
    assert shares(run(T.RandomPadCrop(1, fill=7), image, 1000), crops).min() > 0.08


def test_a_crop_can_miss_the_image():
    assert (run(T.RandomPadCrop(30), count=20).max(axis=(1, 2, 3)) == 0).any()


def test_affine():
    assert np.array_equal(run(T.RandomAffineImages())[0], IMAGE)
    assert np.array_equal(run(T.RandomAffineImages(degrees=(90, 90)))[0], np.rot90(IMAGE))
    moved = run(T.RandomAffineImages(translate=(0.25, 0.25), fill=9), IMAGE[:8])[0]
    assert np.array_equal(moved, np.pad(IMAGE[:6, :9], [(2, 0), (3, 0), (0, 0)], constant_values=9))
    odd = IMAGE[:9, :9]
    assert np.array_equal(run(T.RandomAffineImages(scale=(2, 2)), odd)[0, ::2, ::2], odd[2:7, 2:7])
    stretched = run(T.RandomAffineImages(stretch=(4, 4)), odd)[0]
    assert np.array_equal(stretched[2:7, ::2], odd[::2, 2:7])
    assert np.array_equal(run(T.RandomAffineImages(shear=(45, 45)), odd)[0, 6, 2:], odd[6, :-2])


@pytest.mark.parametrize(
    ('name', 'enhance'),
    [
        ('brightness', ImageEnhance.Brightness),
        ('contrast', ImageEnhance.Contrast),
        ('saturation', ImageEnhance.Color),
    ],
)
@pytest.mark.parametrize('factor', [0.5, 1.8])
def test_jitter(name, enhance, factor):
    image, jitter = IMAGE + np.uint8([60, 0, 0]), T.RandomColorJitter(**{name: (factor, factor)})
    expected = np.array(enhance(Image.fromarray(image)).enhance(factor), int)
    assert np.abs(run(jitter, image, channel_order=['rgb'])[0] - expected).max() <= 2
    assert np.abs(run(jitter, image[..., ::-1])[0, ..., ::-1] - expected).max() <= 2


@pytest.mark.parametrize(('hue', 'strongest'), [(1 / 3, 1), (-1 / 3, 2)])
def test_hue_turns_red_to_green_to_blue(hue, strongest):
    red = np.full((2, 2, 3), (160, 100, 100), np.uint8)
    turned = run(T.RandomColorJitter(hue=(hue, hue)), red, channel_order=['rgb'])
    assert turned[0, 0, 0].argmax() == strongest


def test_erase():
    erase = T.RandomEraseImages(0.7, area=(0.1, 0.2), aspect=(2, 3), fill=(1, 2, 3))
    erased = [i for i in run(erase, np.zeros((80, 60, 3), np.uint8), 300) if i.any()]
    assert 180 < len(erased) < 240
    for image in erased:
        height, width = np.ptp(np.argwhere(image[..., 0]), axis=0) + 1
        assert (image == (3, 2, 1)).all(axis=2).sum() == height * width
        assert 0.09 < height * width / 4800 < 0.21 and 1.9 < height / width < 3.2


def test_pack_gives_rgb_and_labels():
    columns = dict(gt_label=np.array([4, 5]), img_path=['a', 'b'], other=[1, 2])
    for order in (['rgb', 'rgb'], ['bgr', 'rgb'], ['bgr', 'bgr']):
        packed = run(T.PackBatch(keep='img_path'), count=2, channel_order=order, **columns)
        expected = np.stack([IMAGE if name == 'rgb' else IMAGE[..., ::-1] for name in order])
        assert torch.equal(packed['inputs'], torch.tensor(expected).permute(0, 3, 1, 2))
    assert list(packed) == ['inputs', 'gt_label', 'img_path']
    assert torch.equal(packed['gt_label'], torch.tensor([4, 5]))
    assert run(T.PackBatch(), IMAGE[..., 0])['inputs'].shape == (1, 1, 12, 12)


def test_load_orients_and_names_every_broken_file(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / 'a.png')
    good, keys = str(tmp_path / 'a.png'), spread(0, np.arange(3))
    loaded = T.LoadImages().apply({'img_path': [good] * 3, 'orientation': [0, 1, 4]}, keys)
    assert np.array_equal(loaded['img'][..., ::-1], [IMAGE, np.rot90(IMAGE), IMAGE[:, ::-1]])
    with pytest.raises(RowsDropped, match=r'(?s)x\.png.*y\.png') as caught:
        T.LoadImages().apply({'img_path': ['x.png', good, 'y.png']}, keys)
    assert caught.value.slots.tolist() == [0, 2] and caught.value.broken


@pytest.mark.parametrize(
    ('mistake', 'message'),
    [
        (lambda: T.RandomFlipImages(2), 'from 0 to 1'),
        (lambda: T.RandomFlipImages(direction='horisontal'), 'Did you mean'),
        (lambda: T.RandomAffineImages(degrees=(5, 1)), 'degrees'),
        (lambda: T.RandomAffineImages(scale=1.2), 'above 0'),
        (lambda: T.RandomEraseImages(fill=(1, 2)), 'fill'),
        (lambda: T.RandomPadCrop(fill=(1, 2, 3)), 'fill'),
        (lambda: run(T.RandomQuarterTurn(), IMAGE[:5]), 'square'),
        (lambda: run(T.PackBatch(), img=[IMAGE, IMAGE[:5]]), 'Add ResizeImages'),
        (lambda: T.PackBatch().transform({'img_path': 'a'}), 'after LoadImages'),
    ],
)
def test_mistakes_state_the_fix(mistake, message):
    with pytest.raises(ConfigError, match=message):
        mistake()
