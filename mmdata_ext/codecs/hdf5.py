"""Read HDF5 arrays from any process and any store, through a memory map where the layout allows."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from ..errors import DataError, MissingFileError, MMDataError, suggest
from ..storage.files import StrPath
from ..storage.paths import absolute
from ..storage.stores import is_file, is_local, open_file, stamp_of

_OPEN_FILES = 256


@contextlib.contextmanager
def open_hdf5(path: StrPath) -> Iterator[h5py.File]:
    if not is_file(path):
        raise MissingFileError(f'{path} does not exist.')
    try:
        with _open(path) as file:
            yield file
    except MMDataError:
        raise
    except (OSError, RuntimeError) as error:
        raise _unreadable(path, error) from error


def read_attributes(path: StrPath) -> dict[str, Any]:
    """The file's attributes, or none if it is missing or damaged."""
    try:
        with open_hdf5(path) as file:
            return dict(file.attrs)
    except (DataError, MissingFileError):
        return {}


class _StoredFile(h5py.File):
    """A file in an archive or a bucket, which HDF5 reads through Python."""

    def __init__(self, path: str) -> None:
        super().__init__(open_file(path), 'r')
        self._path = path

    @property
    def filename(self) -> str:
        return self._path


def _open(path: StrPath) -> h5py.File:
    return h5py.File(path, 'r') if is_local(path) else _StoredFile(os.fspath(path))


def _unreadable(path: StrPath, error: Exception) -> DataError:
    return DataError(f'Cannot read {path} as HDF5 ({error}). Replace or remove the file.')


def entry_of(file: h5py.File, key: str) -> Any:
    """The array or group of that name, or None. A link that leads nowhere is an error."""
    names = key.strip('/').split('/')
    for depth in range(1, len(names) + 1):
        link = file.get(name := '/'.join(names[:depth]), getlink=True)
        if isinstance(link, h5py.SoftLink) and isinstance(file, _StoredFile):
            link = file.get(link.path, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            if isinstance(file, _StoredFile):
                raise DataError(
                    f'{file.filename}: "{key}" is stored in another file, which HDF5 finds only on '
                    'a local disk. Copy or unpack both into a folder.'
                )
            if file.get(name) is None:
                raise MissingFileError(
                    f'{file.filename}: "{name}" is stored as "{link.path}" of {link.filename}, '
                    'which cannot be found. Put that file beside this one.'
                )
    return file.get(key)


def _offset(dataset: h5py.Dataset) -> int | None:
    """Where its values start in its file, if they lie there just as numpy would hold them."""
    if dataset.dtype.hasobject or not (dataset.size and dataset.id.get_storage_size()):
        return None
    same_type = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
    return dataset.id.get_offset() if same_type else None


@dataclass(frozen=True)
class HDF5Array:
    """Names one array and holds no open file, so it survives fork, spawn and pickling.

    ``offset`` is a place in the file ``holder``, which behind a link is not ``path``.
    """

    path: str
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    holder: str
    offset: int | None
    file_stamp: str

    @classmethod
    def of(cls, file: h5py.File, key: str) -> HDF5Array:
        dataset = entry_of(file, key)
        if not isinstance(dataset, h5py.Dataset):
            raise DataError(f'{file.filename} has no array "{key}". {suggest(key, file)}')
        if dataset.is_virtual or dataset.external:  # HDF5 would read a missing part as zeros
            raise DataError(
                f'{file.filename}: "{key}" is a virtual array, or its values lie in other files. '
                f'Copy it into a plain array, as with h5py: new["{key}"] = old["{key}"][:].'
            )
        local, path = not isinstance(file, _StoredFile), absolute(file.filename)
        holder = absolute(dataset.file.filename) if local else path
        offset = _offset(dataset) if local else None
        stamp = stamp_of([path, holder])
        return cls(path, key, dataset.shape, dataset.dtype, holder, offset, stamp)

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
    return np.asarray(np.memmap(array.holder, array.dtype, 'r', array.offset, array.shape))
