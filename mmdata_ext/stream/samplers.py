"""Which rows make the global batch of a step. Each sampler is a pure function of (seed, step)."""

from __future__ import annotations

import math

import numpy as np

from ..core.redraw import Pool
from ..core.table import Groups
from ..core.triplets import TripletShape
from ..errors import ConfigError, check_choice
from ..keys import make_key, permutation, spread
from .draws import Draws, pairs


class Sampler:
    """The base of the samplers.

    Attributes:
        steps: In an epoch.
        pool: What a dropped row is replaced from.
        description: Differs when the order would. For a plain shuffle or none, True or False.
        splits_itself: It knows the ranks, so its batches are this rank's alone.
    """

    batch_size: int
    smallest_batch: int
    steps: int
    pool: Pool
    description: bool | str
    splits_itself = False
    _latest: tuple[int, np.ndarray] | None = None

    def __len__(self) -> int:
        return self.steps

    def indices(self, seed: int, step: int) -> np.ndarray:
        raise NotImplementedError

    def _plan_epoch(self, key: int) -> np.ndarray:
        raise NotImplementedError

    def _epoch(self, key: int) -> np.ndarray:
        """Remembers the plan of the latest epoch. One assignment, so threads may share it."""
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._plan_epoch(key)
        return latest[1]


class SubsetSampler(Sampler):
    """Another sampler's draws among ``rows``, in epochs that are ``repeats`` times as long."""

    def __init__(self, inner: Sampler, rows: np.ndarray, repeats: float, pool: Pool) -> None:
        self._inner, self._rows, self.pool = inner, rows, pool
        self.batch_size = self.smallest_batch = inner.batch_size
        self.steps = round(len(inner) * repeats)

    def indices(self, seed: int, step: int) -> np.ndarray:
        return self._rows[self._inner.indices(seed, step)]


class RowSampler(Sampler):
    """Each row once an epoch, in order or shuffled.

    ``last_batch`` says what becomes of the rows that do not fill a batch: ``'short'`` makes a
    smaller one, ``'drop'`` leaves them out, and ``'balance'`` is like ``'short'`` except that
    less than half a batch is shared evenly with the batch before.

    ``draws`` makes an epoch's rows, in place of the shuffle.
    """

    def __init__(
        self, size: int, batch_size: int, shuffle: bool, last_batch: str, draws: Draws | None = None
    ) -> None:
        check_choice('last_batch', last_batch, ('short', 'drop', 'balance'))
        self.pool, size = (draws.peers, draws.size) if draws else (size, size)
        self.size, self.batch_size, self.shuffle, self._draws = size, batch_size, shuffle, draws
        full, rest = divmod(size, batch_size)
        self.steps = full + (rest > 0 and last_batch != 'drop')
        if not self.steps:
            raise ConfigError(
                f'{size} samples do not fill one batch of {batch_size}. Lower the batch size.'
            )
        self._last_start = (self.steps - 1) * batch_size
        self._end = min(size, self.steps * batch_size)
        if last_batch == 'balance' and full and 0 < 2 * rest < batch_size:
            self._last_start = size - (batch_size + rest) // 2
        self.smallest_batch = self._end - self._last_start

    def _plan_epoch(self, key: int) -> np.ndarray:
        return self._draws.epoch(key) if self._draws else permutation(key, self.size)

    def indices(self, seed: int, step: int) -> np.ndarray:
        epoch, at = divmod(step, self.steps)
        start, stop = at * self.batch_size, min((at + 1) * self.batch_size, self._last_start)
        if at == self.steps - 1:
            start, stop = self._last_start, self._end
        if not self.shuffle:
            return np.arange(start, stop)
        return self._epoch(make_key(seed, epoch, 0))[start:stop].copy()


def _shuffled_within(groups: Groups, key: int) -> np.ndarray:
    """``groups.rows``, with each group's rows shuffled. The group fills a sort key's high bits."""
    bits = np.uint64(len(groups).bit_length())
    noise = spread(key, np.arange(len(groups.of_row))) >> bits
    return np.argsort(
        groups.of_row.astype(np.uint64) << (np.uint64(64) - bits) | noise, kind='stable'
    )


def _count_up(sizes: np.ndarray) -> np.ndarray:
    """``range(size)`` for each size, end to end."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


class TripletSampler(Sampler):
    """P distinct identities with K rows each, grouped by identity.

    An epoch shuffles each identity's rows and cuts them into runs of K, wrapping around to fill
    the last. The runs are dealt into a P × steps grid whose columns are the batches. So every
    row is seen, except from an identity with more runs than the epoch has steps.

    With ``cameras``, a run takes an identity's cameras in turn, so a rare camera's rows recur.
    """

    def __init__(
        self, groups: Groups, shape: TripletShape, cameras: np.ndarray | None = None
    ) -> None:
        self.groups, self.shape = groups, shape
        self.batch_size = self.smallest_batch = shape.size
        self._runs = -(-groups.sizes // shape.ins_per_id)
        self.steps = math.ceil(self._runs.sum() / shape.num_ids)
        self._views = None if cameras is None else Groups(pairs(groups.of_row, cameras))

    def indices(self, seed: int, step: int) -> np.ndarray:
        epoch, at = divmod(step, self.steps)
        return self._epoch(make_key(seed, epoch, 1))[at].copy()

    def _plan_epoch(self, key: int) -> np.ndarray:
        identities = permutation(make_key(key, 0), len(self.groups))
        runs = np.minimum(self._runs, self.steps)[identities]
        while missing := self.shape.num_ids * self.steps - runs.sum():
            runs[np.flatnonzero(runs < self.steps)[:missing]] += 1
        return self._deal(key, identities, runs).reshape(self.steps, -1)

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
        owner, run = np.repeat(owners, runs)[:, None], _count_up(runs)[:, None]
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
        row_view, row_depth = (
            shuffled.repeat(views.sizes[shuffled]),
            _count_up(views.sizes[shuffled]),
        )
        in_turn = np.lexsort((row_depth, group_of_view[row_view]))
        share = np.bincount(row_view[in_turn[_count_up(groups.sizes) < per_id]])
        chosen = in_turn[groups.starts[owner] + slot % groups.sizes[owner]]
        few = cameras.sizes[owner] < per_id
        view = np.where(few, row_view[chosen], view)
        depth = np.where(few, row_depth[chosen] + run * share[row_view[chosen]], depth)

        rows = _shuffled_within(views, make_key(key, 1))
        return rows[views.starts[view] + depth % views.sizes[view]]
