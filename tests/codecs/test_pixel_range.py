"""One scale for a dataset of images that have more than 8 bits."""

import cv2
import numpy as np
import pytest
from PIL import Image

from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.datasets.packing import pack_images
from mmdata_ext.errors import DataError
from mmdata_ext.inference.model_file import TrainedModel
from mmdata_ext.inference.photos import Photo
from tests.support import mmdata

RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)
LOAD = [dict(type='LoadImages'), dict(type='ResizeImages', height=32, width=32)]


def write_set(root, low, high, dtype, suffix, channels=1, labels=2):
    """Only the last image is at full brightness. The others reach half of it."""
    for at in range(40):
        values = low + (high - low) * np.roll(RAMP, at, 1) * (1 if at == 39 else 0.5)
        values = np.dstack([values * share for share in (1, 0.5, 0.25)[:channels]])
        values[0, 0] = low + (high - low) * at / 100
        (folder := root / f'c{at * labels // 40:02d}').mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f'{at:02d}{suffix}'), values.astype(dtype))
    return root


def peaks(root, **arguments):
    dataset = ClassificationDataset(data_root=root, pipeline=LOAD, **arguments)
    rows = np.argsort([path[-6:] for path in dataset.read_column('img_path')])
    return dataset.spec.pixel_range, [dataset[at]['img'].max((0, 1)).tolist() for at in rows[-2:]]


@pytest.mark.parametrize('cache', [False, True])
@pytest.mark.parametrize(
    ('low', 'high', 'dtype', 'suffix'),
    [
        (0, 4095, 'u2', '.png'),
        (0, 65535, 'u2', '.tif'),
        (0, 255, 'i4', '.tif'),
        (0, 1, 'f4', '.tif'),
        (0, 1023, 'f8', '.tif'),
        (0, 2**-7, 'f4', '.tif'),
        (-1000, 3000, 'i2', '.tif'),
        (29000, 31000, 'u2', '.png'),
    ],
)
def test_all_images_share_one_scale(low, high, dtype, suffix, cache, tmp_path):
    found, (half, full) = peaks(write_set(tmp_path, low, high, dtype, suffix), cache=cache)
    assert found == (low, high) and full == [255] * 3 and half[0] in (127, 128)


@pytest.mark.parametrize('suffix', ['.png', '.tif'])
def test_colours_keep_their_order_and_their_low_bits(suffix, tmp_path):
    assert peaks(write_set(tmp_path, 0, 4095, 'u2', suffix, 3))[1][1] == [255, 127, 99]


def test_a_hot_pixel_does_not_darken_the_set(tmp_path):
    values = (RAMP * 2000).astype('u2')
    values[9, 9] = 65535
    cv2.imwrite(str(write_set(tmp_path, 0, 4095, 'u2', '.png') / 'c00/00.png'), values)
    assert peaks(tmp_path)[0] == (0, 4095)


def test_a_spec_decides(tmp_path):
    write_set(tmp_path, 0, 4095, 'u2', '.png')
    spec = dict(task='classification')
    assert peaks(tmp_path, cache=True, spec=spec | dict(pixel_range=(0, 8190)))[1][1][0] == 128
    assert peaks(tmp_path, cache=True)[1][1][0] == 255
    assert peaks(tmp_path, spec=spec | dict(splitting=dict(rule=1))) == (None, [[8] * 3, [16] * 3])


def test_8_bits_need_no_range(tmp_path):
    assert peaks(write_set(tmp_path, 0, 20, 'u1', '.png')) == (None, [[10] * 3, [20] * 3])


def test_a_shrunk_pack_keeps_the_scale(tmp_path):
    pack_images(str(write_set(tmp_path / 'a', 0, 4095, 'u2', '.png')), tmp_path / 'b', max_side=24)
    assert peaks(tmp_path / 'b')[1][1][0] > 245


def test_the_public_layouts(real_data):
    if not (root := real_data / 'more-layouts').is_dir():
        pytest.skip(f'{real_data} has no more-layouts/')
    for name, white in (('int32', 255), ('twelve-bits', 4095)):
        dataset = ClassificationDataset(
            data_root=root / f'nearly-black/{name}/data', pipeline=LOAD[:1]
        )
        stored = np.array(Image.open(dataset[0]['img_path']), float)
        assert abs(dataset[0]['img'][..., 0] - stored * 255 / white).max() <= 0.5
    with pytest.raises(DataError, match='13 bands'):
        ClassificationDataset(data_root=root / 'tiff-not-known/data', pipeline=LOAD)[0]


@pytest.mark.slow
def test_a_model_keeps_its_scale(tmp_path, capsys):
    root, run = write_set(tmp_path / 'a', 0, 4095, 'u2', '.png', labels=13), tmp_path / 'run'
    options = '--work-dir', run, '--cfg-options', 'train_cfg.max_iters=2'
    assert mmdata('train', 'reid_triplet', '--data-root', root, *options) == 0
    for config in (None, 'reid_triplet'):
        batch = TrainedModel(run, config).prepare(Photo(str(root / 'c00/00.png')))
        assert batch['inputs'].max() in (127, 128)
    other = write_set(tmp_path / 'b', 0, 1023, 'u2', '.png', labels=13)
    assert ReIDDataset(data_root=other).spec.pixel_range == (0, 1023)
    assert mmdata('test', 'reid_triplet', '--data-root', other, '--work-dir', run) == 0
    assert '0 is black and 4095 white' in capsys.readouterr().out.split(str(other))[-1]
