"""Generated patches in PCam's files."""

import h5py
import numpy as np


def path_of(folder, stem, key):
    return folder / f'camelyonpatch_level_2_split_{stem}_{key}.h5'


def write_pcam(folder, stem='train', count=20, **layout):
    """Pink noise; a positive patch has a purple centre. Returns the patches and the labels."""
    random = np.random.default_rng(list(stem.encode()))
    labels = random.permutation(count).astype(np.uint8) % 2
    patches = random.integers(60, size=(count, 96, 96, 3), dtype=np.uint8)
    patches += np.array([190, 130, 160], np.uint8)
    patches[labels == 1, 32:64, 32:64] -= np.array([90, 80, 20], np.uint8)
    folder.mkdir(parents=True, exist_ok=True)
    with h5py.File(path_of(folder, stem, 'x'), 'w') as file:
        file.create_dataset('x', data=patches, **layout)
    with h5py.File(path_of(folder, stem, 'y'), 'w') as file:
        file['y'] = labels.reshape(-1, 1, 1, 1)
    return patches, labels


def write_sparse_patches(folder, stem, count):
    """A contiguous file of the full size that stores only its last patch, which is all 7."""
    with h5py.File(path_of(folder, stem, 'x'), 'w') as file:
        file.create_dataset('x', (count, 96, 96, 3), np.uint8, fill_time='never')[-1] = 7
