"""How well a stranger matches a gallery, and so where to draw the line for "someone new"."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..errors import ConfigError, DataError, check_count

LEAST_IDENTITIES = 5
MOST_PHOTOS = 3000
PHOTOS_EACH = (1, 2, 4, 8, 16, 32)

_GALLERY_SIZES = 10
# A false-accept rate r is kept as its hazard, -log(1 - r), which adds up over a gallery's parts.
_LOG_HAZARDS = np.linspace(np.log(1e-5), np.log(7), 96)
# Two look-alikes match in photograph after photograph, so evidence is counted in such pairs.
_LEAST_PAIRS = 40
_EACH = len(PHOTOS_EACH)
SHAPES = (_EACH,), (_GALLERY_SIZES,), (_EACH, _GALLERY_SIZES, len(_LOG_HAZARDS)), (_EACH,)


def check_rate(rate: Any) -> None:
    if not isinstance(rate, int | float) or not 0 < rate < 1:
        raise ConfigError(
            f'The false-accept rate must lie between 0 and 1, such as 0.05 for 5%, not {rate!r}.'
        )


def sample_photos(identities: np.ndarray) -> np.ndarray:
    """Rows of as many random identities as can be compared at once, each identity's together."""
    random = np.random.default_rng(0)
    dense = np.unique(identities, return_inverse=True)[1]
    order = np.lexsort((random.random(len(dense)), random.permutation(dense.max() + 1)[dense]))
    return order[places_in_runs(dense[order]) < PHOTOS_EACH[-1]][:MOST_PHOTOS]


def _starts(identities: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.r_[True, identities[1:] != identities[:-1]])


def places_in_runs(identities: np.ndarray) -> np.ndarray:
    """Each row's position in its run of one identity."""
    starts = _starts(identities)
    return np.arange(len(identities)) - np.repeat(starts, np.diff([*starts, len(identities)]))


def _chance_of_being_best(others: int, size: int) -> np.ndarray:
    """For the nearest, second nearest... of ``others``: to be the best of ``size`` drawn."""
    beaten_by = np.arange(others - 1)
    steps = ((others - size - beaten_by) / (others - 1 - beaten_by)).clip(0)
    return size / others * np.cumprod(np.r_[1.0, steps])


class StrangerTable(NamedTuple):
    """The similarity of a stranger's best match, for any size of gallery.

    Each photograph of the sample plays a stranger to galleries drawn from the other identities.
    Rates that are too small for the sample to show follow an exponential tail. A larger gallery
    counts as several independent ones, which errs towards "someone new".
    """

    photos_each: np.ndarray
    sizes: np.ndarray
    scores: np.ndarray  # as arctanh, which has no ceiling
    tails: np.ndarray

    @classmethod
    def of(cls, embeddings: np.ndarray, identities: Any) -> StrangerTable:
        """From the unit embeddings of identities that the model was not trained on."""
        identities = np.asarray(identities)
        if (count := len(np.unique(identities))) < LEAST_IDENTITIES:
            raise DataError(
                f'A threshold for strangers needs at least {LEAST_IDENTITIES} identities to '
                f'compare, but there are {count}.'
            )
        rows = sample_photos(identities)
        return cls.fit(embeddings[rows] @ embeddings[rows].T, identities[rows])

    @classmethod
    def fit(cls, similarities: np.ndarray, identities: np.ndarray) -> StrangerTable:
        """From all pairs of the rows that :func:`sample_photos` gave, or of the first of them."""
        places, table = places_in_runs(identities), cls(*map(np.zeros, SHAPES))
        own = np.cumsum(places == 0) - 1
        sizes = np.geomspace(1, own[-1], _GALLERY_SIZES).round().astype(int)
        for at, each in enumerate(PHOTOS_EACH):
            enrolled = np.flatnonzero(places < each)
            best = np.maximum.reduceat(similarities[:, enrolled], _starts(own[enrolled]), axis=1)
            best = np.arctanh(best.clip(-0.9999, 0.9999))
            table.scores[at], table.tails[at] = _tabulate(best, own, sizes)
            table.photos_each[at] = len(enrolled) / (own[-1] + 1)
        return table._replace(sizes=sizes)

    def flatten(self) -> np.ndarray:
        """As one row of numbers, for a file."""
        return np.hstack([part.ravel() for part in self]).astype(np.float32)

    @classmethod
    def unflatten(cls, numbers: Any) -> StrangerTable:
        parts = np.split(np.asarray(numbers, 'f4'), np.cumsum([*map(math.prod, SHAPES)])[:-1])
        return cls(*map(np.reshape, parts, SHAPES))

    def threshold(self, false_accept_rate: float, identities: int, photos: int) -> float:
        """The similarity that a stranger's nearest photograph reaches at this rate.

        Args:
            false_accept_rate: The share of strangers' photographs that may be given a name.
            identities: The names in the gallery.
            photos: Its photographs, in all.
        """
        check_rate(false_accept_rate)
        each = check_count('photos', photos, check_count('identities', identities)) / identities
        photos_each, sizes, scores, tails = (part.astype(float) for part in self)
        galleries = max(identities / sizes[-1], 1) * max(each / photos_each[-1], 1)
        hazard = np.log(-np.log1p(-false_accept_rate) / galleries)
        by_each = [
            np.interp(
                np.log(identities),
                np.log(sizes),
                [np.interp(hazard, _LOG_HAZARDS, row) for row in table],
            )
            + tail * max(_LOG_HAZARDS[0] - hazard, 0)
            for table, tail in zip(scores, tails)
        ]
        return float(np.tanh(np.interp(np.log(each), np.log(photos_each), by_each)))


def _tabulate(best: np.ndarray, own: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, float]:
    """The score at each gallery size and hazard, and its growth for each e-fold drop in hazard.

    ``best`` has each stranger's score against each identity, of which ``own`` is its own.
    """
    strangers, others = len(best), best.shape[1] - 1
    best[np.arange(strangers), own] = np.inf
    matched = np.argsort(-best, axis=1)[:, 1:]
    ranked = np.take_along_axis(best, matched, 1)
    order = np.argsort(-ranked, axis=None, kind='stable')
    scores, ranks = ranked.ravel()[order].astype(float), order % others
    pairs = np.minimum(matched, own[:, None]) * (others + 1) + np.maximum(matched, own[:, None])
    firsts = np.sort(np.unique(pairs.ravel()[order], return_index=True)[1])
    few = min(firsts[min(_LEAST_PAIRS, len(firsts) // 4)], len(scores) // 8)
    many = min(16 * few, len(scores) // 2)
    tail = float(scores[few] - scores[many]) / np.log((many + 1) / (few + 1))
    table = []
    for size in sizes:
        rates = np.cumsum(_chance_of_being_best(others, size)[ranks]) / strangers
        hazards = np.maximum(_LOG_HAZARDS, np.log(-np.log1p(-min(rates[few], 0.5))))
        reached = np.searchsorted(rates, -np.expm1(-np.exp(hazards))).clip(max=len(scores) - 1)
        table.append(scores[reached] + tail * (hazards - _LOG_HAZARDS))
    return np.array(table), tail
