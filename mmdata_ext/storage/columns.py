"""Named arrays and plain facts in one run of bytes, which is used where it lies.

After ``MAGIC`` and the length of a JSON header come the header and the arrays, each at a multiple
of 64 bytes. Opening a mapped file reads only the header.
"""

from __future__ import annotations

import json
import math
import mmap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

MAGIC = b'mmdata columns 1'
Buffer = bytes | mmap.mmap

_ALIGNMENT = 64
_HEADER_START = len(MAGIC) + 8


def column_chunks(arrays: Mapping[str, np.ndarray], facts: Any = None) -> Iterator[memoryview]:
    """The bytes of the file, in pieces that share the arrays' memory."""
    places, at = {}, 0
    for name, array in arrays.items():
        places[name] = array.dtype.str, array.shape, at
        at += array.nbytes + -array.nbytes % _ALIGNMENT
    header = json.dumps({'facts': facts, 'arrays': places}).encode()
    header += b' ' * (-(_HEADER_START + len(header)) % _ALIGNMENT)
    yield memoryview(MAGIC + len(header).to_bytes(8, 'little') + header)
    for array in arrays.values():
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        yield memoryview(bytes(-array.nbytes % _ALIGNMENT))


def read_columns(buffer: Buffer) -> tuple[dict[str, np.ndarray], Any]:
    """Read-only arrays that share ``buffer``, and the facts. Damage is a ``ValueError``."""
    if buffer[: len(MAGIC)] != MAGIC:
        raise ValueError('it is not an index')
    start = _HEADER_START + int.from_bytes(buffer[len(MAGIC) : _HEADER_START], 'little')
    try:
        header = json.loads(buffer[_HEADER_START:start])
        return {
            name: np.frombuffer(buffer, dtype, math.prod(shape), start + at).reshape(shape)
            for name, (dtype, shape, at) in header['arrays'].items()
        }, header['facts']
    except (KeyError, TypeError) as error:
        raise ValueError('its header is damaged') from error
