"""Make a split where the data has none.

A name's side follows from the name alone, so adding data moves nothing. Names that differ only in
a number are dealt out ten at a time, which gives each side its exact share of a numbered series.
"""

from __future__ import annotations

import hashlib
import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..errors import ConfigError, DataError
from ..keys import fold, make_key, uniform

VAL_SHARE, TEST_SHARE = 0.1, 0.2

_Name = TypeVar('_Name', int, str)
_SERIES = 10
_LAST_NUMBER = re.compile(r'[0-9]{1,18}(?=[^0-9]*$)')


def hold_out(names: Iterable[_Name], count: int) -> list[_Name]:
    """``count`` of the names, by their hash, so that it is the same on any machine."""
    return sorted(names, key=make_key)[:count]


def positions(names: Sequence[str], purpose: str = 'split') -> np.ndarray:
    """A place in [0, 1) for each name. Each ten of a numbered series get one in every tenth."""
    digests, serials = bytearray(), []
    for name in names:
        name = unicodedata.normalize('NFC', name)
        number = _LAST_NUMBER.search(name)
        series = f'{name[: number.start()]}\0{name[number.end() :]}' if number else name
        digests += hashlib.blake2b(series.encode(errors='surrogatepass'), digest_size=8).digest()
        serials.append(int(number[0]) if number else 0)
    tens, ones = np.divmod(np.array(serials, np.int64), _SERIES)
    keys = fold(fold(np.frombuffer(digests, '<u8'), purpose), tens)
    own = fold(keys, ones)
    tenth = sum(fold(keys, np.full_like(ones, other)) < own for other in range(_SERIES))
    return (tenth + uniform(fold(own, 'within'))) / _SERIES


@dataclass(frozen=True)
class SplitPlan:
    """The arguments that every dataset takes for a made split. None leaves one at its default.

    Attributes:
        val_share: The share for validation, where the data has no such split.
        test_share: The same for testing.
        fold: ``(k, n)`` cuts what is not for testing into n parts. Part k, from 0, is ``val``.
    """

    val_share: float | None = None
    test_share: float | None = None
    fold: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for what, share in (('val_share', self.val_share), ('test_share', self.test_share)):
            if share is not None and not (isinstance(share, numbers.Real) and 0 <= share < 1):
                raise ConfigError(f'{what} must be at least 0 and below 1, not {share!r}.')
        if sum(self._shares()) >= 1:
            raise ConfigError('val_share and test_share leave nothing to train on. Lower one.')
        if self.fold is not None:
            object.__setattr__(self, 'fold', _parse_fold(self.fold))

    @property
    def is_asked_for(self) -> bool:
        return (self.val_share, self.test_share, self.fold) != (None, None, None)

    def _shares(self) -> tuple[float, float]:
        val = VAL_SHARE if self.val_share is None else self.val_share
        return 0 if self.fold else val, TEST_SHARE if self.test_share is None else self.test_share

    def sides(
        self,
        names: Sequence[str],
        make: Sequence[str] = ('val', 'test'),
        classes: np.ndarray | None = None,
        what: str = 'items',
    ) -> np.ndarray:
        """``'train'``, ``'val'`` or ``'test'`` for each of the distinct ``names``.

        Only two things overrule a name's own place, both in very small sets: no side stays empty,
        and each of ``classes`` keeps something to train on.

        Args:
            make: The sides to make. Leave out those that the data has.
            what: What the names are, for an error.
        """
        val, test = self._shares()
        parts = [('test', test)] if 'test' in make and test else []
        rest = 1 - sum(share for _, share in parts)
        if self.fold:
            own, count = self.fold
            parts += [('val' if k == own else 'train', rest / count) for k in range(count)]
        else:
            parts += [('val', val)] if 'val' in make and val else []
            parts += [('train', 1 - sum(share for _, share in parts))]
        if len(names) < len(parts):
            raise DataError(
                f'Cannot divide {len(names)} {what} into {len(parts)} parts '
                f'({", ".join(side for side, _ in parts)}). Add data, or ask for fewer parts.'
            )
        place = positions(names)
        edges = np.cumsum([share for _, share in parts])
        part = np.searchsorted(edges[:-1], place, side='right')
        if classes is not None:
            # Which fold is held out must not change the folds.
            trainable = part >= len(parts) - (self.fold[1] if self.fold else 1)
            for label in np.setdiff1d(classes, classes[trainable]):
                members = np.flatnonzero(classes == label)
                part[members[place[members].argmax()]] = len(parts) - 1
        for empty in (at for at in range(len(parts)) if at not in part):
            # The test side must not depend on how the rest is divided.
            is_test = parts[empty][0] == 'test'
            members = np.flatnonzero(is_test | (part == np.bincount(part).argmax()))
            if classes is not None:
                members = members[classes[members] == np.bincount(classes[members]).argmax()]
            distance = place[members] if is_test else np.abs(place[members] - edges[empty])
            part[members[distance.argmin()]] = empty
        return np.array([side for side, _ in parts])[part]


def _parse_fold(value: Any) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, list | tuple) else ()
    whole = len(pair) == 2 and all(isinstance(number, numbers.Integral) for number in pair)
    if not whole or not 2 <= pair[1] <= 1000 or not 0 <= pair[0] < pair[1]:
        raise ConfigError(
            f'fold must be (k, n), with n from 2 to 1000 and k from 0 to n - 1, not {value!r}.'
        )
    return int(pair[0]), int(pair[1])


def linked(owners: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the lowest owner that shared groups tie its own to. Both count from 0."""
    leader = list(range(int(owners.max()) + 1))

    def lead(owner: int) -> int:
        while leader[owner] != owner:
            leader[owner] = leader[leader[owner]]
            owner = leader[owner]
        return owner

    first_owner: dict[int, int] = {}
    for owner, group in set(zip(owners.tolist(), groups.tolist())):
        low, high = sorted((lead(owner), lead(first_owner.setdefault(group, owner))))
        leader[high] = low
    return np.array([lead(owner) for owner in range(len(leader))])[owners]
