"""The names of many files, and numbers for each, in arrays that can be mapped from a file."""

from __future__ import annotations

import bisect
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .columns import Buffer, column_chunks, read_columns


def encode_name(name: str) -> bytes:
    return name.encode(errors='surrogateescape')


def text_arrays(texts: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The texts end to end, and a 0 followed by where each ends."""
    ends = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)), out=ends[1:])
    return np.frombuffer(b''.join(texts), np.uint8), ends


class Tree:
    """Relative paths in sorted order. Folders are implied by the paths of their files.

    Args:
        buffer: What :meth:`chunks` gave.
    """

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self.arrays, self.facts = read_columns(buffer)
        # A memoryview gives one number several times faster than an array does.
        self.numbers = {name: array.data for name, array in self.arrays.items()}
        self._names, self._ends = self.numbers['names'], self.numbers['ends']
        self._hashes, self._by_hash = self.numbers['hashes'], self.numbers['by_hash']

    def __reduce__(self) -> tuple:
        return Tree, (self.stored(),)

    def stored(self) -> bytes:
        return self._buffer[:]

    @staticmethod
    def chunks(
        names: Sequence[str], columns: Mapping[str, np.ndarray], facts: Any = None
    ) -> Iterator[memoryview]:
        """The stored form of distinct ``names``, with one value for each in every column."""
        encoded = list(map(encode_name, names))
        order = sorted(range(len(encoded)), key=encoded.__getitem__)
        encoded = [encoded[at] for at in order]
        rows = np.array(order, np.int64)
        hashes = np.fromiter(map(zlib.crc32, encoded), np.uint32, len(encoded))
        by_hash = np.argsort(hashes, kind='stable').astype(np.uint32)
        text, ends = text_arrays(encoded)
        arrays = {'names': text, 'ends': ends, 'hashes': hashes[by_hash], 'by_hash': by_hash}
        return column_chunks(arrays | {n: column[rows] for n, column in columns.items()}, facts)

    def __len__(self) -> int:
        return len(self._hashes)

    def _encoded(self, entry: int) -> bytes:
        return bytes(self._names[self._ends[entry] : self._ends[entry + 1]])

    def name(self, entry: int) -> str:
        return self._encoded(entry).decode(errors='surrogateescape')

    def find(self, name: str) -> int | None:
        """The number of the file of that name."""
        wanted = encode_name(name)
        key = zlib.crc32(wanted)
        at = bisect.bisect_left(self._hashes, key)
        while at < len(self._hashes) and self._hashes[at] == key:
            if self._encoded(self._by_hash[at]) == wanted:
                return self._by_hash[at]
            at += 1
        return None

    def _first_from(self, text: bytes, low: int = 0) -> int:
        return bisect.bisect_left(range(len(self)), text, low, key=self._encoded)

    def below(self, folder: str) -> range:
        """The numbers of all files below a folder."""
        name = encode_name(folder)
        return range(self._first_from(name + b'/'), self._first_from(name + b'0'))

    def has_folder(self, folder: str) -> bool:
        return next(self.list(folder), None) is not None

    def list(self, folder: str) -> Iterator[tuple[str, bool]]:
        """Each name in the folder, and whether it is a folder. ``''`` is the top."""
        prefix = encode_name(folder + '/') if folder else b''
        at = self._first_from(prefix)
        while at < len(self) and (path := self._encoded(at)).startswith(prefix):
            name, slash, _ = path[len(prefix) :].partition(b'/')
            if name:
                yield name.decode(errors='surrogateescape'), bool(slash)
            # "0" follows "/", so this passes all that the subfolder holds.
            at = self._first_from(prefix + name + b'0', at) if slash else at + 1
