"""P × K batches by weight, and within a window of shards. A run is one identity's K rows."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ..core.table import Groups
from ..core.triplets import TripletShape
from ..errors import ConfigError
from ..keys import make_key, permutation
from .draws import Draws, apportion, fractions, pairs
from .samplers import TripletSampler

_SWAP_REACH = 64  # batches


class WeightedTripletSampler(TripletSampler):
    """Each identity has runs in proportion to its weight, and each set of a mix has its share.

    ``indices`` are those of ``draws`` that the rows stand for, and ``weights`` the rows' weights.
    """

    def __init__(
        self,
        groups: Groups,
        shape: TripletShape,
        cameras: np.ndarray | None,
        draws: Draws,
        indices: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        super().__init__(groups, shape, cameras)
        self.steps = math.ceil(draws.size / shape.size)
        self._parts = draws.parts[indices[groups.rows[groups.starts]]]
        self.expected_runs = np.bincount(groups.of_row, weights)
        self.expected_runs *= self.steps * shape.num_ids / self.expected_runs.sum()
        for part in np.unique(self._parts):
            own = self._parts == part
            self.expected_runs[own] = self._capped(part, self.expected_runs[own])

    def _capped(self, part: int, runs: np.ndarray) -> np.ndarray:
        """An identity has at most one run a step. The others of its set make up for it."""
        total, steps = runs.sum(), self.steps
        if total > len(runs) * steps * (1 + 1e-9):
            raise ConfigError(
                f'Set {part} of the mix is to give {total / steps:.3g} of the {self.shape.num_ids} '
                f'identities in a batch, but it has only {len(runs)}. Lower its weight, or num_ids.'
            )
        while (runs > steps).any():
            full = runs >= steps
            scale = (total - steps * full.sum()) / (runs[~full].sum() or 1)
            runs = np.where(full, steps, runs * scale)
        return runs

    def _plan_epoch(self, key: int) -> np.ndarray:
        runs = apportion(make_key(key, 5), self.expected_runs, self._parts)
        identities = permutation(make_key(key, 0), len(self.groups))
        identities = identities[np.argsort(self._parts[identities], kind='stable')]
        plan = self._deal(key, identities, runs[identities])
        # A line of the grid holds one set, which would always fall to the same rank.
        lines = fractions(make_key(key, 6), plan[..., 0].size).reshape(plan.shape[:2]).argsort(1)
        return np.take_along_axis(plan, lines[..., None], 1).reshape(self.steps, -1)


class WindowTripletSampler(TripletSampler):
    """Each run comes from one shard, and the runs keep to the window.

    Its groups are an identity's rows within one shard. ``whole`` is the sampler that there would
    be without a window, which says how many runs each identity has.
    """

    def __init__(
        self, whole: TripletSampler, cameras: np.ndarray | None, draws: Draws, indices: np.ndarray
    ) -> None:
        assert draws.shards is not None and draws.window is not None
        identities, shards = whole.groups, draws.shards[indices]
        super().__init__(Groups(pairs(identities.of_row, shards)), whole.shape, cameras)
        first = self.groups.rows[self.groups.starts]
        self._draws, self._index = draws, indices[first]
        self._identity, self._shard = identities.of_row[first], shards[first]
        self._refuse_unfit_shards(whole, draws.window)
        if isinstance(whole, WeightedTripletSampler):
            self.steps = len(whole)
            self._runs = (whole.expected_runs / identities.sizes)[
                self._identity
            ] * self.groups.sizes

    def _refuse_unfit_shards(self, whole: TripletSampler, window: int) -> None:
        if self._runs.sum() > 1.5 * whole._runs.sum():
            raise ConfigError(
                "With shuffle_window, an identity's images in a batch come from one shard, but "
                'these shards scatter each identity. Write them anew by identity, as "mmdata pack" '
                'does for a folder, or leave shuffle_window out.'
            )
        parts, in_reach = self._draws.parts[self._index], 0
        for part in np.unique(parts):
            held = np.unique(self._shard[parts == part], return_counts=True)[1]
            in_reach += held.mean() * min(window, len(held))
        if round(in_reach) < self.shape.num_ids:
            raise ConfigError(
                f'shuffle_window={window} holds about {round(in_reach)} identities at a time, and '
                f'a batch needs {self.shape.num_ids}. Raise shuffle_window.'
            )

    def _plan_epoch(self, key: int) -> np.ndarray:
        expected = self._runs * (self.steps * self.shape.num_ids / self._runs.sum())
        runs = apportion(make_key(key, 5), expected, self._draws.parts[self._index])
        groups = np.arange(len(runs))
        owner = groups.repeat(runs)
        order = self._draws.order(make_key(key, 6), self._index[owner])
        owner = owner[order]
        closes = np.zeros(self._shard.max() + 1, np.int64)
        np.maximum.at(closes, self._shard[owner], np.arange(len(owner)))
        chosen = _without_repeats(
            self._identity[owner].tolist(), closes[self._shard[owner]].tolist(), self.shape.num_ids
        )
        return self._cut(key, groups, runs)[order[chosen]].reshape(self.steps, -1)


def _without_repeats(identities: list[int], deadlines: list[int], width: int) -> list[int]:
    """Reorder runs so that no batch of ``width`` has an identity twice.

    A run that repeats one swaps with a later run, while its shard is open. Failing that, it gives
    way to a copy of the nearest run that fits.
    """
    runs, count = list(range(len(identities))), len(identities)
    for start in range(0, count, width):
        seen: set[int] = set()
        for at in range(start, start + width):
            if identities[runs[at]] in seen:
                later = range(at + 1, min(deadlines[runs[at]] + 1, at + _SWAP_REACH * width))
                swap = next((to for to in later if identities[runs[to]] not in seen), None)
                if swap is None:
                    runs[at] = _nearest_other(identities, at, seen)
                else:
                    runs[at], runs[swap] = runs[swap], runs[at]
            seen.add(identities[runs[at]])
    return runs


def _nearest_other(identities: list[int], at: int, seen: set[int]) -> int:
    around = itertools.zip_longest(range(at, -1, -1), range(at + 1, len(identities)))
    for run in itertools.chain.from_iterable(around):
        if run is not None and identities[run] not in seen:
            return run
    raise ConfigError(
        f'An epoch draws only {len(seen)} identities, too few for a batch. Even out the weights.'
    )
