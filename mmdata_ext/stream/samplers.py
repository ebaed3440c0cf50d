"""Which rows make the global batch of a step. Each sampler is a pure function of (seed, step)."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..core.table import Groups
from ..core.triplets import TripletShape
from ..errors import ConfigError, check_choice
from ..keys import make_key, permutation, spread


class _EpochPlan:
    """Remembers the plan of the latest epoch. One assignment, so threads may share it."""

    def __init__(self) -> None:
        self._latest: tuple[int, np.ndarray] | None = None

    def get(self, key: int, make: Callable[[int], np.ndarray]) -> np.ndarray:
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, make(key)
        return latest[1]


class RowSampler:
    """Each row once an epoch, in order or shuffled.

    ``last_batch`` says what becomes of the rows that do not fill a batch: ``'short'`` makes a
    smaller one, ``'drop'`` leaves them out, and ``'balance'`` is like ``'short'`` except that
    less than half a batch is shared evenly with the batch before.
    """

    def __init__(self, size: int, batch_size: int, shuffle: bool, last_batch: str) -> None:
        check_choice('last_batch', last_batch, ('short', 'drop', 'balance'))
        self.size, self.batch_size, self.shuffle = size, batch_size, shuffle
        full, rest = divmod(size, batch_size)
        self._steps = full + (rest > 0 and last_batch != 'drop')
        if not self._steps:
            raise ConfigError(
                f'{size} samples do not fill one batch of {batch_size}. Lower the batch size.'
            )
        self._last_start = (self._steps - 1) * batch_size
        self._end = min(size, self._steps * batch_size)
        if last_batch == 'balance' and full and 0 < 2 * rest < batch_size:
            self._last_start = size - (batch_size + rest) // 2
        self._plan = _EpochPlan()

    def __len__(self) -> int:
        return self._steps

    @property
    def smallest_batch(self) -> int:
        return self._end - self._last_start

    def indices(self, seed: int, step: int) -> np.ndarray:
        epoch, at = divmod(step, self._steps)
        start, stop = at * self.batch_size, min((at + 1) * self.batch_size, self._last_start)
        if at == self._steps - 1:
            start, stop = self._last_start, self._end
        if not self.shuffle:
            return np.arange(start, stop)
        order = self._plan.get(make_key(seed, epoch, 0), lambda key: permutation(key, self.size))
        return order[start:stop].copy()


class TripletSampler:
    """P distinct identities with K rows each, grouped by identity.

    An epoch shuffles each identity's rows and cuts them into runs of K, wrapping around to fill
    the last. The runs are dealt into a P × steps grid whose columns are the batches. So every
    row is seen, except from an identity with more runs than the epoch has steps.
    """

    def __init__(self, groups: Groups, shape: TripletShape) -> None:
        self.groups, self.shape = groups, shape
        self.batch_size = self.smallest_batch = shape.size
        runs = -(-groups.sizes // shape.ins_per_id)
        self._steps = math.ceil(runs.sum() / shape.num_ids)
        self._runs = np.minimum(runs, self._steps)
        self._plan = _EpochPlan()

    def __len__(self) -> int:
        return self._steps

    def indices(self, seed: int, step: int) -> np.ndarray:
        epoch, at = divmod(step, self._steps)
        return self._plan.get(make_key(seed, epoch, 1), self._plan_epoch)[at].copy()

    def _plan_epoch(self, key: int) -> np.ndarray:
        groups, steps, per_id = self.groups, self._steps, self.shape.ins_per_id
        identities = permutation(make_key(key, 0), len(groups))
        runs = self._runs[identities]
        while missing := self.shape.num_ids * steps - runs.sum():
            runs[np.flatnonzero(runs < steps)[:missing]] += 1
        owner = np.repeat(identities, runs)
        run_number = np.arange(len(owner)) - np.repeat(np.cumsum(runs) - runs, runs)

        # The identity fills the high bits, so one sort shuffles within each identity.
        bits = np.uint64(len(groups).bit_length())
        noise = spread(make_key(key, 1), np.arange(len(groups.of_row))) >> bits
        shuffled = np.argsort(
            groups.of_row.astype(np.uint64) << (np.uint64(64) - bits) | noise, kind='stable'
        )
        places = (run_number[:, None] * per_id + np.arange(per_id)) % groups.sizes[owner, None]
        rows = shuffled[groups.starts[owner, None] + places].reshape(-1, steps, per_id)

        plan = np.empty((steps, self.shape.num_ids, per_id), np.int64)
        owner_above = np.full(steps, -1)
        for line, owners in enumerate(owner.reshape(-1, steps)):
            columns = permutation(make_key(key, 2, line), steps)
            # The first identity may go on from the line above, and must avoid its columns there.
            free = np.flatnonzero(owner_above[columns] != owners[0])[: np.sum(owners == owners[0])]
            rest = np.delete(columns, free)
            rest = rest[permutation(make_key(key, 3, line), len(rest))]
            columns = np.concatenate([columns[free], rest])
            plan[columns, line], owner_above[columns] = rows[line], owners
        return plan.reshape(steps, -1)
