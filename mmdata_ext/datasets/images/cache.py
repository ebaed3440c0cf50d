"""Decoded and resized images in one memory-mapped file that workers and ranks share."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import PIL
from tqdm import tqdm

from ...core.batch import Batch, RowsDropped
from ...core.ranks import prepare_once
from ...core.table import Table
from ...core.threads import map_in_threads
from ...errors import ConfigError, DataError, inform, warn
from ...io import files
from ...io.hdf5 import HDF5Array, read_attributes
from ...transforms import LoadImages, Pipeline, ResizeImages

FORMAT_VERSION = 1
AUTO_LIMIT_BYTES = 4 * 2**30

_BLOCK_ROWS = 32


def cached_steps(pipeline: Pipeline) -> tuple[LoadImages, ResizeImages] | None:
    """The start of the pipeline, if it is the part that a cache can stand in for."""
    load, resize = (*pipeline.transforms, None, None)[:2]
    return (load, resize) if type(load) is LoadImages and type(resize) is ResizeImages else None


class ImageCache:
    """What ``load`` and ``resize`` make of each row of ``table``."""

    def __init__(self, table: Table, load: LoadImages, resize: ResizeImages) -> None:
        self.table, self.steps = table, (load, resize)
        self.shape = (len(table), resize.height, resize.width, 3)[
            : 3 if load.color == 'gray' else 4
        ]
        self._slots = np.zeros(table.source_rows(np.arange(len(table))).max() + 1, np.int64)
        self._slots[table.source_rows(np.arange(len(table)))] = np.arange(len(table))

    @classmethod
    def open(cls, table: Table, pipeline: Pipeline, required: bool) -> ImageCache | None:
        """Build the cache unless it is current. If not ``required``, only where it fits."""
        steps = cached_steps(pipeline)
        if steps is None:
            need = 'a pipeline that starts with LoadImages and ResizeImages'
            if required:
                raise ConfigError(f'cache=True needs {need}.')
            inform(f'Not caching images: that needs {need}.')
            return None
        cache = cls(table, *steps)
        path = prepare_once(f'the cache of {len(table)} images', lambda: cache._ensure(required))
        if path is None:
            return None
        cache._pixels, cache._sizes = HDF5Array.open(path, 'pixels'), HDF5Array.open(path, 'sizes')
        broken = np.flatnonzero(~cache._sizes.take(np.arange(len(table))).all(1))
        if len(broken):  # said here, since a job may not reach them for an hour
            first = table[int(broken[0])]['img_path']
            warn(
                f'{len(broken)} image(s) cannot be read, such as {first}. "mmdata check" lists '
                'them. Unless skip_broken=True, the job stops when it reaches one.'
            )
        return cache

    _pixels: HDF5Array
    _sizes: HDF5Array

    def _ensure(self, required: bool) -> Path | None:
        paths = [os.path.abspath(path) for path in self.table.column('img_path')]
        turns = (
            self.table.column('orientation').tobytes() if 'orientation' in self.table.names else b''
        )
        target = files.cache_dir('images') / f'{files.digest(paths, turns, self.shape)}.h5'
        # Another version of a decoder may round differently.
        state = files.digest(files.stamp(paths), cv2.__version__, PIL.__version__)
        expected = {'version': FORMAT_VERSION, 'state': state}
        with files.lock(target):
            if read_attributes(target) == expected:
                return target
            size, free = int(np.prod(self.shape)), shutil.disk_usage(target.parent).free
            if size > (free if required else min(free // 2, AUTO_LIMIT_BYTES)):
                sizes = f'it needs {size / 1e9:.1f} GB, and {target.parent} has {free / 1e9:.1f}'
                if required:
                    raise DataError(
                        f'The image cache does not fit: {sizes}. Set MMDATA_CACHE, or cache=False.'
                    )
                inform(f'Not caching images: {sizes}. cache=True forces it.')
                return None
            inform(f'Caching {len(paths)} decoded images ({size / 1e6:.0f} MB) in {target}')
            with (
                files.atomic_path(target, locked=True) as temporary,
                h5py.File(temporary, 'w') as file,
            ):
                self._fill(file)
                file.attrs.update(expected)
        return target

    def _fill(self, file: h5py.File) -> None:
        count = len(self.table)
        pixels = file.create_dataset('pixels', self.shape, np.uint8)
        sizes = np.zeros((count, 2), np.int32)  # stays zero for a broken image

        def fill_block(start: int) -> int:
            rows = np.arange(start, min(start + _BLOCK_ROWS, count))
            block = np.zeros((len(rows), *self.shape[1:]), np.uint8)
            for at, row in enumerate(rows):  # one at a time: the originals may be large
                try:
                    decoded = self._decode(self.table.gather(rows[at : at + 1]))
                except RowsDropped:
                    continue
                block[at], sizes[row] = decoded['img'][0], decoded['ori_shape'][0]
            pixels[start : start + len(rows)] = block
            return len(rows)

        with tqdm(desc='Caching images', total=count, unit='img', delay=1) as bar:
            for done in map_in_threads(fill_block, range(0, count, _BLOCK_ROWS)):
                bar.update(done)
        file['sizes'] = sizes

    def _decode(self, batch: Batch) -> Batch:
        for step in self.steps:
            batch = step.apply(batch, np.empty(0, np.uint64))
        return batch

    def attach(self, batch: Batch, source_rows: np.ndarray) -> None:
        """Add the columns that ``LoadImages`` would. A broken image is left for it to name."""
        slots = self._slots[source_rows]
        sizes = self._sizes.take(slots)
        if sizes.all():
            batch['img'] = self._pixels.take(slots)
            batch['ori_shape'] = list(map(tuple, sizes.tolist()))
