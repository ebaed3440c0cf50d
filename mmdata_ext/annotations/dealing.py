"""Deal named units out to train, val and test. A unit's side follows from its own name."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..core.columns import Categorical
from ..keys import fold, uniform
from .spec import Splitting

_SERIES = 10
_LAST_NUMBER = re.compile(r'[0-9]{1,18}(?=[^0-9]*$)')


def positions(names: Sequence[str]) -> np.ndarray:
    """A place in [0, 1) for each name.

    Each ten of a numbered series get one in every tenth, so that each side has its exact share.
    """
    digests, serials = bytearray(), []
    for name in names:
        name = unicodedata.normalize('NFC', name)
        number = _LAST_NUMBER.search(name)
        series = f'{name[: number.start()]}\0{name[number.end() :]}' if number else name
        digests += hashlib.blake2b(series.encode(errors='surrogatepass'), digest_size=8).digest()
        serials.append(int(number[0]) if number else 0)
    tens, ones = np.divmod(np.array(serials, np.int64), _SERIES)
    keys = fold(fold(np.frombuffer(digests, '<u8'), 'split'), tens)
    own = fold(keys, ones)
    tenth = sum(fold(keys, np.full_like(ones, other)) < own for other in range(_SERIES))
    return (tenth + uniform(fold(own, 'within'))) / _SERIES


def shares_of(splitting: Splitting) -> list[tuple[str, float]]:
    """Each stretch of [0, 1), from its start: the side that it is for, and its length."""
    parts = [('test', splitting.test_share)] if splitting.test_share else []
    rest = 1 - (splitting.test_share or 0)
    if splitting.fold:
        own, count = splitting.fold
        return parts + [('val' if k == own else 'train', rest / count) for k in range(count)]
    parts += [('val', splitting.val_share)] if splitting.val_share else []
    return [*parts, ('train', 1 - sum(share for _, share in parts))]


def deal(
    place: np.ndarray,
    splitting: Splitting,
    classes: np.ndarray | None = None,
    least: int = 1,
    counts: np.ndarray | None = None,
) -> np.ndarray:
    """The side of each unit. There are at least as many units as stretches.

    Two things overrule a unit's place, both only in very small sets: each of ``classes`` keeps a
    unit to train on, and each stretch gets ``least`` of the units that the mask ``counts`` has.
    """
    sides, shares = zip(*shares_of(splitting))
    edges = np.cumsum(shares)
    part = np.searchsorted(edges[:-1], place, side='right')
    if classes is not None:
        # Which fold is held out must not change the folds.
        trainable = part >= len(sides) - (splitting.fold[1] if splitting.fold else 1)
        for label in np.setdiff1d(classes, classes[trainable]):
            members = np.flatnonzero(classes == label)
            part[members[place[members].argmax()]] = len(sides) - 1
    if counts is None or counts.sum() < len(sides):
        counts = np.ones(len(place), bool)
    for at, side in enumerate(sides):
        while (sizes := np.bincount(part[counts], minlength=len(sides)))[at] < min(
            least, counts.sum() // len(sides)
        ):
            # The test side must not depend on how the rest is divided.
            donors = part != at if side == 'test' else part == sizes.argmax()
            members = np.flatnonzero(donors & counts)
            if classes is not None:
                members = members[classes[members] == np.bincount(classes[members]).argmax()]
            distance = place[members] if side == 'test' else np.abs(place[members] - edges[at])
            part[members[distance.argmin()]] = at
    return np.array(sides)[part]


def tied(owners: np.ndarray, ties: list[np.ndarray]) -> np.ndarray:
    """For each row, the lowest owner that equal values in any of ``ties`` connect its own to."""
    left, right = [owners], [owners]
    for values in ties:
        _, first, same = np.unique(values, return_index=True, return_inverse=True)
        left.append(owners)
        right.append(owners[first][same])
    edges, count = (np.concatenate(left), np.concatenate(right)), int(owners.max()) + 1
    graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), (count, count))
    component = sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.unique(component, return_index=True)[1][component][owners]


def class_of_unit(unit: np.ndarray, labels: Categorical | None) -> np.ndarray | None:
    """A group with several classes counts for the last in sorted order."""
    if labels is None:
        return None
    classes = np.zeros(unit.max() + 1, np.int64)
    np.maximum.at(classes, unit, np.argsort(np.argsort(labels.texts))[labels.codes])
    return classes
