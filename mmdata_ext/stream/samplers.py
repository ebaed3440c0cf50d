"""Which rows make the global batch of a step. Each sampler is a pure function of (seed, step)."""

from __future__ import annotations

import numpy as np

from ..core.redraw import Pool
from ..errors import ConfigError, check_choice
from ..keys import make_key, permutation
from .draws import Draws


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
