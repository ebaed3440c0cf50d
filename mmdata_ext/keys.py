"""Counter-based randomness: one uint64 key for each row, and pure functions of it.

The hash is SplitMix64. It is spelled out because numpy's generators may change between
versions, and golden tests pin it because a change would alter every user's batches.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import random
import threading
from collections.abc import Iterable, Iterator

import numpy as np

__all__ = ['fold', 'integers', 'make_key', 'permutation', 'spread', 'uniform']

_MASK = 2**64 - 1
_FEW_TO_SORT = 2000
_GAMMA, _MUL1, _MUL2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
# Arrays of no dimensions, which numpy takes faster than scalars.
_U_GAMMA, _U_MUL1, _U_MUL2, _U30, _U27, _U31, _U11 = (
    np.array(value, np.uint64) for value in (_GAMMA, _MUL1, _MUL2, 30, 27, 31, 11)
)


def _mix_int(x: int) -> int:
    x = (x + _GAMMA) & _MASK
    x = ((x ^ x >> 30) * _MUL1) & _MASK
    x = ((x ^ x >> 27) * _MUL2) & _MASK
    return x ^ x >> 31


def _mix_in_place(x: np.ndarray) -> np.ndarray:
    x += _U_GAMMA
    x ^= x >> _U30
    x *= _U_MUL1
    x ^= x >> _U27
    x *= _U_MUL2
    x ^= x >> _U31
    return x


@functools.lru_cache(maxsize=1024)
def _hash(part: int | str) -> int:
    if isinstance(part, str):
        digest = hashlib.blake2b(part.encode(errors='surrogatepass'), digest_size=8).digest()
        part = int.from_bytes(digest, 'little')
    return _mix_int(int(part) & _MASK)


@functools.lru_cache(maxsize=1024)
def make_key(*parts: int | str) -> int:
    """Hash numbers and names, in order, into one key."""
    key = 0
    for part in parts:
        key = _mix_int(key ^ _hash(part))
    return key


def spread(key: int, slots: np.ndarray) -> np.ndarray:
    """One key for each slot number. Distinct slots get distinct keys."""
    return _mix_in_place(slots.astype(np.uint64) * _U_GAMMA + np.uint64(key))


def fold(keys: np.ndarray, data: int | str | np.ndarray) -> np.ndarray:
    """New keys, independent of the old ones, for a purpose named by ``data``."""
    if isinstance(data, np.ndarray):
        return _mix_in_place(keys ^ _mix_in_place(data.astype(np.uint64)))
    return _mix_in_place(keys ^ np.uint64(make_key(data)))


def fold_each(keys: np.ndarray, purposes: Iterable[int | str]) -> np.ndarray:
    """``fold`` for each purpose, along a new first axis, at about the cost of one."""
    return _mix_in_place(np.array([[make_key(data)] for data in purposes], np.uint64) ^ keys)


def uniform(keys: np.ndarray, count: int | None = None) -> np.ndarray:
    """Floats in [0, 1): one for each key, or ``count`` of them along a new last axis."""
    if count is None:
        bits = keys.copy()
    else:
        bits = keys[..., None] + np.arange(count, dtype=np.uint64) * _U_GAMMA
    return (_mix_in_place(bits) >> _U11) * 2.0**-53


def integers(keys: np.ndarray, high: int | np.ndarray, count: int | None = None) -> np.ndarray:
    """Whole numbers in [0, high), shaped as in :func:`uniform`."""
    return (uniform(keys, count) * high).astype(np.int64)


def permutation(key: int, size: int) -> np.ndarray:
    """A shuffled ``arange(size)``. The keys never tie, so any sort gives the same order."""
    slots = np.arange(size, dtype=np.uint64)
    keys = spread(key, slots)
    if size < _FEW_TO_SORT:
        return np.argsort(keys)
    # Sorting is twice as fast as argsort, so each key's lowest bits give way to its slot.
    low = np.uint64(2 ** int(size).bit_length() - 1)
    packed = keys & ~low
    packed |= slots
    packed.sort()
    order = (packed & low).view(np.int64)
    packed |= low
    tied = np.flatnonzero(packed[1:] == packed[:-1])
    if len(tied):
        tied = np.union1d(tied, tied + 1)
        order[tied] = order[tied][np.argsort(keys[order[tied]])]
    return order


def draw_keys(count: int) -> np.ndarray:
    """Keys from numpy's global generator, for callers outside a ``Stream``."""
    return np.random.randint(0, 2**64, size=count, dtype=np.uint64)


def seed_globals(key: int) -> None:
    """Seed ``np.random``, ``random`` and torch's CPU generator."""
    import torch

    np.random.seed(key & 0xFFFFFFFF)
    random.seed(key)
    torch.default_generator.manual_seed(key >> 32)


_globals_lock = threading.RLock()


def _renew_lock() -> None:
    global _globals_lock
    _globals_lock = threading.RLock()


if os.name == 'posix':
    os.register_at_fork(after_in_child=_renew_lock)


@contextlib.contextmanager
def borrowed_globals() -> Iterator[None]:
    """Hold the three global generators for one thread, and restore them afterwards."""
    import torch

    with _globals_lock:
        numpy_state, python_state = np.random.get_state(), random.getstate()
        torch_state = torch.get_rng_state()
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)
            torch.set_rng_state(torch_state)
