"""Make a split where the data has none."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from ..keys import make_key

_Name = TypeVar('_Name', int, str)


def hold_out(names: Iterable[_Name], count: int) -> list[_Name]:
    """``count`` of the names, by their hash, so that it is the same on any machine."""
    return sorted(names, key=make_key)[:count]
