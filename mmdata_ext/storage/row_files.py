"""The images inside Parquet and HDF5 files, as paths: ``<file>/<column or array>/<row>``.

So whatever shows or embeds an image by its path works on these too.
"""

from __future__ import annotations

import bisect
import contextlib
import errno
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import h5py
import numpy as np

from ..core.protocols import Entry
from ..errors import DataError, MMDataError, import_extra
from .blobs import Blob, BlobStore, LocalBlob, as_file, no_such_file
from .byte_cache import byte_cache
from .files import digest
from .paths import absolute

PARQUET_SUFFIXES = ('.parquet',)
HDF5_SUFFIXES = ('.h5', '.hdf5', '.hdf')


class _Row(Blob):
    """A blob that is in memory."""

    is_remote = False

    def __init__(self, path: str, data: bytes, version: str) -> None:
        self.path, self.size, self.version, self._data = path, len(data), version, data

    def read(self, start: int, stop: int, densely: bool = False) -> bytes:
        return self._data[start:stop]


class _RowFile(BlobStore):
    def __init__(self, file: Blob) -> None:
        self.file, self.is_remote = file, file.is_remote

    def encoded(self, column: str, row: int) -> bytes:
        """Raises a ``LookupError`` if there is no such column or row."""
        raise NotImplementedError

    def list(self, folder: str) -> Iterator[tuple[str, bool]]:
        raise NotADirectoryError(errno.ENOTDIR, 'it is not a folder', folder)

    def stat(self, path: str) -> Entry | None:
        try:
            row = self.blob(path)
        except FileNotFoundError:
            return None
        return Entry(False, row.size, row.version)

    def blob(self, path: str) -> Blob:
        name = absolute(path)[len(self.file.path) + 1 :].replace(os.sep, '/')
        column, _, row = name.rpartition('/')
        if column and row.isdecimal():
            with contextlib.suppress(LookupError):
                return _Row(path, self.encoded(column, int(row)), self.file.version)
        raise no_such_file(path)


class ParquetFile(_RowFile):
    """Parquet compresses a row group as a whole, so each is unpacked once, into the cache."""

    def __init__(self, file: Blob) -> None:
        super().__init__(file)
        self._parquet = import_extra('pyarrow.parquet', 'parquet')
        self._metadata = None
        with self._reading() as reader:
            self._metadata, self.schema = reader.metadata, reader.schema_arrow
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self.starts = [0, *itertools.accumulate(group.num_rows for group in groups)]
        """The first row of each row group, and then the number of rows."""
        self._key = digest(file.path, file.size, file.version)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Any]:
        try:
            with as_file(self.file) as file:
                yield self._parquet.ParquetFile(file, metadata=self._metadata, pre_buffer=False)
        except MMDataError:
            raise
        except (OSError, ValueError) as error:
            raise DataError(
                f'{self.file.path} is not a whole Parquet file ({error}). Download it again.'
            ) from error

    def column(self, name: str) -> Any:
        with self._reading() as reader:
            return reader.read([name], use_threads=False).column(0)

    def records(self) -> list[dict[str, Any]]:
        with self._reading() as reader:
            return reader.read(use_threads=False).to_pylist()

    def linked_files(self, column: str) -> dict[int, str]:
        """By row, the paths in a column of images whose cells have no bytes."""
        linked = {}
        for group, start in enumerate(self.starts[:-1]):
            pieces = {own.path_in_schema: own.statistics for own in self.chunks(column, group)}
            counted = pieces.get(f'{column}.bytes')
            if f'{column}.path' in pieces and (counted is None or counted.null_count):
                with self._reading() as reader:
                    cells = reader.read_row_group(group, [column], use_threads=False).column(0)
                for row, cell in enumerate(cells.to_pylist(), start):
                    if cell and cell['path'] and not cell.get('bytes'):
                        linked[row] = cell['path']
        return linked

    def _group_of(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1

    def _entry(self, column: str, group: int) -> str:
        return f'{self._key}-{digest(column)}-{group}'

    def _unpack(self, column: str, group: int) -> bytes:
        """Where each image ends, as 8 bytes each after a first start, and then the images."""
        with self._reading() as reader:
            values = reader.read_row_group(group, [column], use_threads=False).column(0).to_pylist()
        images = [(value['bytes'] if isinstance(value, dict) else value) or b'' for value in values]
        ends = np.cumsum([8 * (len(images) + 1), *map(len, images)], dtype='<i8')
        return b''.join([ends.tobytes(), *images])

    def chunks(self, column: str, group: int) -> Iterator[Any]:
        """What the footer says of the pieces that a column has in a row group."""
        metadata = self._metadata.row_group(group)  # type: ignore[union-attr]
        chunks = map(metadata.column, range(metadata.num_columns))
        return (c for c in chunks if c.path_in_schema.partition('.')[0] == column)

    def expect(self, column: str, rows: Sequence[int]) -> None:
        """Start to fetch the row groups of these images."""
        for group in dict.fromkeys(map(self._group_of, rows)) if self.is_remote else ():
            if not byte_cache().has(self._entry(column, group)):
                for own in self.chunks(column, group):
                    start = min(filter(None, (own.dictionary_page_offset, own.data_page_offset)))
                    self.file.expect(start, start + own.total_compressed_size)

    def images(self, column: str, rows: Sequence[int]) -> Sequence[bytes]:
        """The bytes in ``rows``. A row without an image has none."""
        self.expect(column, rows)
        cache, images = byte_cache(), {}
        entry = functools.cache(functools.partial(self._entry, column))

        @functools.lru_cache(maxsize=1)  # a group may be larger than the cache
        def whole(group: int) -> bytes:
            return cache.get(entry(group), lambda: self._unpack(column, group))

        def cut(group: int, start: int, stop: int) -> bytes:
            return cache.peek(entry(group), start, stop) or whole(group)[start:stop]

        for row in sorted(rows):
            at = 8 * (row - self.starts[group := self._group_of(row)])
            images[row] = cut(group, *np.frombuffer(cut(group, at, at + 16), '<i8').tolist())
        return [images[row] for row in rows]

    def encoded(self, column: str, row: int) -> bytes:
        if column not in self.schema.names or row >= self.starts[-1]:
            raise LookupError
        return self.images(column, [row])[0]


def image_axes(shape: Sequence[int]) -> tuple[int, ...] | None:
    """The order that makes an array of images (N, H, W) or (N, H, W, C). None if it is not one."""
    if len(shape) == 3 or (len(shape) == 4 and shape[3] in (1, 3)):
        return tuple(range(len(shape)))
    return (0, 2, 3, 1) if len(shape) == 4 and shape[1] in (1, 3) else None


def as_files(images: np.ndarray) -> list[bytes]:
    """Grey or RGB images as BMP files, so that they load as any other image does."""
    images = images.transpose(image_axes(images.shape))
    in_bgr = images[..., ::-1] if images.ndim == 4 else images
    return [cv2.imencode('.bmp', np.ascontiguousarray(image))[1].tobytes() for image in in_bgr]


class HDF5File(_RowFile):
    def __init__(self, file: Blob) -> None:
        super().__init__(file)
        self._opened: dict[int, h5py.File] = {}

    def encoded(self, column: str, row: int) -> bytes:
        if (process := os.getpid()) not in self._opened:
            source = self.file.path if isinstance(self.file, LocalBlob) else as_file(self.file)
            self._opened[process] = h5py.File(source, 'r')
        array = self._opened[process][column]
        if not isinstance(array, h5py.Dataset) or not image_axes(array.shape):
            raise LookupError
        return as_files(array[row][None])[0]
