"""The training and evaluation loaders of ``GrainDataset``."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ..core.batch import Batch
from ..errors import ConfigError, DataError, warn
from ..keys import make_key, permutation, spread
from . import pipelines
from .records import RecordReader

_STATE_VERSION = 1
_READ_AHEAD = 4  # batches


class Records(Protocol):
    """What the loaders need of a dataset."""

    random_access: Any
    batched: bool
    shuffle: bool

    def __len__(self) -> int: ...

    def open(self) -> RecordReader: ...

    def read(self, indices: np.ndarray) -> list[Any]: ...

    def make_batch(self, records: list[Any], indices: np.ndarray, keys: np.ndarray) -> Batch: ...


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, size: int) -> np.ndarray:
    return permutation(make_key(seed, 'grain order', epoch), size)


class GrainTrainingLoader:
    """Gives each rank its slice of every global batch.

    An epoch's records are spread evenly over its steps, so that none is repeated or dropped and no
    rank is left with an empty batch. Without random access every rank reads the whole iterator:
    that costs reads, but keeps the ranks in step and makes one saved state fit them all.
    """

    def __init__(self, dataset: Records, batch_size: int, rank: int, world_size: int) -> None:
        self.dataset = dataset
        self.batch_size, self.rank, self.world_size = batch_size, rank, world_size
        self.seed = 0
        self._size = len(dataset)
        if min(self._size, batch_size) < world_size:
            raise ConfigError(
                f'GrainDataset has {self._size} records an epoch and {batch_size} a batch, which '
                f'is too few for {world_size} processes. Start fewer processes.'
            )
        self._steps = min(-(-self._size // batch_size), self._size // world_size)
        self._step = 0
        self._reader: RecordReader | None = None

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Batch]:
        """The rest of the current epoch."""
        return itertools.islice(self.batches(self._step), len(self) - self._step % len(self))

    def reseed(self, seed: int) -> None:
        self.seed = seed

    def signature(self) -> dict[str, Any]:
        indexed = self.dataset.random_access is not None
        return {
            'number of samples': self._size,
            'global batch size': self.batch_size,
            'steps in an epoch': self._steps,
            'shuffling': indexed and self.dataset.shuffle,
            'dataset fingerprint': f'Grain(indexed={indexed}, batched={self.dataset.batched})',
        }

    def state_dict(self) -> dict[str, Any]:
        position = self._reader and self._reader.get_state()
        return {'version': _STATE_VERSION, 'step': self._step, 'position': position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state.get('version') != _STATE_VERSION:
            raise DataError(
                f'The checkpoint has a Grain state of version {state.get("version")}, not '
                f'{_STATE_VERSION}. Use load_from to take only its weights.'
            )
        self.close()
        if state['position'] is not None:
            self._reader = self.dataset.open()
            self._reader.set_state(state['position'])
        self._step = state['step']

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        self._reader, self._step = None, 0

    def batches(self, start_step: int = 0) -> Iterator[Batch]:
        """Endless. Nothing is taken from an iterator early, so its state is always current."""
        if self.dataset.random_access is None:
            parts = self._read_in_order(start_step)
        else:
            steps = pipelines.import_grain().MapDataset.range(start_step, sys.maxsize)
            parts = pipelines.start(steps.map(self._read_by_index), _READ_AHEAD)
        try:
            for step, (records, indices) in enumerate(parts, start_step):
                first, last = self._my_slots(step)
                keys = spread(make_key(self.seed, 'grain', step), np.arange(first, last))
                self._step = step + 1
                yield self.dataset.make_batch(records, indices, keys)
        finally:
            pipelines.stop(parts)

    def _records_before(self, step: int) -> int:
        return step * self._size // self._steps

    def _my_slots(self, step: int) -> tuple[int, int]:
        size = self._records_before(step + 1) - self._records_before(step)
        return self.rank * size // self.world_size, (self.rank + 1) * size // self.world_size

    def _my_positions(self, step: int) -> np.ndarray:
        return np.arange(*self._my_slots(step)) + self._records_before(step) % self._size

    def _read_by_index(self, step: int) -> tuple[list[Any], np.ndarray]:
        epoch, indices = step // self._steps, self._my_positions(step)
        if self.dataset.shuffle:
            indices = _order(self.seed, epoch, self._size)[indices]
        return self.dataset.read(indices + epoch * self._size), indices

    def _read_in_order(self, start_step: int) -> Iterator[tuple[list[Any], np.ndarray]]:
        if self._reader is None or self._step > start_step:
            self.close()
            self._reader = self.dataset.open()
        if self._step < start_step:
            warn(f'No Grain state is saved for step {start_step}, so earlier records are reread.')
        for step in itertools.count(self._step):
            records = self._reader.read(self._records_before(step + 1) - self._records_before(step))
            if step >= start_step:
                yield records[slice(*self._my_slots(step))], self._my_positions(step)


class GrainEvaluationLoader:
    """Gives whole batches to the ranks in turn: each record once, with no padding."""

    def __init__(self, dataset: Records, batch_size: int, rank: int, world_size: int) -> None:
        self.dataset = dataset
        self.batch_size = max(1, batch_size // world_size)
        self._starts = range(0, len(dataset), self.batch_size)
        self._mine = self._starts[rank::world_size]

    def __len__(self) -> int:
        return len(self._mine)

    def __iter__(self) -> Iterator[Batch]:
        for records, indices in self._parts():
            yield self.dataset.make_batch(records, indices, spread(make_key('grain'), indices))

    def _indices(self, start: int) -> np.ndarray:
        return np.arange(start, min(start + self.batch_size, len(self.dataset)))

    def _parts(self) -> Iterator[tuple[list[Any], np.ndarray]]:
        if self.dataset.random_access is not None:
            starts = pipelines.import_grain().MapDataset.source(self._mine).map(self._indices)
            parts = starts.map(lambda indices: (self.dataset.read(indices), indices))
            yield from pipelines.start(parts, _READ_AHEAD)
            return
        with contextlib.closing(self.dataset.open()) as reader:
            for start in self._starts:
                indices = self._indices(start)
                records = list(itertools.islice(reader.rest_of_pass(), len(indices)))
                if len(records) < len(indices):
                    raise DataError(
                        f'The Grain pipeline ended after {start + len(records)} records, not '
                        f'{len(self.dataset)}. Correct the length of GrainDataset, or leave it out.'
                    )
                if start in self._mine:
                    yield records, indices
