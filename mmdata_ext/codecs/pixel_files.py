"""Decoded images of any sizes in one file, read through a memory map.

The file holds each image's bytes, padded to a multiple of 64; then five little-endian int64 for
each (height, width, height and width at full scale, checksum); then ``_TRAILER``.
"""

from __future__ import annotations

import mmap
import struct
import zlib
from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..core.batch import SharedImages
from ..errors import DataError
from .images import Size

VERSION = 1

_MAGIC = b'mmpixels'
_TRAILER = struct.Struct('<8sIIQI')  # magic, version, channels, count, CRC of the index
_ALIGNMENT = 64


def _checksum(padded: bytes | np.ndarray) -> int:
    """A sum of words, which costs no more than reading them."""
    return int(np.frombuffer(padded, '<i8').sum())


def write_pixels(
    path: Path, images: Iterable[tuple[np.ndarray, Size] | None], channels: int
) -> None:
    """Each item is uint8 pixels and their size at full scale, or None for a broken image."""
    index = array('q')
    with path.open('wb') as file:
        for item in images:
            if item is None:
                index.extend([0] * 5)
                continue
            pixels, full_size = item
            padded = pixels.tobytes() + bytes(-pixels.size % _ALIGNMENT)
            file.write(padded)
            index.extend([*pixels.shape[:2], *full_size, _checksum(padded)])
        table = np.asarray(index, '<i8').tobytes()
        file.write(table)
        file.write(_TRAILER.pack(_MAGIC, VERSION, channels, len(index) // 5, zlib.crc32(table)))


class PixelFile:
    """Raises ``DataError`` if the file is damaged, and ``OSError`` if it cannot be mapped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open('rb') as file:
            if file.seek(0, 2) < _TRAILER.size:
                raise self._damaged()
            data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        magic, version, channels, count, crc = _TRAILER.unpack(data[-_TRAILER.size :].tobytes())
        end = len(data) - _TRAILER.size - 40 * count
        table = data[max(end, 0) : -_TRAILER.size]
        if (magic, version, crc) != (_MAGIC, VERSION, zlib.crc32(table.data)) or end < 0:
            raise self._damaged()
        index = table.view('<i8').reshape(-1, 5)
        lengths = index[:, 0] * index[:, 1] * channels
        padded = lengths + -lengths % _ALIGNMENT
        if padded.sum() != end or len(index) != count:
            raise self._damaged()
        self._data, self._channels = data, (channels,) * (channels > 1)
        self._index = np.column_stack([index, padded.cumsum() - padded, lengths])
        self._unverified = np.ones(count, bool)
        self.is_broken = lengths == 0
        one_size = count and (index[:, :2] == index[0, :2]).all()
        self._records = data[:end].reshape(count, padded[0]) if one_size else None

    def _damaged(self) -> DataError:
        return DataError(f'{self.path} is damaged.')

    def __len__(self) -> int:
        return len(self._index)

    def take(self, rows: np.ndarray) -> tuple[np.ndarray | SharedImages, list[Size]]:
        """The images, and their sizes at full scale. Each is verified at its first use.

        They are a fresh stack if all in the file have one size, and else read-only views.
        """
        for row in rows[self._unverified.take(rows)].tolist():
            checksum, start, length = self._index[row, 4:].tolist()
            if _checksum(self._data[start : start + length + -length % _ALIGNMENT]) != checksum:
                raise self._damaged()
            self._unverified[row] = False
        if self._records is not None:  # copying is the quickest way to read memory that is cold
            height, width, *_, length = self._index[0].tolist()
            stack = np.ascontiguousarray(self._records.take(rows, axis=0)[:, :length])
            sizes = list(zip(*self._index.take(rows, axis=0).T[2:4].tolist()))
            return stack.reshape(len(rows), height, width, *self._channels), sizes
        images, sizes = SharedImages(), []
        for height, width, tall, wide, _, start, length in self._index[rows].tolist():
            images.append(
                self._data[start : start + length].reshape(height, width, *self._channels)
            )
            sizes.append((tall, wide))
        return images, sizes
