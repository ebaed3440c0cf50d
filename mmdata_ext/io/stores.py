"""List, stat and read paths wherever they lie: on this machine, or behind an fsspec URL."""

from __future__ import annotations

import errno
import functools
import os
import stat
from collections.abc import Iterator

import fsspec

from ..core.protocols import Entry, Store
from ..errors import DataError, MissingFileError
from .files import StrPath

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


class LocalStore:
    def list(self, folder: str) -> Iterator[tuple[str, bool]]:
        with os.scandir(folder) as entries:
            yield from ((entry.name, entry.is_dir()) for entry in entries)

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


def walk_files(folder: StrPath, _above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Relative paths of all files below ``folder``. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    folders, files = list_folder(folder)
    yield from files
    for name in folders:
        for path in walk_files(os.path.join(folder, name), _above | {real}):
            yield f'{name}/{path}'
