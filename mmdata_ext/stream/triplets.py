"""Batches of P identities × K images. A run is one identity's K rows."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ..core.table import Groups
from ..core.triplets import TripletShape, count_up
from ..datasets.source import Source
from ..errors import ConfigError
from ..keys import make_key, permutation, spread
from .draws import Draws, apportion, fractions, pairs
from .samplers import Sampler

_SWAP_REACH = 64  # batches


def triplet_sampler(
    source: Source, shape: TripletShape, draws: Draws | None, ranks: int
) -> TripletSampler:
    """The sampler that gives this shape from the source, under its weights and window."""
    weights = None if draws is None else draws.weights
    identities, rows = source.column('class_index'), np.arange(source.size)
    if source.positions is not None:
        # A wrapper may list one image many times, and a group must not hold it twice.
        _, rows, image = np.unique(source.positions, return_index=True, return_inverse=True)
        weights = None if weights is None else np.bincount(image, weights)
    if weights is not None:
        rows, weights = rows[weights > 0], weights[weights > 0]
    groups = Groups(identities[rows])
    shape.check(len(groups))
    if ranks > shape.size:
        raise ConfigError(
            f'{ranks} processes cannot share the {shape.size} images of a batch. Raise '
            'triplet_sampler.num_ids, or start fewer processes.'
        )
    cameras = source.column('camera', missing=-1)[rows] if shape.across_cameras else None
    if cameras is not None and (cameras == cameras[0]).all():
        cameras = None
    if cameras is None and shape.across_cameras is True:
        raise ConfigError(
            'triplet_sampler has across_cameras=True, but the data names no cameras, or only '
            'one. Give the list a camera column, or leave across_cameras out.'
        )
    sampler = TripletSampler(groups, shape, cameras)
    if draws and weights is not None:
        sampler.weigh(weights, draws.parts[rows], draws.size)
    if draws and draws.shards is not None:
        sampler = WindowTripletSampler(sampler, cameras, draws, rows)
    sampler.pool = groups
    if source.positions is not None or weights is not None:
        sampler.rows, sampler.pool = rows, Groups(identities)
        sampler.repeats = source.size / len(rows) if weights is None else 1
    notes = [draws.describe()] if draws else []
    sampler.description = ', '.join(notes + ['across cameras'] * (cameras is not None)) or True
    return sampler


def _shuffled_within(groups: Groups, key: int) -> np.ndarray:
    """``groups.rows``, with each group's rows shuffled. The group fills a sort key's high bits."""
    bits = np.uint64(len(groups).bit_length())
    noise = spread(key, np.arange(len(groups.of_row))) >> bits
    return np.argsort(
        groups.of_row.astype(np.uint64) << (np.uint64(64) - bits) | noise, kind='stable'
    )


class TripletSampler(Sampler):
    """P distinct identities with K rows each, grouped by identity.

    An epoch shuffles each identity's rows and cuts them into runs of K, wrapping around to fill
    the last. The runs are dealt into a P × steps grid whose columns are the batches. So every
    row is seen, except from an identity with more runs than the epoch has steps.

    With ``cameras``, a run takes an identity's cameras in turn, so a rare camera's rows recur.

    Attributes:
        rows: The dataset's index of each row of ``groups``, if they are not the same.
        repeats: How many grids make one of the dataset's epochs.
        runs: For each identity, in a grid. Under weights, on average.
        parts: Under weights, the set of the mix that each identity belongs to.
    """

    rows: np.ndarray | None = None
    repeats = 1.0
    parts: np.ndarray | None = None

    def __init__(
        self, groups: Groups, shape: TripletShape, cameras: np.ndarray | None = None
    ) -> None:
        self.groups, self.shape = groups, shape
        self.batch_size = self.smallest_batch = shape.size
        self.runs = -(-groups.sizes // shape.ins_per_id)
        self.steps = math.ceil(self.runs.sum() / shape.num_ids)
        self._views = None if cameras is None else Groups(pairs(groups.of_row, cameras))

    def __len__(self) -> int:
        return round(self.steps * self.repeats)

    def indices(self, seed: int, step: int) -> np.ndarray:
        epoch, at = divmod(step, self.steps)
        batch = self._epoch(make_key(seed, epoch, 1))[at]
        return batch.copy() if self.rows is None else self.rows[batch]

    def weigh(self, weights: np.ndarray, parts: np.ndarray, draws: int) -> None:
        """Give each identity runs in proportion to its rows' weights, and each set its share."""
        groups, num_ids = self.groups, self.shape.num_ids
        self.steps = steps = math.ceil(draws / self.shape.size)
        self.parts = parts[groups.rows[groups.starts]]
        self.runs = np.bincount(groups.of_row, weights)
        self.runs *= steps * num_ids / self.runs.sum()
        for part in np.unique(self.parts):
            runs = self.runs[self.parts == part]
            if (total := runs.sum()) > len(runs) * steps * (1 + 1e-9):
                raise ConfigError(
                    f'Set {part} of the mix is to give {total / steps:.3g} of the {num_ids} '
                    f'identities in a batch, but it has only {len(runs)}. Lower its weight, or '
                    'num_ids.'
                )
            while (runs > steps).any():  # at most one run a step; the others make up for it
                full = runs >= steps
                scale = (total - steps * full.sum()) / (runs[~full].sum() or 1)
                runs = np.where(full, steps, runs * scale)
            self.runs[self.parts == part] = runs

    def _plan_epoch(self, key: int) -> np.ndarray:
        identities = permutation(make_key(key, 0), len(self.groups))
        if self.parts is None:
            runs = np.minimum(self.runs, self.steps)[identities]
            while missing := self.shape.num_ids * self.steps - runs.sum():
                runs[np.flatnonzero(runs < self.steps)[:missing]] += 1
            return self._deal(key, identities, runs).reshape(self.steps, -1)
        identities = identities[np.argsort(self.parts[identities], kind='stable')]
        runs = apportion(make_key(key, 5), self.runs, self.parts)
        plan = self._deal(key, identities, runs[identities])
        # A line of the grid holds one set, which would always fall to the same rank.
        lines = fractions(make_key(key, 6), plan[..., 0].size).reshape(plan.shape[:2]).argsort(1)
        return np.take_along_axis(plan, lines[..., None], 1).reshape(self.steps, -1)

    def _deal(self, key: int, identities: np.ndarray, runs: np.ndarray) -> np.ndarray:
        steps, per_id = self.steps, self.shape.ins_per_id
        rows = self._cut(key, identities, runs).reshape(-1, steps, per_id)
        plan = np.empty((steps, self.shape.num_ids, per_id), np.int64)
        owner_above = np.full(steps, -1)
        for line, owners in enumerate(np.repeat(identities, runs).reshape(-1, steps)):
            columns = permutation(make_key(key, 2, line), steps)
            # The first identity may go on from the line above, and must avoid its columns there.
            free = np.flatnonzero(owner_above[columns] != owners[0])[: np.sum(owners == owners[0])]
            rest = np.delete(columns, free)
            rest = rest[permutation(make_key(key, 3, line), len(rest))]
            columns = np.concatenate([columns[free], rest])
            plan[columns, line], owner_above[columns] = rows[line], owners
        return plan

    def _cut(self, key: int, owners: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """So many runs of each of these groups, as (runs, K) rows."""
        groups, per_id = self.groups, self.shape.ins_per_id
        owner, run = np.repeat(owners, runs)[:, None], count_up(runs)[:, None]
        if self._views is not None:
            return self._cut_across_cameras(key, self._views, owner, run)
        places = (run * per_id + np.arange(per_id)) % groups.sizes[owner]
        return _shuffled_within(groups, make_key(key, 1))[groups.starts[owner] + places]

    def _cut_across_cameras(
        self, key: int, views: Groups, owner: np.ndarray, run: np.ndarray
    ) -> np.ndarray:
        """A view is one group's rows from one camera."""
        groups, per_id = self.groups, self.shape.ins_per_id
        slot, group_of_view = np.arange(per_id), groups.of_row[views.rows[views.starts]]
        cameras = Groups(group_of_view)
        shuffled = _shuffled_within(cameras, make_key(key, 4))

        # With K cameras or more, the runs go round them, taking one row from each.
        depth, turn = np.divmod(run * per_id + slot, cameras.sizes[owner])
        view = shuffled[cameras.starts[owner] + turn]

        # With fewer, every run has the shares of the first K rows, when cameras take turns.
        sizes = views.sizes[shuffled]
        row_view, row_depth = shuffled.repeat(sizes), count_up(sizes)
        in_turn = np.lexsort((row_depth, group_of_view[row_view]))
        share = np.bincount(row_view[in_turn[count_up(groups.sizes) < per_id]])
        chosen = in_turn[groups.starts[owner] + slot % groups.sizes[owner]]
        few = cameras.sizes[owner] < per_id
        view = np.where(few, row_view[chosen], view)
        depth = np.where(few, row_depth[chosen] + run * share[row_view[chosen]], depth)

        rows = _shuffled_within(views, make_key(key, 1))
        return rows[views.starts[view] + depth % views.sizes[view]]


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
        if whole.parts is not None:
            self.steps = whole.steps
            self.runs = (whole.runs / identities.sizes)[self._identity] * self.groups.sizes

    def _refuse_unfit_shards(self, whole: TripletSampler, window: int) -> None:
        if self.runs.sum() > 1.5 * (-(-whole.groups.sizes // self.shape.ins_per_id)).sum():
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
        expected = self.runs * (self.steps * self.shape.num_ids / self.runs.sum())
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
