"""A batch as a pure function of (seed, step)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from mmengine.dataset import pseudo_collate

from ..core.batch import Batch, RowsDropped, count_rows, take_rows
from ..core.protocols import Sampler
from ..core.redraw import note_all_skipped, read_redrawing
from ..core.table import Groups
from ..errors import ConfigError, DataError, check_count
from ..keys import make_key, spread
from ..registry import DATASETS
from .leaves import Source
from .samplers import RowSampler, TripletSampler

SKIPPED = 'num_skipped'


class Stream:
    """``stream[step]`` is this rank's part of that step's global batch, as a dict of columns.

    Steps go on past ``len(stream)``, which is one epoch. With ``skip_broken`` on the dataset, the
    column ``num_skipped`` sums to the number of broken files met in the batch.

    Args:
        dataset: Any map-style dataset, or its config.
        batch_size: Over all ranks. A dataset with ``triplet_sampler`` needs none.
        seed: Decides the order and every augmentation.
        rank: Which contiguous part of each batch to read.
        world_size: The number of parts.
        shuffle: False reads the rows in order, and never replaces one.
        last_batch: For rows that do not fill a batch: ``'short'``, ``'drop'``, or ``'balance'``,
            which shares less than half a batch evenly with the batch before.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        shuffle: bool = True,
        last_batch: str = 'short',
    ) -> None:
        self.world_size = check_count('world_size', world_size)
        self.rank = check_count('rank', rank, least=0)
        if rank >= world_size:
            raise ConfigError(f'rank must be below world_size={world_size}, not {rank}.')
        self.dataset = DATASETS.build(dataset) if isinstance(dataset, Mapping) else dataset
        self.source = Source(self.dataset)
        self.seed = check_count('seed', seed, least=0)
        self.shuffle, self.last_batch = shuffle, last_batch
        self._distinct: np.ndarray | None = None
        self._pool: int | Groups = self.source.size
        self.sampler = self._make_sampler(batch_size)
        self.batch_size = self.sampler.batch_size

    def _make_sampler(self, batch_size: int | None) -> Sampler:
        source, shape = self.source, self.source.traits.triplet_shape
        if shape is None:
            size = check_count('batch_size', batch_size)
            if size % self.world_size:
                lower = size - size % self.world_size
                raise ConfigError(
                    f'{self.world_size} processes cannot share a global batch of {size} evenly. '
                    f'Use {f"{lower} or " if lower else ""}{lower + self.world_size}.'
                )
            shuffle = self.shuffle and not source.traits.draws_from_keys
            return RowSampler(source.size, size, shuffle, self.last_batch)
        if batch_size not in (None, shape.size):
            raise ConfigError(
                f'triplet_sampler makes a global batch of {shape.num_ids} × {shape.ins_per_id} = '
                f'{shape.size}, not {batch_size}. Leave the batch size out.'
            )
        if not self.shuffle:
            raise ConfigError('triplet_sampler draws at random. To read in order, set it to None.')
        identities = source.column('class_index')
        self._pool = groups = Groups(identities)
        if source.positions is not None:
            # A wrapper may list one image many times, and a group must not hold it twice.
            self._distinct = np.unique(source.positions, return_index=True)[1]
            groups = Groups(identities[self._distinct])
        shape.check(len(groups), self.world_size)
        return TripletSampler(groups, shape)

    def __len__(self) -> int:
        repeats = 1 if self._distinct is None else self.source.size / len(self._distinct)
        return round(len(self.sampler) * repeats)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return (
            f'Stream({type(self.dataset).__name__}[{self.source.size}], '
            f'batch_size={self.batch_size}, seed={self.seed}, rank={self.rank}, '
            f'world_size={self.world_size}, shuffle={self.shuffle}, last_batch={self.last_batch!r})'
        )

    def indices(self, step: int) -> np.ndarray:
        """The dataset's indices in the global batch of ``step``."""
        if step < 0:
            raise IndexError(f'Steps start at 0, so there is no step {step}.')
        indices = self.sampler.indices(self.seed, int(step))
        return indices if self._distinct is None else self._distinct[indices]

    def __getitem__(self, step: int) -> Batch:
        indices = self.indices(step)
        start, stop = (
            len(indices) * part // self.world_size for part in (self.rank, self.rank + 1)
        )
        slots = np.arange(start, max(stop, start + 1))
        keys = spread(make_key(self.seed, step, 2), slots)
        traits = self.source.traits
        if self.shuffle and not traits.test_mode:
            batch, skipped = read_redrawing(
                self.source.read, indices[slots], keys, self._pool, traits.max_refetch
            )
        else:
            batch, skipped = self._read_leaving_out(indices[slots], keys)
        if start == stop:  # a last batch with fewer rows than ranks: the columns, with no rows
            batch, skipped = take_rows(batch, slots[:0]), 0
        if traits.pack_group:
            batch = pseudo_collate([traits.pack_group(batch, keys)])
        if traits.skip_broken:
            batch[SKIPPED] = np.zeros(max(count_rows(batch), 1), np.int64)
            batch[SKIPPED][0] = skipped
        return batch

    def _read_leaving_out(self, indices: np.ndarray, keys: np.ndarray) -> tuple[Batch, int]:
        """A replacement would be evaluated twice, so a skipped file only shortens the batch."""
        wanted = len(indices)
        while len(indices):
            try:
                return self.source.read(indices, keys), wanted - len(indices)
            except RowsDropped as dropped:
                if not dropped.broken:
                    raise DataError(
                        f'A transform returned None for sample {indices[dropped.slots[0]]}. '
                        'An evaluation pipeline must keep every sample.'
                    ) from None
                note_all_skipped(dropped)
                indices, keys = np.delete(indices, dropped.slots), np.delete(keys, dropped.slots)
        return {}, wanted
