"""Atomic writes, locks, and where the cache folder is."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from ..errors import ConfigError, DataError, DownloadError, inform

StrPath = str | os.PathLike


def cache_root() -> Path:
    """``$MMDATA_CACHE``, or else ours in the user's cache folder. It may not exist."""
    user_cache = os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')
    return Path(os.environ.get('MMDATA_CACHE') or Path(user_cache, 'mmdata_ext')).absolute()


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


def stamp(paths: Iterable[StrPath]) -> str:
    """Changes when one of the files is edited, replaced, created or removed."""
    state = hashlib.blake2b(digest_size=10)
    for path in paths:
        try:
            status = os.stat(path)
            state.update(b'%d,%d,%d;' % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError:
            state.update(b';')
    return state.hexdigest()


def is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError as error:
        # A full disk is not a read-only one: the write that follows reports it.
        return error.errno in (errno.ENOSPC, errno.EDQUOT)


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


def _has_flock(folder: Path) -> bool:
    """Lustre, some NFS servers and some FUSE mounts refuse it."""
    if sys.platform == 'win32':
        return True
    import fcntl

    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL)
    return True


def _lock_of(path: Path) -> BaseFileLock:
    """The lock that guards ``path``, not yet acquired.

    The system frees it if its holder dies. On a mount without ``flock`` it is a ``SoftFileLock``,
    a file that exists while it is held, which a killed holder may leave behind.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if _has_flock(path.parent):
        return FileLock(path.with_name(f'.{path.name}.lock'))
    return SoftFileLock(path.with_name(f'.{path.name}.held'))


@contextlib.contextmanager
def lock(path: Path, patience: float | None = None) -> Iterator[None]:
    """Keep other processes from producing ``path``.

    With ``patience``, raise ``TimeoutError`` after waiting that many seconds.
    """
    with reporting_full_disk(path):
        file_lock = _lock_of(path)
        try:
            file_lock.acquire(timeout=2 if patience is None else patience)
        except Timeout:
            advice = (
                ' This disk has no file locks, so if that process was killed, delete '
                f'{file_lock.lock_file}.'
            ) * isinstance(file_lock, SoftFileLock)
            if patience is not None:
                raise TimeoutError(f'Another process is using {path}.{advice}') from None
            inform(f'Waiting for another process that is preparing {path}.{advice}')
            file_lock.acquire()
    try:
        yield
    finally:
        file_lock.release()
