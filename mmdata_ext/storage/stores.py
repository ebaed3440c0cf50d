"""List, stat and read paths wherever they lie.

A path may be a URL, and may go on into an archive or a folder of shards, as in
``s3://bucket/dogs.zip/train/1.jpg``. An archive counts as a folder.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from ..core.protocols import Entry
from ..errors import DataError, MissingFileError, MMDataError
from .archive_index import compressed_archive, open_archive
from .blobs import Blob, BlobStore, LocalStore, as_file, read_plain_file
from .connections import Access, AccessDenied
from .files import StrPath
from .paths import absolute, canonical, is_url, join, parent
from .remote import RemoteStore, remote_store
from .row_files import HDF5_SUFFIXES, PARQUET_SUFFIXES, HDF5File, ParquetFile
from .secrets import split_url
from .shards import MANIFEST, Shards

MOST_LEVELS = 100
MAX_IMAGE_BYTES = 2**30
_MOST_ROUTES = 10_000

ARCHIVES = ('.zip', '.tar')
_COMPRESSED = ('.tar.gz', '.tgz', '.tar.bz2', '.tar.xz', '.tar.zst', '.7z', '.rar')
_OPENERS: dict[str, Callable[[Blob], BlobStore]] = {
    **dict.fromkeys(ARCHIVES, open_archive),
    **dict.fromkeys(PARQUET_SUFFIXES, ParquetFile),
    **dict.fromkeys(HDF5_SUFFIXES, HDF5File),
}
_LOCAL = LocalStore()

_CLUTTER = {
    '$recycle.bin',
    '@eadir',
    '__macosx',
    '__pycache__',
    'desktop.ini',
    'ehthumbs.db',
    'icon\r',
    'lost+found',
    'system volume information',
    'thumbs.db',
}


class Pin:
    """While it exists, paths at and below the remote ``roots`` are looked for in ``store``."""

    def __init__(self, roots: Iterable[str], store: BlobStore) -> None:
        self.roots, self.store = frozenset(roots), store
        _pins[:] = [weakref.ref(self), *(pin for pin in _pins if pin())]


_pins: list[weakref.ref[Pin]] = []


@functools.lru_cache(maxsize=1024)
def _open(store: BlobStore, root: str, entry: Entry) -> BlobStore:
    """The store inside ``root``. ``entry`` is that of the file or manifest, which may change."""
    if entry.is_folder:
        return Shards(store, root)
    return _OPENERS[os.path.splitext(root)[1].lower()](store.blob(root))


def forget_opened() -> None:
    _open.cache_clear()


def find_holder(store: BlobStore, path: str, top: str = '') -> tuple[str, Entry] | None:
    """The archive or folder of shards below ``top`` that is, or holds, an absolute path."""
    suffixes: tuple[str, ...] = ARCHIVES  # a Parquet or HDF5 file is itself just a file
    while path != top:
        # Without the right to list, a bucket refuses to say that something is missing.
        with contextlib.suppress(AccessDenied):
            entry = store.stat(path)
            if entry and not entry.is_folder:
                return (path, entry) if path.lower().endswith(suffixes) else None
            if entry:
                manifest = store.stat(join(path, MANIFEST))
                return manifest and (path, manifest._replace(is_folder=True))
        if store.is_remote and not top:  # a web server need not show its folders
            with contextlib.suppress(AccessDenied):
                manifest = store.stat(join(path, MANIFEST))
                if manifest and not manifest.is_folder:
                    return path, manifest._replace(is_folder=True)
        if (above := parent(path)) == path:
            break
        path, suffixes = above, tuple(_OPENERS)
    return None


def descend(store: BlobStore, path: str, top: str = '') -> tuple[BlobStore, str]:
    """The innermost store on the way to an absolute path, and the path of that store."""
    while holder := find_holder(store, path, top):
        store, top = _open(store, *holder), holder[0]
        if manifest := store.stat(join(top, MANIFEST)):  # shards at the top of an archive
            store = _open(store, top, manifest._replace(is_folder=True))
    return store, top


def _outermost(path: str) -> tuple[BlobStore, str]:
    if not is_url(path):
        return _LOCAL, ''
    names = path.split('/')
    folders = {'/'.join(names[:count]) for count in range(3, len(names) + 1)}
    for reference in _pins:
        if (pin := reference()) and (roots := pin.roots & folders):
            return pin.store, '' if isinstance(pin.store, RemoteStore) else min(roots)
    return remote_store(path), ''


def _find(path: str, enter: bool = True) -> tuple[BlobStore, Entry | None]:
    """The store of a path, and what it knows. Without ``enter``, an archive is just a file."""
    store, top = _outermost(path)
    entry = None
    with contextlib.suppress(AccessDenied):
        entry = store.stat(path)
    if entry is None:
        store, top = descend(store, parent(path), top)
        entry = store.stat(path)
    if enter and (entry is None or entry.is_folder or path.lower().endswith(ARCHIVES)):
        store, _ = descend(store, absolute(path), top)
    return store, entry


@contextlib.contextmanager
def _opening(path: str, what: str = '') -> Iterator[None]:
    try:
        yield
    except MMDataError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, 'strerror', None) or error
        raise DataError(f'Cannot open {what}{path}: {cause}. Replace or remove it.') from error


def take_credentials(path: StrPath) -> str:
    """A URL without its login or signature, which from now on go with the requests to its host."""
    path = os.fspath(path)
    if not is_url(path):
        return path
    url, login, query = split_url(path)
    if login or query:
        known = remote_store(url).connection.access
        queries = {**known.queries, **({absolute(url): query} if query else {})}
        remote_store(url, Access(known.options, login or known.login, queries))
    return url


def store_of(path: str) -> BlobStore:
    return _find(path)[0]


def blob_of(path: StrPath) -> Blob:
    """A file, which may be an archive, as it is now. Failures are OSErrors."""
    path = os.fspath(path)
    return _find(path, enter=False)[0].blob(path)


def open_file(path: StrPath) -> BinaryIO:
    """A file to read and seek in. Failures are OSErrors."""
    path = os.fspath(path)
    store, _ = _find(path, enter=False)
    return open(path, 'rb') if store is _LOCAL else as_file(store.blob(path))


def is_local(path: StrPath) -> bool:
    """Whether ``open`` can read it: it is on this machine, and in no archive or shard."""
    path = os.fspath(path)
    try:
        return not is_url(path) and store_of(path) is _LOCAL
    except MMDataError:
        return False  # a damaged archive
    except (OSError, ValueError):
        return True


def stat_of(path: StrPath) -> Entry | None:
    path = os.fspath(path)
    with _opening(path):
        entry = _find(path, enter=False)[1]
    if entry and path.lower().endswith(ARCHIVES):
        return entry._replace(is_folder=True)
    return entry


def stamp_of(paths: Iterable[StrPath]) -> str:
    """A name that changes when one of the files is edited, replaced, created or removed."""
    state = hashlib.blake2b(digest_size=10)
    for path in paths:
        try:
            entry = stat_of(path)
        except DataError:
            entry = None
        state.update(f'{entry.size},{entry.version};'.encode() if entry else b';')
    return state.hexdigest()


def is_folder(path: StrPath) -> bool:
    return (entry := stat_of(path)) is not None and entry.is_folder


def is_file(path: StrPath) -> bool:
    return (entry := stat_of(path)) is not None and not entry.is_folder


def read_bytes(path: StrPath, what: str, limit: int, hint: str) -> bytes:
    """A whole file of at most ``limit`` bytes. Errors call it ``what``, and end with ``hint``."""
    path = os.fspath(path)
    if not is_url(path) and (data := read_plain_file(path, limit)) is not None:
        return data
    try:
        store, entry = _find(path, enter=False)
        if entry and not entry.is_folder and entry.size <= limit:
            return store.read(path, 0, entry.size)
    except MMDataError:
        raise
    except FileNotFoundError:
        entry = None
    except (OSError, ValueError):
        with _opening(path, f'the {what} '):
            raise
    if entry is None:
        raise MissingFileError(f'The {what} {path} does not exist. {hint}')
    if entry.is_folder:
        raise DataError(f'The {what} {path} is not a file. {hint}')
    raise DataError(f'The {what} {path} is larger than the limit of {limit / 2**30:g} GiB.')


def require_folder(folder: StrPath, hint: str = 'Check data_root (--data-root).') -> None:
    entry = stat_of(folder)
    if entry and not entry.is_folder and os.fspath(folder).lower().endswith(_COMPRESSED):
        raise DataError(compressed_archive(os.fspath(folder)))
    if entry is None or not entry.is_folder:
        problem = 'is not a folder' if entry else 'does not exist'
        raise MissingFileError(f'"{folder}" {problem}. {hint}')


def is_clutter(name: str) -> bool:
    lower = name.lower()
    return lower.startswith('.') or lower.endswith('zone.identifier') or lower in _CLUTTER


def list_folder(folder: StrPath) -> tuple[list[str], list[str]]:
    """Sorted names of the subfolders and files, without what systems and unzipping leave."""
    folder = os.fspath(folder)
    folders: list[str] = []
    files: list[str] = []
    try:
        for name, holds_more in store_of(folder).list(folder):
            if not is_clutter(name):
                (folders if holds_more else files).append(name)
    except MMDataError:
        raise
    except OSError as error:
        raise DataError(f'Cannot list {folder}: {error.strerror or error}.') from error
    return sorted(folders), sorted(files)


def walk_files(folder: StrPath) -> Iterator[str]:
    """Relative paths of all files below ``folder``."""
    return (below + name for below, _, files in walk_folders(folder) for name in files)


def walk_folders(folder: StrPath) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each folder's path from ``folder`` (``''`` or ``'a/b/'``), its subfolders and its files.

    Links are followed, except those that lead to a folder that they lie in.
    """
    root = os.fspath(folder)
    routes: collections.Counter[str] = collections.Counter()
    pending = ['']
    while pending:
        below = pending.pop()
        here = join(root, below[:-1]) if below else root
        if below.count('/') > MOST_LEVELS:
            raise DataError(
                f'The folders in {join(root, below.partition("/")[0])} are nested deeper than the '
                f'limit of {MOST_LEVELS} levels. Move the files up, or remove that folder.'
            )
        if os.path.islink(here):
            routes[target := canonical(here)] += 1
            if routes[target] > _MOST_ROUTES:
                raise DataError(
                    f'Links in {root} lead to {target} in more than {_MOST_ROUTES:,} ways. '
                    'Remove those that repeat a folder.'
                )
        folders, files = list_folder(here)
        yield below, folders, files
        pending.extend(f'{below}{name}/' for name in reversed(folders))
