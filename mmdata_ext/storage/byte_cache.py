"""A bounded cache of fetched bytes on the local disk, which a node's processes share."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO

from ..errors import warn
from .caches import cache_limit, trim
from .files import cache_dir

FETCH_THREADS = 32
"""Enough requests under way to hide a bucket's latency."""
LARGE_FETCHES = 8

_KEPT_SHARE = 0.9  # trimming lists the folder, so it frees room for many entries at once
_AHEAD_SHARE = 0.2  # a window of shards may take half
_LONGEST_WAIT = 15.0
_MARK_SECONDS = 0.1  # a block is read many times over, and marking it as used costs as much

# Without O_NONBLOCK, opening a pipe would never end.
READ_ONLY = os.O_RDONLY | getattr(os, 'O_NONBLOCK', 0) | getattr(os, 'O_BINARY', 0)


@contextlib.contextmanager
def _locked(path: str, patience: float | None) -> Iterator[BinaryIO]:
    """Hold a file's lock if that is possible in time. Without it, work is only done twice.

    ``files.lock`` is too slow to take for each small object.
    """
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), 'rb+', buffering=0) as file:
        if sys.platform == 'win32':
            yield file
            return
        import fcntl

        deadline = time.monotonic() + (patience or 0)
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if patience is None else fcntl.LOCK_NB))
            except BlockingIOError:
                if time.monotonic() < deadline:
                    time.sleep(0.005)
                    continue
            except OSError:
                pass
            break
        try:
            yield file
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough after a fork


def read_range(descriptor: int, start: int, stop: int) -> bytes:
    """Fewer bytes only at the end of the file. A file object would double the system calls."""
    if start:
        os.lseek(descriptor, start, os.SEEK_SET)
    data = os.read(descriptor, stop - start)
    while len(data) < stop - start and (more := os.read(descriptor, stop - start - len(data))):
        data += more
    return data


class _Background:
    """Daemon threads, so that fetches that nobody waits for never delay the end of a program."""

    def __init__(self, threads: int) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._unstarted = threads

    def submit(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)
        if self._unstarted > 0:
            self._unstarted -= 1
            threading.Thread(target=self._work, name='mmdata-fetch', daemon=True).start()

    def _work(self) -> None:
        while True:
            with contextlib.suppress(Exception):  # the read that needs the bytes reports it
                self._tasks.get()()


class ByteCache:
    """Entries by name. A name stands for its content, so an entry is never out of date."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._prefix = os.path.join(folder, '')
        self._flights: dict[str, Future[bytes]] = {}
        self._queued: set[str] = set()
        self._small, self._large = _Background(FETCH_THREADS), _Background(LARGE_FETCHES)
        self._marked: set[str] = set()
        self._marks_expire = 0.0
        self._has_warned = False

    def items_ahead(self, size: float) -> int:
        """How many items of this size may be fetched before their time."""
        return int(_AHEAD_SHARE * self.limit / max(size, 1))

    def peek(self, name: str, start: int = 0, stop: int | None = None) -> bytes | None:
        """An entry's bytes, or a range of them. None if they are not here."""
        try:
            descriptor = os.open(self._prefix + name, READ_ONLY)
        except OSError:
            return None
        try:
            stop = os.fstat(descriptor).st_size if stop is None else stop
            data = read_range(descriptor, start, stop)
        except OSError:
            return None
        finally:
            os.close(descriptor)
        if (now := time.monotonic()) > self._marks_expire:
            self._marked, self._marks_expire = set(), now + _MARK_SECONDS
        if name not in self._marked:
            self._marked.add(name)
            self.has(name)
        return data if len(data) == stop - start else None

    def has(self, name: str) -> bool:
        """Whether the entry is here. It then counts as just used."""
        try:
            os.utime(self._prefix + name)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return True

    def discard(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._prefix + name)

    def _claim(self, name: str) -> str:
        return f'{self._prefix}.{name}.tmp'

    def is_coming(self, name: str) -> bool:
        """Whether some process of this node fetches the entry, or is about to."""
        return os.path.exists(self._claim(name))

    def get(self, name: str, fetch: Callable[[], bytes], size: int | None = None) -> bytes:
        """The entry. One thread of one process calls ``fetch``, and the others wait for it."""
        own: Future[bytes] = Future()
        flight = self._flights.setdefault(name, own)
        if flight is own:
            try:
                with self._producing(name):
                    if (data := self.peek(name, 0, size)) is None:
                        self._store(name, data := fetch())
                own.set_result(data)
            except BaseException as error:
                own.set_exception(error)
            finally:
                del self._flights[name]
        return flight.result()

    def expect(self, name: str, fetch: Callable[[], bytes], size: int, large: bool) -> None:
        """Have the entry fetched in the background, unless it is here."""
        if name in self._queued or self.has(name):
            return

        def task() -> None:
            try:
                if not self.has(name):
                    self.get(name, fetch, size)
                elif large:
                    self.discard(f'.{name}.tmp')
            finally:
                self._queued.discard(name)

        self._queued.add(name)
        if large:
            with contextlib.suppress(OSError):
                Path(self._claim(name)).touch()
        (self._large if large else self._small).submit(task)

    @contextlib.contextmanager
    def _producing(self, name: str) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)  # "mmdata cache" may have cleared it
                stack.enter_context(_locked(self._claim(name), _LONGEST_WAIT))
                stack.callback(self.discard, f'.{name}.tmp')
            yield

    def _store(self, name: str, data: bytes) -> None:
        size = len(data)
        if size > self.limit * _KEPT_SHARE:
            return
        temporary = Path(f'{self._prefix}.{name}.{os.getpid()}.{threading.get_ident()}.tmp')
        try:
            # Writing under the lock keeps the total exact, and takes far less time than fetching.
            with _locked(self._prefix + '.usage', None) as usage:
                used = int.from_bytes(usage.read(8), 'little')
                if not used or used + size > self.limit:
                    used = trim(self.folder, size, limit=int(self.limit * _KEPT_SHARE))
                usage.seek(0)
                usage.write((used + size).to_bytes(8, 'little'))
                temporary.write_bytes(data)
                os.replace(temporary, self._prefix + name)
        except OSError as error:
            self.discard(temporary.name)
            if not self._has_warned:
                self._has_warned = True
                warn(
                    f'Cannot keep fetched data in {self.folder} ({error.strerror}), so it is '
                    'fetched again each time. Set MMDATA_CACHE to a folder with room.'
                )


@functools.cache
def _cache_for(*settings: object) -> ByteCache:
    return ByteCache(cache_dir('remote'), cache_limit())


def byte_cache() -> ByteCache:
    """This process's. A forked one needs its own, since threads do not come along."""
    return _cache_for(os.getpid(), os.getenv('MMDATA_CACHE'), os.getenv('MMDATA_CACHE_LIMIT'))
