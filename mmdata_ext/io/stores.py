"""List, stat and read paths wherever they lie: on this machine, or behind an fsspec URL."""

from __future__ import annotations

import collections
import errno
import functools
import io
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

import fsspec

from ..core.protocols import Entry, Store
from ..errors import DataError, MissingFileError
from .files import StrPath
from .paths import canonical, join

MOST_LEVELS = 100
_MOST_ROUTES = 10_000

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


def _leads_up(link: str) -> bool:
    """Whether a link leads to a folder that it lies in, by its own path or by the real one."""
    target = os.path.join(os.path.realpath(link), '')
    below, folder = None, os.path.dirname(os.path.abspath(link))
    while folder != below:
        if os.path.join(os.path.realpath(folder), '').startswith(target):
            return True
        below, folder = folder, os.path.dirname(folder)
    return False


class LocalStore:
    def list(self, folder: str) -> Iterator[tuple[str, bool]]:
        with os.scandir(folder) as entries:
            for entry in entries:
                try:
                    holds_more = entry.is_dir()
                except OSError as error:
                    problem = f'the link {entry.path} cannot be followed ({error.strerror})'
                    raise OSError(error.errno, f'{problem}. Remove it') from error
                if not (holds_more and entry.is_symlink() and _leads_up(entry.path)):
                    yield entry.name, holds_more

    def stat(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_folder = stat.S_ISDIR(status.st_mode)
        if not is_folder and not stat.S_ISREG(status.st_mode):  # opening a pipe would never end
            raise OSError(errno.EINVAL, 'it is not a file', path)
        return Entry(is_folder, status.st_size, f'{status.st_mtime_ns},{status.st_ctime_ns}')

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        with open(path, 'rb') as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)


class FsspecStore:
    def __init__(self, protocol: str) -> None:
        self._files = fsspec.filesystem(protocol)

    def list(self, folder: str) -> Iterator[tuple[str, bool]]:
        for info in self._files.ls(folder, detail=True):
            yield info['name'].rstrip('/').rpartition('/')[2], info['type'] == 'directory'

    def stat(self, path: str) -> Entry | None:
        try:
            info = self._files.info(path)
        except FileNotFoundError:
            return None
        return Entry(info['type'] == 'directory', info['size'] or 0, self._files.ukey(path))

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        return self._files.cat_file(path, start, stop)


@functools.cache
def _store(protocol: str) -> Store:
    return FsspecStore(protocol) if protocol else LocalStore()


def store_of(path: str) -> Store:
    protocol, is_url, _ = path.partition('://')
    return _store(protocol if is_url else '')


def stat_of(path: StrPath) -> Entry | None:
    path = os.fspath(path)
    try:
        return store_of(path).stat(path)
    except (OSError, ValueError) as error:
        raise DataError(f'Cannot open {path}: {error}. Replace or remove it.') from error


def is_folder(path: StrPath) -> bool:
    return (entry := stat_of(path)) is not None and entry.is_folder


def is_file(path: StrPath) -> bool:
    return (entry := stat_of(path)) is not None and not entry.is_folder


def read_bytes(path: StrPath, what: str, limit: int, hint: str) -> bytes:
    """A whole file of at most ``limit`` bytes. Errors call it ``what``, and end with ``hint``."""
    path = os.fspath(path)
    entry = stat_of(path)
    if entry is None:
        raise MissingFileError(f'The {what} {path} does not exist. {hint}')
    if entry.is_folder:
        raise DataError(f'The {what} {path} is not a file. {hint}')
    if entry.size > limit:
        raise DataError(f'The {what} {path} is larger than the limit of {limit / 2**30:g} GiB.')
    try:
        return store_of(path).read(path, 0, entry.size)
    except OSError as error:
        raise DataError(f'Cannot open the {what} {path}: {error}.') from error


def require_folder(folder: StrPath, hint: str = 'Check data_root (--data-root).') -> None:
    entry = stat_of(folder)
    if entry is None or not entry.is_folder:
        problem = 'is not a folder' if entry else 'does not exist'
        raise MissingFileError(f'"{folder}" {problem}. {hint}')


def list_folder(folder: StrPath) -> tuple[list[str], list[str]]:
    """Sorted names of the subfolders and files, without what systems and unzipping leave."""
    folder = os.fspath(folder)
    folders: list[str] = []
    files: list[str] = []
    try:
        for name, holds_more in store_of(folder).list(folder):
            lower = name.lower()
            hidden = lower.startswith('.') or lower.endswith('zone.identifier')
            if not hidden and lower not in _CLUTTER:
                (folders if holds_more else files).append(name)
    except OSError as error:
        raise DataError(f'Cannot list {folder}: {error.strerror or error}.') from error
    return sorted(folders), sorted(files)


def walk_files(folder: StrPath) -> Iterator[str]:
    """Relative paths of all files below ``folder``, at most ``MOST_LEVELS`` folders deep.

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
        yield from (below + name for name in files)
        pending.extend(f'{below}{name}/' for name in reversed(folders))


def is_local(path: StrPath) -> bool:
    """Whether ``open`` can read it: it is on this machine, and in no archive or shard."""
    return isinstance(store_of(os.fspath(path)), LocalStore)


def open_file(path: StrPath) -> BinaryIO:
    """A file to read and seek in. Failures are OSErrors."""
    path = os.fspath(path)
    return open(path, 'rb') if is_local(path) else io.BytesIO(store_of(path).read(path))
