"""Large arrays whose memory is used again once nothing refers to them.

The allocator hands a batch of several large arrays back to the system, which must then clear new
pages for the next. That can cost as much as filling them.
"""

from __future__ import annotations

import collections
import math
import weakref

import numpy as np
from numpy.typing import DTypeLike

_LEAST_BYTES, _MOST_BYTES = 2**20, 64 * 2**20
_LARGEST_HEAP_BLOCK = 31 * 2**20

_free: collections.deque[np.ndarray] = collections.deque(maxlen=8)  # any thread may add or take


def reused_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As ``np.empty``. Free memory of other sizes is let go."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not _LEAST_BYTES <= size <= _MOST_BYTES:
        return np.empty(shape, dtype)
    try:
        while (memory := _free.pop()).size != size:
            pass
    except IndexError:
        # Once glibc has seen a block this large freed, it keeps twice as much free heap. Without
        # that, the temporary copies that a model makes of the batch get new pages each time.
        np.empty(_LARGEST_HEAP_BLOCK, np.uint8)
        memory = np.empty(size, np.uint8)
    # Through a memoryview, so that every view of the result refers to ``owner``.
    owner = np.frombuffer(memory.data, dtype)
    weakref.finalize(owner, _free.append, memory)
    return owner.reshape(shape)
