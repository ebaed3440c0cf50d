"""Files behind a URL, read through the node's cache."""

from __future__ import annotations

import functools
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..core.protocols import Entry
from ..core.threads import map_in_threads
from .blobs import Blob, BlobStore, changed, no_such_file
from .byte_cache import LARGE_FETCHES, byte_cache
from .caches import cached_index
from .columns import Buffer
from .connections import Access, AccessDenied, Connection
from .files import digest
from .paths import absolute
from .tree import Tree

BLOCK_BYTES = 2**23

_LONG_LISTING, _RECENT_SECONDS = 50_000, 600
_long_listings: dict[tuple[RemoteStore, str], tuple[float, bytes]] = {}

_VERSION_FIELDS = (
    *('ETag', 'etag', 'generation', 'md5Hash', 'blob_id', 'sha', 'Content-MD5', 'Digest'),
    *('LastModified', 'Last-Modified', 'last_modified', 'mtime', 'modify', 'updated', 'created'),
)
# What a server gives no version of is not trusted beyond this run.
_THIS_RUN = uuid.uuid4().hex

_in_threads = functools.partial(map_in_threads, threads=LARGE_FETCHES, ahead=LARGE_FETCHES)


def _version(info: Mapping[str, Any]) -> int:
    known = next((info[field] for field in _VERSION_FIELDS if info.get(field)), _THIS_RUN)
    return int(digest(str(known).strip('"'))[:16], 16)


class RemoteBlob(Blob):
    """The cache holds whole blocks of a file that is read densely, and otherwise single ranges."""

    is_remote = True

    def __init__(self, connection: Connection, path: str, size: int, version: str) -> None:
        self.path, self.size, self.version = path, size, version
        self._connection = connection
        self._key = digest(path, size, version)
        self._fetched: set[int] = set()
        self.was_evicted = False
        """A block had to be fetched twice, so the cache does not hold what is being read."""

    def _name(self, start: int, stop: int) -> str:
        return f'{self._key}-{start}-{stop}'

    def _blocks(self, start: int, stop: int) -> list[tuple[int, int]]:
        starts = range(start - start % BLOCK_BYTES, stop, BLOCK_BYTES)
        return [(at, min(at + BLOCK_BYTES, self.size)) for at in starts]

    def _fetch(self, start: int, stop: int) -> bytes:
        end = stop + (stop == self.size)  # one byte more shows a file that has grown
        # The hub's client would read 5 MiB past the range.
        exactly = {'cache_type': 'none', 'size': end} if self.path.startswith('hf://') else {}
        data = self._connection.request(
            self.path, lambda files, path: files.cat_file(path, start=start, end=end, **exactly)
        )
        if len(data) == self.size > stop - start:  # a server that knows no ranges
            data = data[start:stop]
        if len(data) != stop - start:
            raise changed(self.path)
        if (start, stop) == self._blocks(start, stop)[0]:
            self.was_evicted |= start in self._fetched
            self._fetched.add(start)
        return data

    def _get(self, span: tuple[int, int]) -> bytes:
        fetch = functools.partial(self._fetch, *span)
        return byte_cache().get(self._name(*span), fetch, span[1] - span[0])

    def peek(self, start: int, stop: int) -> bytes | None:
        cache, parts = byte_cache(), []
        for first, last in self._blocks(start, stop):
            name = self._name(first, last)
            part = cache.peek(name, max(start, first) - first, min(stop, last) - first)
            if part is None:
                return cache.peek(self._name(start, stop), 0, stop - start)
            parts.append(part)
        return b''.join(parts)

    def _in_blocks(self, start: int, stop: int, densely: bool) -> bool:
        return (
            densely
            or stop - start > BLOCK_BYTES
            or byte_cache().is_coming(self._name(*self._blocks(start, stop)[0]))
        )

    def read(self, start: int, stop: int, densely: bool = False) -> bytes:
        if start >= stop:
            return b''
        in_blocks = self._in_blocks(start, stop, densely)  # first, as the block may just arrive
        if (data := self.peek(start, stop)) is not None:
            return data
        if not in_blocks:
            return self._get((start, stop))
        blocks = self._blocks(start, stop)
        data = (
            self._get(blocks[0]) if len(blocks) == 1 else b''.join(_in_threads(self._get, blocks))
        )
        return data[start - blocks[0][0] : stop - blocks[0][0]]

    def expect(self, start: int, stop: int, densely: bool = False) -> None:
        if start >= stop:
            return
        cache, large = byte_cache(), densely or stop - start > BLOCK_BYTES
        blocks = self._blocks(start, stop)
        if large or not all(cache.has(self._name(*block)) for block in blocks):
            for span in blocks if large else [(start, stop)]:
                fetch = functools.partial(self._fetch, *span)
                cache.expect(self._name(*span), fetch, span[1] - span[0], large)

    def forget(self, start: int, stop: int) -> None:
        for span in (*self._blocks(start, stop), (start, stop)):
            byte_cache().discard(self._name(*span))

    def mapped(self) -> Buffer:
        blocks = self._blocks(0, self.size)
        return cached_index(self._key, lambda: _in_threads(lambda span: self._fetch(*span), blocks))


