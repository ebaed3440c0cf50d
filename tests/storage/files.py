"""Small folders, and the same as archives."""

import shutil

import numpy as np

from mmdata_ext.storage.stores import read_bytes, walk_files
from mmdata_ext.stream import Stream


def write_files(folder, count=12, size=3000):
    """Random bytes under awkward names. Gives each relative path's content."""
    random = np.random.default_rng(0)
    folders = ['a', 'a b/é#1', 'a-b', 'a.b/50%+x']
    files = {f'{folders[n % 4]}/{n}.jpg': random.bytes(size + n) for n in range(count)}
    files |= {'list.txt': b'a/0.jpg 1\n' * 50, 'a/empty.jpg': b''}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return files


def archived(folder, kind):
    shutil.make_archive(str(folder), kind, folder)
    return folder.with_name(f'{folder.name}.{kind}')


def read(path):
    return read_bytes(path, 'file', 2**30, '')


def read_all(root):
    return {name: read(f'{root}/{name}') for name in walk_files(root)}


PIPELINE = [
    dict(type='mmdata_ext.LoadImages'),
    dict(type='mmdata_ext.ResizeImages', height=16, width=8),
    dict(type='mmdata_ext.RandomFlipImages'),
]


def batches_of(dataset, steps=3, **options):
    """What the model sees, which holds no paths."""
    stream = Stream(dataset, None if dataset.declared_traits().triplet_shape else 8, **options)
    kept = ('img', 'gt_label', 'camera', 'sample_idx', 'is_query')
    return [{k: np.array(v) for k, v in stream[s].items() if k in kept} for s in range(steps)]


def assert_same_data(left, right, **options):
    assert left.fingerprint() == right.fingerprint()
    np.testing.assert_equal(batches_of(left, **options), batches_of(right, **options))
