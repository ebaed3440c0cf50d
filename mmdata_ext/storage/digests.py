"""Digests of what files hold, computed once and kept in the cache folder."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator, Sequence

import numpy as np
from tqdm import tqdm

from ..core.columns import Categorical
from ..core.job import prepare_once
from ..core.threads import map_in_threads
from ..errors import MMDataError
from ..keys import fold
from . import caches, files
from .columns import column_chunks, read_columns
from .image_columns import ImageColumn
from .paths import absolute
from .storage import Storage
from .stores import open_file, stat_of

NO_CONTENT = 0
"""The digest of a file that is missing or empty. It is no copy of any other."""

_FILES_AT_ONCE = 64
_BLOCK_BYTES = 2**20
_MOST_STALE = 4  # times the files that are asked for
_VERSION = 1


def content_digest(data: bytes | memoryview) -> int:
    """The first 64 bits of the SHA-1. Models store these, so they must never change."""
    return int.from_bytes(hashlib.sha1(data).digest()[:8], 'little') if data else NO_CONTENT


def with_boxes(digests: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The digests of samples that are boxes in those files. A row of NaN is the whole file."""
    whole = np.isnan(boxes).any(1) | (digests == NO_CONTENT)
    cropped = digests
    for edge in np.rint(np.nan_to_num(boxes)).astype(np.int64).T:
        cropped = fold(cropped, edge)
    return np.where(whole, digests, cropped)


def file_digests(paths: Sequence[str], storage: Storage) -> np.ndarray:
    """A uint64 for each file. One that has not changed since it was last read is not read."""
    if not len(paths):
        return np.empty(0, np.uint64)
    return prepare_once(f'the digests of {len(paths)} files', lambda: _digests(paths, storage))


def _digests(paths: Sequence[str], storage: Storage) -> np.ndarray:
    digests = storage.recorded_digests(paths)
    for column, rows in storage.columns.rows_at(paths).items():
        digests[list(rows)] = _of_column(column)[list(rows.values())]
    if (rest := np.flatnonzero(digests == NO_CONTENT)).size:
        distinct = Categorical.of(paths[at] for at in rest.tolist())  # a frame has many boxes
        digests[rest] = _cached(distinct.texts, storage)[distinct.codes]
    return digests


def _of_column(column: ImageColumn) -> np.ndarray:
    def chunks() -> Iterator[memoryview]:
        rows = range(column.starts[-1])
        blocks = (column.take(rows[at : at + _FILES_AT_ONCE]) for at in rows[::_FILES_AT_ONCE])
        digests = (content_digest(data) for block in blocks for data in block)
        counted = tqdm(digests, 'Reading each image once', len(rows), unit=' images', delay=2)
        return column_chunks({'digests': np.fromiter(counted, np.uint64)})

    name = files.digest('digests', _VERSION, column.name, column.version)
    return read_columns(caches.cached_index(name, chunks))[0]['digests']


def _cached(paths: Sequence[str], storage: Storage) -> np.ndarray:
    paths = list(map(absolute, paths))
    stamps = np.fromiter(map(_stamp, paths), np.uint64, len(paths))
    shared = [a for a, b in zip(min(paths).split('/')[:-1], max(paths).split('/')) if a == b]
    store = files.cache_root() / 'digests' / f'{files.digest(_VERSION, shared)}.npy'
    known = np.zeros((2, 1), np.uint64)
    with contextlib.suppress(OSError, ValueError, EOFError):
        known = np.load(store).reshape(2, -1)
        caches.mark_used(store)
    at = np.searchsorted(known[0], stamps).clip(max=known.shape[1] - 1)
    digests = np.where(known[0, at] == stamps, known[1, at], np.uint64(NO_CONTENT))
    if (new := np.flatnonzero((known[0, at] != stamps) & (stamps != 0))).size:
        digests[new] = _read_all([paths[row] for row in new], storage)
        kept = known[:, : 1 if known.shape[1] > _MOST_STALE * len(paths) + 10**6 else None]
        known = np.concatenate([np.stack([stamps, digests]), kept], 1)
        # The cache only saves time, so one that cannot be written stops nothing.
        with contextlib.suppress(OSError, MMDataError), files.atomic_path(store) as temporary:
            with temporary.open('wb') as file:
                np.save(file, known[:, np.unique(known[0], return_index=True)[1]])
            caches.trim(store.parent)
    return digests


def _stamp(path: str) -> int:
    """Changes when the file does. 0 stands for none."""
    try:
        entry = stat_of(path)
    except MMDataError:
        return 0
    if entry is None or entry.is_folder:
        return 0
    return content_digest(os.fsencode(f'{path}\0{entry.size}\0{entry.version}'))


def _read_all(paths: list[str], storage: Storage) -> list[int]:
    def read(some: list[str]) -> list[int]:
        fetched = zip(some, storage.fetch(some))
        return [_read(path) if data is None else content_digest(data) for path, data in fetched]

    blocks = (paths[at : at + _FILES_AT_ONCE] for at in range(0, len(paths), _FILES_AT_ONCE))
    digests = (digest for block in map_in_threads(read, blocks) for digest in block)
    return list(tqdm(digests, 'Reading each file once', len(paths), unit=' files', delay=2))


def _read(path: str) -> int:
    state, size = hashlib.sha1(), 0
    try:
        with open_file(path) as file:
            while block := file.read(_BLOCK_BYTES):
                state.update(block)
                size += len(block)
    except (OSError, MMDataError):  # loading it says what is wrong
        return NO_CONTENT
    return int.from_bytes(state.digest()[:8], 'little') if size else NO_CONTENT
