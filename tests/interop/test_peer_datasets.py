"""Our items equal those of mmpretrain and torchvision, on the same files."""

import gzip

import h5py
import mmpretrain.datasets
import numpy as np
import pytest
import torchvision

from mmdata_ext import datasets

IDX_FILES = [
    f'{split}-{kind}-ubyte'
    for split in ('train', 't10k')
    for kind in ('images-idx3', 'labels-idx1')
]


def write_generated(raw):
    rng = np.random.default_rng(0)
    for name in IDX_FILES:
        count = 30 if 'train' in name else 20
        shape = (count, 28, 28) if 'images' in name else (count,)
        values = rng.integers(0, 256 if 'images' in name else 10, shape, np.uint8)
        header = bytes([0, 0, 8, len(shape)]) + np.array(shape, '>u4').tobytes()
        (raw / name).write_bytes(header + values.tobytes())


def copy_real(folder, raw):
    for name in IDX_FILES:
        if (folder / name).exists():
            (raw / name).write_bytes((folder / name).read_bytes())
        elif (folder / f'{name}.gz').exists():
            (raw / name).write_bytes(gzip.decompress((folder / f'{name}.gz').read_bytes()))
        else:
            pytest.skip(f'{folder} has no {name}')


@pytest.mark.parametrize('files', ['generated', 'real'])
@pytest.mark.parametrize(
    ('name', 'folder'), [('MNIST', 'mnist'), ('FashionMNIST', 'fashion-mnist')]
)
def test_mnist_family(name, folder, files, tmp_path, request):
    raw = tmp_path / name / 'raw'
    raw.mkdir(parents=True)
    if files == 'real':
        copy_real(request.getfixturevalue('real_data') / folder, raw)
    else:
        write_generated(raw)
    for test_mode in (False, True):
        options = dict(data_prefix=str(raw), test_mode=test_mode, download=False)
        ours = getattr(datasets, name)(**options, skip_integrity_check=files == 'generated')
        theirs = getattr(mmpretrain.datasets, name)(**options)
        vision = getattr(torchvision.datasets, name)(tmp_path, train=not test_mode)
        assert len(ours) == len(theirs) == len(vision)
        assert tuple(ours.metainfo['classes']) == tuple(theirs.metainfo['classes'])
        for index in range(len(ours)):
            item, peer, (image, label) = ours[index], theirs[index], vision[index]
            assert item['gt_label'] == peer['gt_label'] == label
            assert item['img'].dtype == peer['img'].dtype
            assert np.array_equal(item['img'], peer['img']) and np.array_equal(item['img'], image)


@pytest.mark.parametrize(
    ('split', 'stem'), [('train', 'train'), ('val', 'valid'), ('test', 'test')]
)
def test_pcam_on_generated_patches(split, stem, tmp_path):
    rng = np.random.default_rng(len(stem))
    (tmp_path / 'pcam').mkdir()
    for key, high, shape in [('x', 256, (9, 96, 96, 3)), ('y', 2, (9, 1, 1, 1))]:
        path = tmp_path / 'pcam' / f'camelyonpatch_level_2_split_{stem}_{key}.h5'
        with h5py.File(path, 'w') as file:
            file[key] = rng.integers(0, high, shape, np.uint8)
    ours = datasets.PCAM(
        data_root=str(tmp_path),
        split=split,
        download=False,
        skip_integrity_check=True,
        pipeline=[dict(type='PackBatch')],
    )
    vision = torchvision.datasets.PCAM(tmp_path, split=split)
    assert len(ours) == len(vision)
    for index in range(len(ours)):
        image, label = vision[index]
        assert ours[index]['gt_label'] == label
        np.testing.assert_array_equal(ours[index]['inputs'].permute(1, 2, 0), image)
