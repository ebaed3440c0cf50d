"""Read HDF5 arrays from any process, through a memory map where the layout allows."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from ..errors import DataError, MissingFileError, suggest
from .files import StrPath, stamp

_OPEN_FILES = 256


@contextlib.contextmanager
def open_hdf5(path: StrPath) -> Iterator[h5py.File]:
    if not os.path.isfile(path):
        raise MissingFileError(f'{path} does not exist.')
    try:
        with _open(path) as file:
            yield file
    except (OSError, RuntimeError) as error:
        raise _unreadable(path, error) from error


def read_attributes(path: StrPath) -> dict[str, Any]:
    """The file's attributes, or none if it is missing or damaged."""
    try:
        with open_hdf5(path) as file:
            return dict(file.attrs)
    except (DataError, MissingFileError):
        return {}


def _open(path: StrPath) -> h5py.File:
    # The default comes first: HDF5 refuses two ways of locking one file in one process.
    try:
        return h5py.File(path, 'r')
    except OSError:
        # Locks fail on some network mounts, and finished files are never written to.
        return h5py.File(path, 'r', locking=False)


def _unreadable(path: StrPath, error: Exception) -> DataError:
    return DataError(f'Cannot read {path} as HDF5 ({error}). Replace or remove the file.')


@dataclass(frozen=True)
class HDF5Array:
    """Names one array and holds no open file, so it survives fork, spawn and pickling."""

    path: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int | None
    file_stamp: str

    @classmethod
    def of(cls, file: h5py.File, key: str) -> HDF5Array:
        dataset = file.get(key)
        if not isinstance(dataset, h5py.Dataset):
            raise DataError(f'{file.filename} has no array "{key}". {suggest(key, file)}')
        path = os.path.abspath(file.filename)
        mappable = dataset.size and dataset.id.get_storage_size() and not dataset.external
        offset = dataset.id.get_offset() if mappable else None
        return cls(path, key, dataset.shape, dataset.dtype, offset, stamp([path]))

    @classmethod
    def open(cls, path: StrPath, key: str) -> HDF5Array:
        with open_hdf5(path) as file:
            return cls.of(file, key)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        try:
            return _attach(self, os.getpid())[index]
        except OSError as error:
            raise _unreadable(self.path, error) from error

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A copy of the given rows. Each chunk of a chunked file is read once."""
        source = _attach(self, os.getpid())
        if isinstance(source, np.ndarray):
            return source.take(rows, axis=0)
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        chunks = rows // (source.chunks[0] if source.chunks else 1)
        for chunk in np.unique(chunks):
            slots = np.flatnonzero(chunks == chunk)
            wanted, where = np.unique(rows[slots], return_inverse=True)
            taken[slots] = self[wanted][where]
        return taken


@functools.lru_cache(maxsize=_OPEN_FILES)
def _attach(array: HDF5Array, process_id: int) -> np.ndarray | h5py.Dataset:
    if array.offset is None:
        return _open(array.path)[array.key]
    return np.asarray(np.memmap(array.path, array.dtype, 'r', array.offset, array.shape))
