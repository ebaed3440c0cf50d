"""The camera and the encounter of each image. Two of one identity that share either never match."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .columns import Categorical

_UNKNOWN = ('', 'none', 'nan', 'na', 'n/a', 'unknown', '-1')


def contexts_of(cameras: Any, encounters: Iterable[Any]) -> np.ndarray:
    """N×2 numbers, which are negative where unknown."""
    names = Categorical.of(map(str, encounters))
    is_unknown = names.mapped(lambda name: name.lower() in _UNKNOWN)
    return np.c_[cameras, np.where(is_unknown, -1, names.codes)]


def share_context(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether any known number along the last axis is the same in both."""
    return ((first == second) & (first >= 0)).any(-1)
