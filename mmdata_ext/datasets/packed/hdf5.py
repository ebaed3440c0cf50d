"""HDF5 arrays of images, with their labels in the same file or, as in PCam, in another."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np

from ...catalog.rows import Coded
from ...codecs.hdf5 import HDF5Array, entry_of, open_hdf5
from ...core.batch import Batch
from ...core.table import Table
from ...detect.split_words import with_split_field
from ...errors import DataError, warn
from ...storage.byte_cache import byte_cache
from ...storage.row_files import HDF5_SUFFIXES, as_files, image_axes
from ...storage.stores import blob_of
from .source import PackedSource, Part, as_coded, split_of

_MOST_ENTRIES = 10_000


class _Found(NamedTuple):
    file: str
    array: HDF5Array

    @property
    def name(self) -> str:
        return f'{self.file}/{self.array.key}'

    @property
    def split(self) -> str:
        return split_of(self.name)

    @property
    def field(self) -> str:
        """The key without its split: ``images`` for ``train/images`` or ``train_set_images``."""
        key = with_split_field(self.array.key)
        return re.sub(r'\{split\}([ _-]?set)?', '', key).strip('/_- ') or 'images'


def _keys(file: h5py.File) -> Iterator[str]:
    """Of all arrays. ``visit`` would pass over links."""
    pending = collections.deque(file)
    for _ in range(_MOST_ENTRIES):
        if not pending:
            return
        entry = entry_of(file, key := pending.popleft())
        if isinstance(entry, h5py.Group):
            pending.extend(f'{key}/{name}' for name in entry)
        elif isinstance(entry, h5py.Dataset) and entry.shape:
            yield key
    raise DataError(
        f'{file.filename} has more than the limit of {_MOST_ENTRIES:,} entries. Expected one array '
        'of all images, and one of their labels.'
    )


class HDF5Images(PackedSource):
    """Images are uint8, RGB or grey, with the channels last or first."""

    LAYOUT, TITLE, SUFFIXES = 'hdf5', 'HDF5 files', HDF5_SUFFIXES

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._arrays: dict[str, HDF5Array] = {}
        self._announced: set[str] = set()

    def _pick(self, role: str, among: list[_Found], where: str) -> list[_Found]:
        field = self.choose(role, list(dict.fromkeys(found.field for found in among)), where)
        return [found for found in among if found.field == field]

    def _column(self, role: str, images: _Found, columns: list[_Found]) -> Coded | None:
        where = self.whole(images.name)
        fitting = [found for found in columns if found.split == images.split]
        own = [found for found in fitting if found.file == images.file]
        picked = self._pick(role, own or fitting, where)
        if len(picked) > 1:
            raise DataError(
                f'{where}: its {role}s may be {picked[0].name} or {picked[1].name}. Keep them in '
                'the file of their images.'
            )
        if not picked:
            return None
        array = picked[0].array
        if len(array) != len(images.array) or math.prod(array.shape[1:]) != 1:
            raise DataError(
                f'{self.whole(picked[0].name)} has shape {array.shape}. Expected one {role} for '
                f'each of the {len(images.array):,} images in {images.name}.'
            )
        return as_coded(np.array(array[:]).reshape(-1))

    def read_parts(self) -> Iterator[Part]:
        arrays: list[_Found] = []
        for name in self.files:
            with open_hdf5(self.whole(name)) as file:
                arrays += (_Found(name, HDF5Array.of(file, key)) for key in _keys(file))
        columns = [found for found in arrays if math.prod(found.array.shape[2:]) == 1]
        stacks = [f for f in arrays if f not in columns and image_axes(f.array.shape)]
        if not stacks:
            raise DataError(
                f'{self.root}: the HDF5 files hold no images. Expected a uint8 array of shape '
                '(N, height, width), with 1 or 3 channels after N or at the end.'
            )
        for images in self._pick('image', stacks, self.root):
            if images.array.dtype != np.uint8:
                raise DataError(
                    f'{self.whole(images.name)} is {images.array.dtype}. Store the images as '
                    'uint8, from 0 to 255.'
                )
            self._arrays[self.whole(images.name)] = images.array
            is_withheld = images.split == 'test' and all(c.split != 'test' for c in columns)
            labels = None if is_withheld else self._column('label', images, columns)
            rows = [f'{images.name}/{row}' for row in range(len(images.array))]
            cameras = None if is_withheld else self._column('camera', images, columns)
            yield Part(images.name, rows, labels, cameras)

    def attach_bytes(self, batch: Batch) -> None:
        wanted: dict[str, dict[int, int]] = collections.defaultdict(dict)
        for at, path in enumerate(batch['img_path']):
            name, _, row = path.rpartition('/')
            wanted[name][at] = int(row)
        images: dict[int, bytes] = {}
        for name, rows in wanted.items():
            images |= dict(zip(rows, as_files(self._arrays[name].take(np.array([*rows.values()])))))
        batch['img_bytes'] = [images[at] for at in range(len(images))]

    def expect_rows(self, table: Table, rows: np.ndarray, window: int | None = None) -> None:
        """HDF5 reads one range at a time, so a remote file is fetched whole if there is room."""
        if not self.storage.is_remote:
            return
        for path in table.gather(rows)['img_path']:
            file = self._arrays[path.rpartition('/')[0]].path
            if file not in self._announced:
                self._announced.add(file)
                if sum(blob_of(name).size for name in self._announced) <= byte_cache().limit * 0.9:
                    blob = blob_of(file)
                    blob.expect(0, blob.size, densely=True)
                else:
                    warn(
                        f'{file} does not fit the cache, so its images are fetched one by one. '
                        'Raise MMDATA_CACHE_LIMIT, or copy the file to this machine.'
                    )

    def rows_ahead(self) -> None:
        return None

    def shards_of(self, table: Table) -> None:
        return None
