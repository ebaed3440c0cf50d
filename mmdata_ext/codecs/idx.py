"""The IDX format of the MNIST family."""

from __future__ import annotations

import math
import os
import struct

import numpy as np

from ..errors import DataError, MissingFileError
from ..storage.files import StrPath

_TYPES = {8: 'u1', 9: 'i1', 11: '>i2', 12: '>i4', 13: '>f4', 14: '>f8'}
_MAX_RANK = 32


def read_idx(path: StrPath) -> np.ndarray:
    """Map an uncompressed IDX file as a read-only array, in the file's big-endian type."""
    if not os.path.isfile(path):
        raise MissingFileError(f'{path} does not exist.')
    with open(path, 'rb') as file:
        head = file.read(4 + 4 * _MAX_RANK)
    if (
        len(head) < 4
        or head[:2] != b'\0\0'
        or head[2] not in _TYPES
        or not 0 < head[3] <= _MAX_RANK
    ):
        raise DataError(
            f'{path} is not an IDX file: it starts with {head[:4].hex(" ") or "nothing"}, not with '
            'two zero bytes, a type and a rank. Unpack it if it is compressed, or fetch it again.'
        )
    dtype, offset = np.dtype(_TYPES[head[2]]), 4 + 4 * head[3]
    if len(head) < offset:
        raise DataError(f'{path} is cut short inside its header. Fetch it again.')
    shape = struct.unpack(f'>{head[3]}I', head[4:offset])
    promised, actual = math.prod(shape) * dtype.itemsize, os.path.getsize(path) - offset
    if promised != actual or not promised:
        raise DataError(
            f'{path} is empty, cut short or mislabelled: its header says {shape} of {dtype.name}, '
            f'which is {promised:,} bytes, and {actual:,} follow. Fetch it again.'
        )
    return np.asarray(np.memmap(path, dtype, 'r', offset, shape))


class IDXArray:
    """A mapped IDX file that pickles as its path, so that spawned workers share its pages."""

    def __init__(self, path: StrPath) -> None:
        self.path = os.path.abspath(path)
        self._array = read_idx(path)
        self.shape = self._array.shape

    def __reduce__(self) -> tuple:
        return type(self), (self.path,)

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A copy of the given rows, in the machine's byte order."""
        taken = self._array.take(rows, axis=0)
        return taken.astype(taken.dtype.newbyteorder('='), copy=False)
