"""Small folders, and the same as archives."""

import shutil

import numpy as np

from mmdata_ext.io.stores import read_bytes, walk_files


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
