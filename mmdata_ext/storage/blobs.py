"""What the stores of this package have in common, and the one for this machine's files."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

from ..core.protocols import Entry, Store
from .byte_cache import READ_ONLY, read_range
from .columns import Buffer
from .files import map_file


class Blob(Protocol):
    """One version of one file. Ranges lie within its size, and failures are OSErrors.

    ``densely`` says that the bytes around a range will be wanted too, so that a remote file is
    fetched in large blocks.
    """

    path: str
    size: int
    version: str
    is_remote: bool

    def read(self, start: int, stop: int, densely: bool = False) -> bytes: ...

    def peek(self, start: int, stop: int) -> bytes | None:
        """As ``read``, but None where that would wait for a network."""
        return self.read(start, stop)

    def expect(self, start: int, stop: int, densely: bool = False) -> None:
        """Start to fetch the range, and return at once."""
        return None

    def forget(self, start: int, stop: int) -> None:
        """Drop any local copy of the range, which was found to be damaged."""
        return None

    def mapped(self) -> Buffer:
        """All of it, without reading it into memory where that can be avoided."""
        return self.read(0, self.size)


class BlobStore(Store, Protocol):
    is_remote: bool

    def __hash__(self) -> int:
        return id(self)

    def blob(self, path: str) -> Blob:
        """Raises ``FileNotFoundError`` if there is no such file."""

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        blob = self.blob(path)
        stop = blob.size if stop is None else min(stop, blob.size)
        return blob.read(min(start, stop), stop)


def no_such_file(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, 'it does not exist', path)


def changed(path: str) -> OSError:
    return OSError(errno.ESTALE, f'{path} was changed while it was in use; start again')


class _BlobFile(io.RawIOBase):
    def __init__(self, blob: Blob, block_size: int) -> None:
        self._blob, self._block_size, self._at = blob, block_size, 0
        self.name = blob.path

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        at = offset + (0, self._at, self._blob.size)[whence]
        if at < 0:
            raise OSError(errno.EINVAL, 'the file is too short')
        self._at = at
        return at

    def _take(self, count: int) -> bytes:
        blob, start, block = self._blob, self._at, self._block_size
        stop = min(start + count, blob.size)
        if stop <= start:
            return b''
        if block:
            first = start - start % block
            stop = min(stop, first + block)
            blob.expect(first, min(first + 3 * block, blob.size), densely=True)
        data = blob.read(start, stop, densely=bool(block))
        self._at += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b''.join(iter(lambda: self._take(self._blob.size), b''))


def as_file(blob: Blob, block_size: int = 0) -> BinaryIO:
    """With a ``block_size``, for reading a remote file from end to end, and fetching ahead."""
    if not blob.is_remote:
        return io.BufferedReader(_BlobFile(blob, 0), 2**12)
    return io.BufferedReader(_BlobFile(blob, block_size), block_size or 2**16)


def _version(status: os.stat_result) -> str:
    return f'{status.st_mtime_ns},{status.st_ctime_ns}'


class LocalBlob(Blob):
    """A file of this machine."""

    is_remote = False

    def __init__(self, path: str) -> None:
        status = os.stat(path)
        self.path, self.size, self.version = path, status.st_size, _version(status)
        self._modified = status.st_mtime_ns

    def read(self, start: int, stop: int, densely: bool = False) -> bytes:
        descriptor = os.open(self.path, READ_ONLY)
        try:
            status = os.fstat(descriptor)
            if status.st_size != self.size or status.st_mtime_ns != self._modified:
                raise changed(self.path)  # an index of the old file would point at other data
            return read_range(descriptor, start, stop)
        finally:
            os.close(descriptor)

    def mapped(self) -> Buffer:
        return map_file(self.path)


def read_plain_file(path: str, limit: int) -> bytes | None:
    """A local file's bytes in the fewest system calls, or None if anything is unusual."""
    try:
        descriptor = os.open(path, READ_ONLY)
    except (OSError, ValueError):
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            return None
        return read_range(descriptor, 0, status.st_size)
    except OSError:
        return None
    finally:
        os.close(descriptor)


def _leads_up(link: str) -> bool:
    """Whether a link leads to a folder that it lies in, by its own path or by the real one."""
    target = os.path.join(os.path.realpath(link), '')
    below, folder = None, os.path.dirname(os.path.abspath(link))
    while folder != below:
        if os.path.join(os.path.realpath(folder), '').startswith(target):
            return True
        below, folder = folder, os.path.dirname(folder)
    return False


class LocalStore(BlobStore):
    is_remote = False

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
        return Entry(is_folder, status.st_size, _version(status))

    def blob(self, path: str) -> Blob:
        return LocalBlob(os.path.abspath(path))
