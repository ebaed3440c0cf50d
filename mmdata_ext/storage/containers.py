"""Stores whose files are ranges of a few large ones: zip and tar archives, and shards."""

from __future__ import annotations

import errno
import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence

from ..core.protocols import Entry
from .blobs import Blob, BlobStore, no_such_file
from .byte_cache import byte_cache
from .paths import absolute
from .remote import RemoteBlob
from .tree import Tree

ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
NO_CHECKSUM = 0

_ZIP_HEADER = struct.Struct('<4s22xHH')
_CACHE_SHARE = 0.9


class Container(BlobStore):
    """A :class:`Tree` of ranges in ``parts``, shown as the folder ``root``.

    The tree has the columns ``part``, ``offset``, ``size`` and ``crc``. A zip's also has ``length``
    and ``method``, and its offsets are those of the members' headers.
    """

    def __init__(self, root: str, tree: Tree, parts: Sequence[Blob]) -> None:
        self.root, self.tree, self.parts = root, tree, parts
        self.is_remote = any(part.is_remote for part in parts)
        self.size = sum(part.size for part in parts)
        self._outgrew_cache = False

    def name_of(self, path: str) -> str:
        return absolute(path)[len(self.root) + 1 :].replace(os.sep, '/')

    def list(self, folder: str) -> Iterator[tuple[str, bool]]:
        name = self.name_of(folder)
        if name and not self.tree.has_folder(name):
            raise no_such_file(folder)
        return self.tree.list(name)

    def stat(self, path: str) -> Entry | None:
        name = self.name_of(path)
        if (entry := self.tree.find(name)) is None:
            return Entry(True, 0, '') if not name or self.tree.has_folder(name) else None
        member = Member(self, path, entry)
        return Entry(False, member.size, member.version)

    def blob(self, path: str) -> Member:
        if (member := self.known_blob(absolute(path))) is None:
            raise no_such_file(path)
        return member

    def known_blob(self, path: str) -> Member | None:
        """``path`` is absolute and tidy."""
        entry = self.tree.find(path[len(self.root) + 1 :].replace(os.sep, '/'))
        return None if entry is None else Member(self, path, entry)

    def fits_cache(self, part: Blob | None = None) -> bool:
        """Whether all of it can stay in the cache. Other sets may turn out to take the room."""
        self._outgrew_cache |= isinstance(part, RemoteBlob) and part.was_evicted
        return not self._outgrew_cache and self.size <= _CACHE_SHARE * byte_cache().limit


class Member(Blob):
    """A file in a :class:`Container`. Reading all of it checks its checksum."""

    def __init__(self, container: Container, path: str, entry: int) -> None:
        numbers = container.tree.numbers
        self.path, self.size, self.is_remote = path, numbers['size'][entry], container.is_remote
        self.part_number = numbers['part'][entry]
        self.container, self._part = container, container.parts[self.part_number]
        self._start, self._crc = numbers['offset'][entry], numbers['crc'][entry]
        self._method = numbers['method'][entry] if 'method' in numbers else None
        self._stop = self._start + numbers['size' if self._method is None else 'length'][entry]
        self._content: bytes | None = None
        self._content_start = self._start if self._method is None else None
        is_checked = self._crc != NO_CHECKSUM
        self.version = f'{self._crc:x}' if is_checked else f'{self._part.version},{self._start}'

    def _densely(self, densely: bool) -> bool:
        return self.is_remote and (self.container.fits_cache(self._part) or densely)

    def read(self, start: int, stop: int, densely: bool = False) -> bytes:
        densely = self._densely(densely)
        if stop - start < self.size and not self._method:
            if self._content_start is None:
                header = self._part.read(self._start, self._start + _ZIP_HEADER.size, densely)
                self._content_start = self._start + self._header_size(header)
            return self._part.read(self._content_start + start, self._content_start + stop, densely)
        if self._content is None:
            try:
                self._content = self._unpack(self._part.read(self._start, self._stop, densely))
            except _Damaged:
                self.forget(0, self.size)  # it may be the cache's copy that is damaged
                self._content = self._unpack(self._part.read(self._start, self._stop))
        return self._content[start:stop]

    def peek(self, start: int, stop: int) -> bytes | None:
        try:
            stored = self._part.peek(self._start, self._stop)
            return None if stored is None else self._unpack(stored)[start:stop]
        except _Damaged:
            return None

    def expect(self, start: int, stop: int, densely: bool = False) -> None:
        if self._method is None:
            self._part.expect(self._start + start, self._start + stop, self._densely(densely))
        else:
            self._part.expect(self._start, self._stop, self._densely(densely))

    def forget(self, start: int, stop: int) -> None:
        self._part.forget(self._start, self._stop)

    def _damaged(self) -> OSError:
        return _Damaged(errno.EIO, f'{self._part.path} is damaged there; copy or pack it again')

    def _header_size(self, stored: bytes) -> int:
        if len(stored) < _ZIP_HEADER.size or not stored.startswith(b'PK\3\4'):
            raise self._damaged()
        return _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(stored)[1:])

    def _unpack(self, data: bytes) -> bytes:
        if self._method is not None:
            data = self._inflate(data[self._header_size(data) :])
        if len(data) != self.size or (self._crc != NO_CHECKSUM and zlib.crc32(data) != self._crc):
            raise self._damaged()
        return data

    def _inflate(self, data: bytes) -> bytes:
        if self._method == zipfile.ZIP_STORED or not self.size:
            return data[: self.size]
        try:
            if self._method == zipfile.ZIP_DEFLATED:
                return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, self.size)
            info = zipfile.ZipInfo()
            info.compress_type, info.compress_size = int(self._method or 0), len(data)
            info.file_size = self.size
            return zipfile.ZipExtFile(io.BytesIO(data), 'r', info).read(self.size)
        except Exception as error:  # each method has errors of its own
            raise self._damaged() from error


class _Damaged(OSError):
    pass
