import gzip
import os
import pickle
import shutil

import cv2
import h5py
import numpy as np
import pytest
from mmengine.registry import DATASETS
from torch.utils.data import ConcatDataset, DataLoader

from mmdata_ext.datasets import PCAM
from mmdata_ext.errors import DataError
from mmdata_ext.transforms import Pipeline
from tests.datasets.pcam_files import path_of, write_pcam, write_sparse_patches

OWN = {'skip_integrity_check': True, 'download': False}
LAYOUTS = [{}, {'chunks': (3, 96, 96, 3)}, {'chunks': (4, 48, 96, 1), 'compression': 'gzip'}]


@pytest.mark.parametrize(
    ('split', 'stem', 'count', 'positives'),
    [
        ('train', 'train', 262_144, 131_072),
        ('val', 'valid', 32_768, 16_369),
        ('test', 'test', 32_768, 16_377),
    ],
)
def test_real_labels(real_data, tmp_path, split, stem, count, positives):
    shutil.copy(path_of(real_data / 'pcam-labels', stem, 'y'), tmp_path)
    write_sparse_patches(tmp_path, stem, count)
    dataset = PCAM(tmp_path, split, download=False)
    assert len(dataset) == count and dataset.get_gt_labels().sum() == positives


@pytest.mark.parametrize('layout', LAYOUTS)
def test_any_layout_in_any_order(tmp_path, layout):
    patches, labels = write_pcam(tmp_path / 'pcam', 'valid', **layout)
    dataset = DATASETS.build(dict(type='PCAM', data_root=tmp_path, split='val', **OWN))
    rows = np.array([19, 0, 7, 7, 6, 1])
    batch = dataset.read_rows(rows, rows)
    assert np.array_equal(batch['img'], patches[rows])
    assert np.array_equal(batch['gt_label'], labels[rows])
    assert np.array_equal(dataset.get_subset([9, 3])[1]['img'], patches[3])
    assert len(pickle.dumps(dataset)) < patches[0].nbytes


@pytest.mark.parametrize('start', ['fork', 'spawn'])
@pytest.mark.slow
def test_workers_read_what_the_parent_has_opened(tmp_path, start):
    datasets = []
    for number, layout in enumerate(LAYOUTS):
        patches, _ = write_pcam(tmp_path / str(number), **layout)
        datasets.append(PCAM(tmp_path / str(number), **OWN))
        assert np.array_equal(datasets[-1][0]['img'], patches[0])
    workers = 2 if start == 'fork' else 1
    loader = DataLoader(
        ConcatDataset(datasets), 20, num_workers=workers, multiprocessing_context=start
    )
    assert [np.array_equal(batch['img'], patches) for batch in loader] == [True] * 3


def test_the_user_can_hold_the_file_open_too(tmp_path):
    write_pcam(tmp_path, **LAYOUTS[1])
    with h5py.File(path_of(tmp_path, 'train', 'x')) as file:
        assert np.array_equal(PCAM(tmp_path, **OWN)[5]['img'], file['x'][5])


def test_an_archive_with_another_checksum_is_refused(tmp_path):
    write_sparse_patches(tmp_path, 'test', 32_768)
    with h5py.File(tmp_path / 'labels', 'w') as file:
        file['y'] = np.ones((32_768, 1, 1, 1), np.uint8)
    packed = gzip.compress((tmp_path / 'labels').read_bytes())
    path_of(tmp_path, 'test', 'y').with_suffix('.h5.gz').write_bytes(packed)
    with pytest.raises(DataError, match='wrong checksum'):
        PCAM(tmp_path, test_mode=True, download=False)
    assert PCAM(tmp_path, test_mode=True, **OWN)[-1]['gt_label'] == 1


def test_a_patch_and_its_png_reach_the_model_alike(tmp_path):
    patches, _ = write_pcam(tmp_path)
    cv2.imwrite(str(tmp_path / 'patch.png'), patches[0][..., ::-1])
    pack = [dict(type='PackBatch')]
    from_png = Pipeline([dict(type='LoadImageFromFile'), *pack])
    expected = patches[0].transpose(2, 0, 1)
    assert np.array_equal(PCAM(tmp_path, pipeline=pack, **OWN)[0]['inputs'], expected)
    assert np.array_equal(from_png({'img_path': str(tmp_path / 'patch.png')})['inputs'], expected)


@pytest.mark.parametrize(
    ('key', 'arrays', 'message'),
    [
        ('y', {'y': np.zeros(19, 'u1')}, '20 images.*19 labels'),
        ('y', {'y': np.full(20, 2)}, 'row 0: 2 is not'),
        ('y', {'y': np.zeros((20, 2))}, 'one number a patch'),
        ('x', {'x': np.zeros((20, 8, 8, 3))}, 'Expected uint8'),
        ('x', {'images': np.zeros(1)}, 'no array "x"'),
    ],
)
def test_bad_arrays(tmp_path, key, arrays, message):
    write_pcam(tmp_path)
    with h5py.File(path_of(tmp_path, 'train', key), 'w') as file:
        file.update(arrays)
    with pytest.raises(DataError, match=message):
        PCAM(tmp_path, **OWN)


def test_a_subset_needs_consent_and_a_cut_file_is_refused(tmp_path):
    write_pcam(tmp_path)
    with pytest.raises(DataError, match='skip_integrity_check=True'):
        PCAM(tmp_path, download=False)
    os.truncate(path_of(tmp_path, 'train', 'x'), 100_000)
    with pytest.raises(DataError, match=r'train_x\.h5 as HDF5'):
        PCAM(tmp_path, **OWN)


def private_megabytes(items):
    with open('/proc/self/smaps_rollup') as lines:
        dirty = next(line for line in lines if line.startswith('Private_Dirty'))
    return int(dirty.split()[1]) / 1024


@pytest.mark.skipif(not os.path.exists('/proc/self/smaps_rollup'), reason='needs Linux')
def test_a_full_size_split_stays_out_of_private_memory(tmp_path):
    write_sparse_patches(tmp_path, 'train', 262_144)
    with h5py.File(path_of(tmp_path, 'train', 'y'), 'w') as file:
        file['y'] = np.zeros((262_144, 1, 1, 1), np.uint8)
    assert path_of(tmp_path, 'train', 'x').stat().st_size > 7.2e9
    dataset = PCAM(tmp_path, download=False)
    assert (dataset[-1]['img'] == 7).all()
    loader = DataLoader(
        dataset,
        128,
        sampler=range(8192),  # 226 MB of patches
        num_workers=1,
        collate_fn=private_megabytes,
        multiprocessing_context='fork',
    )
    assert max(loader) < 100
