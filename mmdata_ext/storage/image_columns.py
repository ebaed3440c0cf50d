"""Fetch the images of a batch from the columns of Parquet and HDF5 files, each in one go."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import DataError, warn
from .blobs import changed
from .byte_cache import byte_cache
from .caches import format_size
from .paths import absolute
from .row_files import ParquetFile
from .stores import blob_of


class ImageColumn:
    """The encoded images whose paths are ``<name>/<row>``.

    Args:
        starts: The first row of each group that is fetched as a whole, and the number of rows.
        sizes: The bytes that each group takes in the cache.
    """

    def __init__(self, name: str, version: str, starts: list[int], sizes: list[int]) -> None:
        self.name, self.version, self.starts, self.sizes = name, version, starts, sizes

    def take(self, rows: Sequence[int]) -> Sequence[bytes]:
        raise NotImplementedError

    def expect(self, rows: Sequence[int]) -> None:
        """Start to fetch the groups of these rows, if they are remote."""
        raise NotImplementedError


class ParquetColumn(ImageColumn):
    def __init__(self, file: ParquetFile, heading: str) -> None:
        groups = (file.chunks(heading, group) for group in range(len(file.starts) - 1))
        sizes = [sum(chunk.total_uncompressed_size for chunk in chunks) for chunks in groups]
        super().__init__(f'{file.file.path}/{heading}', file.file.version, file.starts, sizes)
        self._path, self._heading = file.file.path, heading
        self._file: ParquetFile | None = file

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_file': None}

    def _open(self) -> ParquetFile:
        if self._file is None:
            if (blob := blob_of(self._path)).version != self.version:
                raise DataError(f'{changed(self._path).strerror}.')
            self._file = ParquetFile(blob)
        return self._file

    def take(self, rows: Sequence[int]) -> Sequence[bytes]:
        return self._open().images(self._heading, rows)

    def expect(self, rows: Sequence[int]) -> None:
        self._open().expect(self._heading, rows)


class ImageColumns(dict[str, ImageColumn]):
    """The columns that a dataset reads, by name. A group of rows counts as a shard."""

    size = 0
    _has_advised = False

    def add(self, column: ImageColumn) -> None:
        self[column.name] = column
        self.size += sum(column.sizes)

    def rows_at(self, paths: Sequence[str]) -> dict[ImageColumn, dict[int, int]]:
        """The rows that ``paths`` name in each column, by their place in ``paths``."""
        named: dict[str, dict[int, int]] = collections.defaultdict(dict)
        for at, path in enumerate(paths if self else ()):
            name, _, row = path.rpartition('/')
            if row.isdecimal():
                named[name][at] = int(row)
        found = ((self.get(absolute(name)), rows) for name, rows in named.items())
        return {c: rows for c, rows in found if c and max(rows.values()) < c.starts[-1]}

    def expect(self, paths: Sequence[str], window: int | None) -> None:
        """Start to fetch these images, unless that would push others out of the cache."""
        if self.size <= (limit := byte_cache().limit) or window is not None:
            for column, rows in self.rows_at(paths).items():
                if max(column.sizes) <= limit:
                    column.expect(list(rows.values()))
        elif not self._has_advised:
            self._has_advised = True
            room = limit // (4 * max(size for own in self.values() for size in own.sizes))
            advice = f', or set train_dataloader.shuffle_window={room}' * (room > 0)
            warn(
                f'The set with {next(iter(self))} ({format_size(self.size)}) does not fit the '
                f'cache ({format_size(limit)}), so it is slow to read at random. Raise '
                f'MMDATA_CACHE_LIMIT{advice}.'
            )

    def rows_ahead(self) -> int:
        # A remote row group is in the cache twice: as it came, and unpacked.
        rows = sum(column.starts[-1] for column in self.values())
        return byte_cache().items_ahead(max(2 * self.size / max(rows, 1), 1))

    def shards_of(self, paths: Sequence[str]) -> np.ndarray:
        shards, first = np.zeros(len(paths), np.int32), 0
        for column, rows in self.rows_at(paths).items():
            groups = np.searchsorted(column.starts, list(rows.values()), 'right') - 1
            shards[list(rows)], first = first + groups, first + len(column.sizes)
        return shards
