"""How well a stranger matches a gallery, and so where to draw the line for "someone new"."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from ...errors import ConfigError, DataError, check_count

LEAST_IDENTITIES = 5
MOST_PHOTOS = 3000
PHOTOS_EACH = (1, 2, 4, 8, 16, 32)

_GALLERY_SIZES = 10
# A false-accept rate r is kept as its hazard, -log(1 - r), which adds up over a gallery's parts.
_LOG_HAZARDS = np.linspace(np.log(1e-5), np.log(7), 96)
# Two look-alikes match in photograph after photograph, so evidence is counted in such pairs.
_LEAST_PAIRS = 40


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
    return order[_places(dense[order]) < PHOTOS_EACH[-1]][:MOST_PHOTOS]


def _starts(identities: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.r_[True, identities[1:] != identities[:-1]])


def _places(identities: np.ndarray) -> np.ndarray:
    """Each row's position in its run of one identity."""
    starts = _starts(identities)
    return np.arange(len(identities)) - np.repeat(starts, np.diff([*starts, len(identities)]))


def _chance_of_being_best(others: int, size: int) -> np.ndarray:
    """For the nearest, second nearest... of ``others``: to be the best of ``size`` drawn."""
    beaten_by = np.arange(others - 1)
    steps = ((others - size - beaten_by) / (others - 1 - beaten_by)).clip(0)
    return size / others * np.cumprod(np.r_[1.0, steps])


class StrangerScores(nn.Module):
    """The cosine of a stranger's best match, for any size of gallery. Kept in a model's weights.

    Each photograph of the sample plays a stranger to galleries drawn from the other identities.
    Rates that are too small for the sample to show follow an exponential tail. A larger gallery
    counts as several independent ones, which errs towards "someone new".
    """

    sizes: torch.Tensor
    photos_each: torch.Tensor
    scores: torch.Tensor
    tails: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        shape = len(PHOTOS_EACH), _GALLERY_SIZES, len(_LOG_HAZARDS)
        self.register_buffer('photos_each', torch.zeros(shape[0]))
        self.register_buffer('sizes', torch.zeros(shape[1]))
        self.register_buffer('scores', torch.zeros(shape))  # as arctanh, which has no ceiling
        self.register_buffer('tails', torch.zeros(shape[0]))

    @property
    def fitted(self) -> bool:
        """Whether :meth:`threshold` can answer."""
        return bool(self.sizes.any())

    def forget(self) -> None:
        """For when the embeddings have changed."""
        self.sizes.zero_()

    @classmethod
    def of(cls, embeddings: np.ndarray, identities: Any) -> StrangerScores:
        """From the unit embeddings of identities that the model was not trained on."""
        identities = np.asarray(identities)
        rows = sample_photos(identities) if len(identities) else np.zeros(0, int)
        sample, scores = np.asarray(embeddings[rows], np.float32), cls()
        scores.fit(sample @ sample.T, identities[rows])
        return scores

    def fit(self, cosines: np.ndarray, identities: np.ndarray) -> None:
        """From the cosines of all pairs of the rows that :func:`sample_photos` gave."""
        if (count := len(np.unique(identities))) < LEAST_IDENTITIES:
            raise DataError(
                f'A threshold for strangers needs at least {LEAST_IDENTITIES} identities to '
                f'compare, but there are {count}.'
            )
        places = _places(identities)
        sizes = np.geomspace(1, count - 1, _GALLERY_SIZES).round().astype(int)
        own = np.cumsum(places == 0) - 1
        for at, each in enumerate(PHOTOS_EACH):
            enrolled = np.flatnonzero(places < each)
            best = np.maximum.reduceat(cosines[:, enrolled], _starts(own[enrolled]), axis=1)
            table, self.tails[at] = _tabulate(np.arctanh(best.clip(-0.9999, 0.9999)), own, sizes)
            self.scores[at] = torch.from_numpy(table)
            self.photos_each[at] = len(enrolled) / count
        self.sizes.copy_(torch.from_numpy(sizes))

    def threshold(self, false_accept_rate: float, identities: int, photos: int) -> float:
        """The cosine that a stranger's nearest photograph reaches at this rate.

        Args:
            false_accept_rate: The share of strangers' photographs that may be given a name.
            identities: The names in the gallery.
            photos: Its photographs, in all.
        """
        check_rate(false_accept_rate)
        each = check_count('photos', photos, check_count('identities', identities)) / identities
        if not self.fitted:
            raise DataError('The model has no threshold for strangers: it was not calibrated.')
        sizes, photos_each, scores, tails = (
            buffer.cpu().double().numpy()
            for buffer in (self.sizes, self.photos_each, self.scores, self.tails)
        )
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