class RemoteStore(BlobStore):
    """One bucket or host."""

    is_remote = True

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def list_all(self, root: str) -> bytes:
        """The stored :class:`Tree` of a listing. Empty if there is none to be had.

        A long one serves all the splits of a job, which open one after the other.
        """
        made, stored = _long_listings.pop((self, root), (0.0, b''))
        if time.time() - made > _RECENT_SECONDS:
            made, stored = time.time(), self._list_all(root)
        if stored and len(Tree(stored)) >= _LONG_LISTING:
            _long_listings[self, root] = made, stored
        return stored

    def _list_all(self, root: str) -> bytes:
        def find(files: Any, path: str) -> dict[str, Any]:
            if root.startswith('http'):  # a page's links need not be all that there is
                return {}
            found = files.find(path, detail=True)
            start = len(path.rstrip('/')) + 1
            return {name[start:]: info or files.info(name) for name, info in found.items()}

        try:
            found = self.connection.request(root, find)
        except (FileNotFoundError, AccessDenied):  # one may be allowed to read, but not to list
            return b''
        # Consoles make a folder by storing an empty object of its name.
        files = {
            name: info
            for name, info in found.items()
            if info['type'] != 'directory' and not info['name'].endswith('/')
        }
        if not files or any(info['size'] is None for info in files.values()):
            return b''
        sizes = np.array([info['size'] for info in files.values()], np.int64)
        versions = np.array(list(map(_version, files.values())), np.uint64)
        return b''.join(Tree.chunks(list(files), {'size': sizes, 'version': versions}))

    def list(self, folder: str) -> Iterator[tuple[str, bool]]:
        def ask(files: Any, path: str) -> list[dict[str, Any]]:
            found = files.ls(path, detail=True)
            return [info for info in found if info['name'].rstrip('/') != path.rstrip('/')]

        for info in self.connection.request(absolute(folder), ask):
            yield info['name'].rstrip('/').rpartition('/')[2], info['type'] == 'directory'

    def stat(self, path: str) -> Entry | None:
        try:
            info = self.connection.request(absolute(path), lambda files, name: files.info(name))
        except FileNotFoundError:
            return None
        if info['type'] == 'directory' or info.get('mimetype') == 'text/html':
            return Entry(True, 0, '')
        if info['size'] is None:
            raise OSError(f'the server does not tell its size, so download {path} first')
        return Entry(False, info['size'], f'{_version(info):x}')

    def blob(self, path: str) -> Blob:
        if (entry := self.stat(path)) is None or entry.is_folder:
            raise no_such_file(path)
        return RemoteBlob(self.connection, absolute(path), entry.size, entry.version)


class Listing(RemoteStore):
    """A bucket that answers for ``root``, and all below it, as they were at one time.

    In ``tree``, ``''`` names ``root`` itself.
    """

    def __init__(self, connection: Connection, root: str, tree: Tree) -> None:
        self.connection, self.root, self.tree = connection, root, tree

    def _name_of(self, path: str) -> str | None:
        path = absolute(path)
        return path[len(self.root) + 1 :] if f'{path}/'.startswith(f'{self.root}/') else None

    def list(self, folder: str) -> Iterator[tuple[str, bool]]:
        name = self._name_of(folder)
        return super().list(folder) if name is None else self.tree.list(name)

    def stat(self, path: str) -> Entry | None:
        if (name := self._name_of(path)) is None:
            return super().stat(path)
        return self._file(name) or (Entry(True, 0, '') if self.tree.has_folder(name) else None)

    def _file(self, name: str) -> Entry | None:
        at, numbers = self.tree.find(name), self.tree.numbers
        return (
            None if at is None else Entry(False, numbers['size'][at], f'{numbers["version"][at]:x}')
        )

    def known_blob(self, path: str) -> Blob | None:
        """``path`` is tidy, and lies below ``root``."""
        file = self._file(path[len(self.root) + 1 :])
        return file and RemoteBlob(self.connection, path, file.size, file.version)


_stores: dict[str, RemoteStore] = {}


def remote_store(url: str, access: Access | None = None) -> RemoteStore:
    """The store of the URL's bucket or host. An ``access`` holds for it from now on."""
    protocol, _, rest = url.partition('://')
    origin = f'{protocol}://{rest.partition("/")[0]}'
    if origin not in _stores or access not in (None, _stores[origin].connection.access):
        _stores[origin] = RemoteStore(Connection(origin, access or Access()))
    return _stores[origin]
