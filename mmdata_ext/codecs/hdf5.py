"""Read HDF5 arrays from any process and any store, through a memory map where the layout allows."""

from __future__ import annotations

import atexit
import contextlib
import functools
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import h5py
import numpy as np

from ..errors import DataError, MissingFileError, MMDataError, suggest
from ..storage.files import StrPath, digest
from ..storage.paths import absolute
from ..storage.stores import is_file, is_local, open_file, stat_of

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
    if not is_local(path):
        return _StoredFile(os.fspath(path))
    # The default comes first: HDF5 refuses two ways of locking one file in one process.
    try:
        return h5py.File(path, 'r')
    except OSError:
        # Locks fail on some network mounts, and finished files are never written to.
        return h5py.File(path, 'r', locking=False)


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
            _require_local(file, key)
            if file.get(name) is None:
                raise _missing_part(file.filename, name, link.filename, link.path)
    return file.get(key)


def _require_local(file: h5py.File, key: str) -> None:
    if isinstance(file, _StoredFile):
        raise DataError(
            f'{file.filename}: "{key}" is stored in other files, which HDF5 finds only on a local '
            'disk. Copy or unpack them all into a folder.'
        )


def _missing_part(path: str, key: str, other: str, other_key: str) -> MissingFileError:
    return MissingFileError(
        f'{path}: "{key}" is stored as "{other_key}" of {other}, which cannot be found. '
        'Put that file beside this one.'
    )


def _files_behind(dataset: h5py.Dataset) -> list[str]:
    """Every file that holds some of its values. HDF5 would read a missing one as zeros."""
    path = dataset.file.filename
    files = [path]
    parts = dataset.virtual_sources() if dataset.is_virtual else ()
    prefix = os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix())
    for name, key in dict.fromkeys((part.file_name, part.dset_name) for part in parts):
        if '%' in name + key:  # a series with no end, which is as long as the files that exist
            continue
        relative = os.path.basename(name) if os.path.isabs(name) else name
        places = [os.path.join(folder, relative) for folder in (prefix, os.path.dirname(path), '')]
        places = [path] if name == '.' else [name] * os.path.isabs(name) + places[not prefix :]
        if (found := next(filter(os.path.isfile, places), None)) is None:
            raise _missing_part(path, dataset.name, name, key)
        with open_hdf5(found) as file:
            if not isinstance(part := entry_of(file, key), h5py.Dataset):
                raise _missing_part(path, dataset.name, name, key)
            files += _files_behind(part)
    return files


def _offset(dataset: h5py.Dataset) -> int | None:
    """Where its values start in its file, if they lie there just as numpy would hold them."""
    plain = not (dataset.is_virtual or dataset.external or dataset.dtype.hasobject)
    if not (plain and dataset.size and dataset.id.get_storage_size()):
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
        if dataset.is_virtual or dataset.external:
            _require_local(file, key)
        local, path = not isinstance(file, _StoredFile), absolute(file.filename)
        files = [absolute(name) for name in _files_behind(dataset)] if local else [path]
        offset = _offset(dataset) if local else None
        version = digest([stat_of(name) for name in dict.fromkeys([path, *files])])
        return cls(path, key, dataset.shape, dataset.dtype, files[0], offset, version)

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


# HDF5 crashes if it has to close a virtual array by itself, as the process ends.
atexit.register(_attach.cache_clear)


class _Sketch(io.RawIOBase):
    """A file that keeps only the pieces that are written to it, in memory."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int, bytes]] = []
        self.place = self.size = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self.place = offset + (0, self.place, self.size)[whence]
        return self.place

    def write(self, data: Any) -> int:
        self.pieces.append((self.place, piece := bytes(data)))
        self.size = max(self.size, self.seek(len(piece), 1))
        return len(piece)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.place if size is None else size
        return self.size


def create_hdf5(
    file: BinaryIO,
    arrays: Mapping[str, tuple[tuple[int, ...], Any]],
    attributes: Mapping[str, Mapping[str, Any]],
) -> dict[str, int]:
    """Write all of an HDF5 file but its arrays' values, and return where each array starts.

    HDF5 itself never touches the disk, because it can crash when a write fails.

    Args:
        arrays: The shape and type of each.
        attributes: Those of each array, and under ``'/'`` the file's.
    """
    sketch = _Sketch()
    with h5py.File(sketch, 'w') as layout:
        offsets = {}
        for key, (shape, dtype) in arrays.items():
            room = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            room.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            offsets[key] = layout.create_dataset(key, shape, dtype, dcpl=room).id.get_offset() or 0
        for key, values in attributes.items():
            layout[key].attrs.update(values)
    for place, piece in sketch.pieces:
        file.seek(place)
        file.write(piece)
    file.truncate(sketch.size)
    return offsets
