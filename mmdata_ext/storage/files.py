"""Atomic writes, locks, and where the cache folder is."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import mmap
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock, Timeout

from ..errors import ConfigError, DataError, DownloadError, inform

StrPath = str | os.PathLike
Loaded = TypeVar('Loaded')


def cache_root() -> Path:
    """``$MMDATA_CACHE``, or else ours in the user's cache folder. It may not exist."""
    default = platformdirs.user_cache_dir('mmdata_ext', appauthor=False)
    return Path(os.environ.get('MMDATA_CACHE') or default).absolute()


def cache_dir(*parts: str) -> Path:
    """A folder under :func:`cache_root`, which is created."""
    folder = cache_root().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(
            f'Cannot create the cache folder {folder} ({error.strerror}). '
            'Set MMDATA_CACHE to a folder that you can write to.'
        ) from error
    return folder


def digest(*parts: object) -> str:
    """A short name that stands for the parts' ``repr``."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


def is_writable(folder: Path) -> bool:
    """Whether files can be made in the folder, which is created."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError as error:
        # A full disk is not a read-only one: the write that follows reports it.
        return error.errno in (errno.ENOSPC, errno.EDQUOT)


def map_file(path: StrPath) -> bytes | mmap.mmap:
    """A file's bytes, without reading them into memory. They outlive the file's removal."""
    with open(path, 'rb') as file:
        size = os.fstat(file.fileno()).st_size
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b''


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def reporting_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DownloadError(
            f'The disk is full: cannot write {path} ({os.strerror(error.errno)}). '
            'Free some space, or choose a folder on another disk.'
        ) from error


@contextlib.contextmanager
def atomic_path(path: StrPath, locked: bool = False) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, and rename it to ``path`` on success.

    A caller that holds the path's lock passes ``locked``. The name is then fixed, so the next
    run clears what a killed one left.
    """
    if url := re.match(r'([A-Za-z][A-Za-z0-9+.-]+):/+(.*)', os.fspath(path)):  # Path drops a slash
        raise ConfigError(
            f'Cannot write to {url[1]}://{url[2]}: write to this machine, and copy it afterwards.'
        )
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f'.{path.name}{"" if locked else "." + uuid.uuid4().hex[:8]}.tmp')
    remove(temporary)
    try:
        with reporting_full_disk(path):
            yield temporary
            if temporary.is_file():
                with temporary.open('rb+') as written:
                    os.fsync(written.fileno())
        os.replace(temporary, path)
    except OSError as error:
        if str(error.filename) == str(temporary):
            error.filename, error.filename2 = str(path), None  # the name that the user knows
        raise
    finally:
        remove(temporary)


def write_text(path: StrPath, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding='utf-8', errors='backslashreplace', newline='')


@contextlib.contextmanager
def lock(path: Path, patience: float | None = None) -> Iterator[None]:
    """Keep other processes from producing ``path``. The system frees the lock if its holder dies.

    With ``patience``, raise ``TimeoutError`` after waiting that many seconds.
    """
    with reporting_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file_lock = FileLock(path.with_name(f'.{path.name}.lock'))
        try:
            file_lock.acquire(timeout=2 if patience is None else patience)
        except Timeout:
            if patience is not None:
                raise TimeoutError(f'Another process is using {path}.') from None
            inform(f'Waiting for another process that is preparing {path}.')
            file_lock.acquire()
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise DataError(f'{path.parent} has no file locks. Use another disk.') from error
    try:
        yield
    finally:
        file_lock.release()


def build_once(
    path: Path, build: Callable[[Path], object], load: Callable[[Path], Loaded]
) -> Loaded:
    """``load(path)``, after one process has made the file or folder with ``build(temporary)``.

    It is built if it is missing, or if ``load`` raises ``ValueError`` to say that it is damaged or
    out of date. One that loads takes no lock, so a read-only folder serves.
    """
    with contextlib.suppress(FileNotFoundError, ValueError):
        if path.exists():
            return load(path)
    with lock(path):
        with contextlib.suppress(FileNotFoundError, ValueError):
            if path.exists():  # another process has built it meanwhile
                return load(path)
        with atomic_path(path, locked=True) as temporary:
            build(temporary)
        return load(path)
