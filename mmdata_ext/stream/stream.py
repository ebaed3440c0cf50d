"""A batch as a pure function of (seed, step)."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from mmengine.dataset import pseudo_collate
from mmengine.dist import get_dist_info
from mmengine.registry import DATA_SAMPLERS, FUNCTIONS

from ..core.batch import Batch, RowsDropped, count_rows, from_rows, is_tensor, take_rows, to_rows
from ..core.redraw import note_all_skipped, read_redrawing
from ..core.triplets import IS_A_WHOLE_BATCH
from ..datasets.source import Source
from ..errors import ConfigError, DataError, check_count
from ..keys import borrowed_globals, make_key, seed_globals, spread
from ..registry import DATASETS
from ..transforms import PackDataSamples
from ..transforms.pipeline import run_seeded
from .draws import DRAW_OPTIONS, Draws, WeightedSampler, stated_draws
from .foreign_samplers import ForeignSampler, resolved
from .samplers import RowSampler, Sampler
from .triplets import triplet_sampler

SKIPPED = 'num_skipped'


class PlannedStep(int):
    """A step number that brings its indices along, so that a worker need not run the sampler."""

    indices: np.ndarray


def as_function(part: Any) -> Callable | None:
    """A function, from itself or from a config of its name and keyword arguments."""
    if not isinstance(part, Mapping):
        if not (part is None or callable(part)):
            raise ConfigError(f'Expected a function or dict(type={part!r}), not {part!r}.')
        return part
    settings = resolved(FUNCTIONS, part)
    return functools.partial(settings.pop('type'), **settings)


def _as_collated(batch: Batch, collate: Callable) -> Batch:
    """Columns are that already if they were packed as a whole, or are lists of plain items."""
    inputs = batch.get('inputs')
    has_views = isinstance(inputs, list) and isinstance(inputs[0], list | dict)
    is_done = is_tensor(inputs) or (collate is pseudo_collate and not has_views)
    return batch if is_done else collate(to_rows(batch))


class Stream:
    """``stream[step]`` is this rank's part of that step's global batch, as a dict of columns.

    Steps go on past ``len(stream)``, which is one epoch. With ``skip_broken`` on the dataset, the
    column ``num_skipped`` sums to the number of broken files met in the batch.

    Args:
        dataset: Any map-style dataset, or its config.
        batch_size: Over all ranks. A dataset with ``triplet_sampler`` needs none.
        seed: Decides the order and every augmentation.
        rank: Which contiguous part of each batch to read.
        world_size: The number of parts. If it is not given, a ``StreamLoader`` takes both from
            the process group.
        shuffle: False reads each row once, in order, and never replaces one.
        last_batch: For rows that do not fill a batch: ``'short'``, ``'drop'``, or ``'balance'``,
            which shares less than half a batch evenly with the batch before.
        weights: Draw rows in proportion to these: a number for each row, a column's name, or a
            dict of class names and weights, in which the other classes count 1.
        balance_classes: True draws every class equally often. A power below 1 goes part of the
            way: with 0.5, a class's share follows the square root of its size.
        epoch_size: The draws in an epoch. By default, as many as there are rows.
        shuffle_window: Read from only this many shards at a time.
        sampler: Anybody's sampler, or its config, in place of ours.
        batch_sampler: Anybody's batch sampler, or the config of one around ``sampler``.
        collate_fn: Makes the batch from a list of items, in place of a dict of columns.
    """

    stock_collate: Callable | None = None  # MMEngine's, where a config's batches must look like its

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int | None = None,
        shuffle: bool = True,
        last_batch: str = 'short',
        *,
        weights: Sequence[float] | Mapping[str, float] | str | None = None,
        balance_classes: bool | float = False,
        epoch_size: int | None = None,
        shuffle_window: int | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        collate_fn: Callable[[list[Any]], Any] | Mapping[str, Any] | None = None,
    ) -> None:
        self._is_foreign = is_foreign = sampler is not None or batch_sampler is not None
        self.follows_process_group = world_size is None
        if world_size is None:  # anybody's sampler will ask the process group too
            rank, world_size = get_dist_info() if is_foreign else (rank, 1)
        self.dataset = DATASETS.build(dataset) if isinstance(dataset, Mapping) else dataset
        self.source = Source(self.dataset)
        self.seed = check_count('seed', seed, least=0)
        self.shuffle, self.last_batch = shuffle, last_batch
        self.collate_fn = as_function(collate_fn)
        draws = weights, balance_classes, epoch_size, shuffle_window
        self._draws = stated_draws(dict(zip(DRAW_OPTIONS, draws)))
        self._window = shuffle_window if shuffle else 1
        self._stated_size, self._samplers = batch_size, (sampler, batch_sampler)
        self._take_rank(rank, world_size)
        traits = self.source.traits
        if traits.triplet_shape:  # anybody's sampler picks a group as one item, as in mmdet
            self._reads_items = is_foreign
        else:  # per-sample code may give any kind of item, which columns would change
            self._reads_items = (is_foreign or collate_fn is not None) and not traits.thread_safe

    def _take_rank(self, rank: int, world_size: int) -> None:
        self.world_size = check_count('world_size', world_size)
        self.rank = check_count('rank', rank, least=0)
        if rank >= world_size:
            raise ConfigError(f'rank must be below world_size={world_size}, not {rank}.')
        self.sampler = self._foreign_sampler() if self._is_foreign else self._own_sampler()
        self.batch_size = self.sampler.batch_size

    def _own_sampler(self) -> Sampler:
        source, shuffle, stated = self.source, self.shuffle, self._draws
        if stated and not shuffle:
            raise ConfigError(f'{next(iter(stated))} draws at random, so it needs shuffle=True.')
        draws = Draws(source, **stated) if shuffle and (stated or source.mixes) else None
        if (shape := source.traits.triplet_shape) is None:
            reorders = shuffle and (draws is not None or not source.traits.draws_from_keys)
            rows = RowSampler(source.size, self._shared_size(), reorders, self.last_batch, draws)
            rows.description = draws.describe() if draws else shuffle
            return rows
        if self._stated_size not in (None, shape.size):
            raise ConfigError(
                f'triplet_sampler makes a global batch of {shape.num_ids} × {shape.ins_per_id} = '
                f'{shape.size}, not {self._stated_size}. Leave the batch size out.'
            )
        if not shuffle:
            raise ConfigError('triplet_sampler draws at random. To read in order, set it to None.')
        return triplet_sampler(source, shape, draws, self.world_size)

    def _foreign_sampler(self) -> Sampler:
        sampler, batches = (resolved(DATA_SAMPLERS, part) for part in self._samplers)
        is_whole = not isinstance(batches, Mapping | None)
        inner = getattr(batches, 'sampler', None) if is_whole else sampler
        kind = inner['type'] if isinstance(inner, Mapping) else type(inner)
        if self._draws or (self.source.mixes and kind is not WeightedSampler):
            raise ConfigError(
                f'{next(iter(self._draws), "MixedDataset")} and a sampler cannot both choose the '
                'rows. Leave the sampler out. Under a batch_sampler, use '
                "sampler=dict(type='mmdata_ext.WeightedSampler', ...)."
            )
        size, drops = None if is_whole else self._shared_size(), self.last_batch == 'drop'
        place = self.seed, self.rank, self.world_size
        return ForeignSampler(self.dataset, [sampler, batches], size, drops, *place)

    def _shared_size(self) -> int:
        size, ranks = check_count('batch_size', self._stated_size), self.world_size
        if size % ranks:
            lower = size - size % ranks
            raise ConfigError(
                f'{ranks} processes cannot share a global batch of {size} evenly. '
                f'Use {f"{lower} or " if lower else ""}{lower + ranks}.'
            )
        return size

    def for_rank(self, rank: int, world_size: int) -> Stream:
        """The same global batches, of which the copy reads another part."""
        stream = copy.copy(self)
        stream._take_rank(rank, world_size)
        return stream

    def require_rows_for_every_rank(self, fix: str) -> None:
        if self.sampler.smallest_batch < self.world_size:
            raise ConfigError(
                f"An epoch's last batch has {self.sampler.smallest_batch} sample(s) for "
                f'{self.world_size} processes. Set {fix}, or raise the batch size.'
            )

    @property
    def thread_safe(self) -> bool:
        """Whether reading leaves the global generators alone, so that threads may do it."""
        own_code = type(self).__getitem__ is not Stream.__getitem__ or self.collate_fn is not None
        return self.source.traits.thread_safe and not own_code and not self._reads_items

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return (
            f'Stream({type(self.dataset).__name__}[{self.source.size}], '
            f'batch_size={self.batch_size}, seed={self.seed}, rank={self.rank}, '
            f'world_size={self.world_size}, shuffle={self.sampler.description}, '
            f'last_batch={self.last_batch!r})'
        )

    def indices(self, step: int) -> np.ndarray:
        """The dataset's indices in the global batch of ``step``.

        A sampler of anybody's that shares out the rows by itself gives only this rank's.
        """
        if step < 0:
            raise IndexError(f'Steps start at 0, so there is no step {step}.')
        return self.sampler.indices(self.seed, int(step))

    def plan(self, step: int) -> PlannedStep:
        """Pick the rows of a step that is to come, and let a remote source begin to fetch them."""
        planned = PlannedStep(step)
        planned.indices = indices = self.indices(step)
        if self.source.traits.expects_rows and not indices.dtype.hasobject:
            self.source.expect_rows(indices[slice(*self._own_part(indices))], self._window)
        return planned

    def _own_part(self, indices: np.ndarray) -> tuple[int, int]:
        if self.sampler.splits_itself:
            return 0, len(indices)
        shape, parts = self.source.traits.triplet_shape, self.world_size
        # Whole identities where there are enough, for a model that mines within its own process.
        unit = shape.ins_per_id if shape and not self._is_foreign and shape.num_ids >= parts else 1
        count = len(indices) // unit
        return count * self.rank // parts * unit, count * (self.rank + 1) // parts * unit

    def __getitem__(self, step: int) -> Batch:
        indices = step.indices if isinstance(step, PlannedStep) else self.indices(step)
        start, stop = self._own_part(indices)
        slots = np.arange(start, max(stop, start + 1))
        numbers = slots + (self.rank << 32) if self.sampler.splits_itself else slots
        keys = spread(make_key(self.seed, int(step), 2), numbers)
        indices, traits = indices[slots], self.source.traits
        if self._is_foreign and traits.triplet_shape and self._packs_a_sample_each(indices):
            token = IS_A_WHOLE_BATCH.set(True)
            try:
                return run_seeded(self.source.item, indices.tolist(), keys)[0]
            finally:
                IS_A_WHOLE_BATCH.reset(token)
        if self._reads_items or indices.dtype.hasobject:
            # In a list of its own, an item may be None, which a collate function may expect.
            items = run_seeded(
                lambda i: [self.source.item(i)], indices[: stop - start].tolist(), keys
            )
            return self._collate([item for (item,) in items], keys)
        if self.shuffle and not traits.test_mode:
            pool, triplets = self.sampler.pool, traits.triplet_shape is not None
            batch, skipped = read_redrawing(
                self.source.read_batch, indices, keys, pool, traits.max_refetch, triplets
            )
        else:
            batch, skipped = self._read_leaving_out(indices, keys)
        if start == stop:  # a last batch with fewer rows than ranks: the columns, with no rows
            batch, skipped = take_rows(batch, slots[:0]), 0
        if traits.pack_group:
            batch = self._collate([traits.pack_group(batch, keys)], keys)
        elif self.collate_fn:
            batch = self._collate(to_rows(batch), keys)
        elif self.stock_collate and count_rows(batch):
            batch = _as_collated(batch, self.stock_collate)
        if self.collate_fn:
            if skipped and isinstance(batch, dict):
                batch[SKIPPED] = np.array([skipped])
        elif traits.skip_broken:
            batch[SKIPPED] = np.zeros(max(count_rows(batch), 1), np.int64)
            batch[SKIPPED][0] = skipped
        return batch

    def _packs_a_sample_each(self, groups: np.ndarray) -> bool:
        packs = any(isinstance(step, PackDataSamples) for step in self.source.traits.transforms)
        return packs and len(groups) == 1 and self.collate_fn in (None, pseudo_collate)

    def _collate(self, items: list[Any], keys: np.ndarray) -> Any:
        if not items:
            return {}
        if self.collate_fn is None:
            if any(item is None for item in items):
                raise DataError(
                    'The dataset gave None for a sample. Only a collate_fn can drop it.'
                )
            is_groups = self.source.traits.triplet_shape
            return (self.stock_collate or pseudo_collate)(items) if is_groups else from_rows(items)
        with borrowed_globals():
            seed_globals(make_key(int(keys[0]), 'collate'))
            return self.collate_fn(items)

    def _read_leaving_out(self, indices: np.ndarray, keys: np.ndarray) -> tuple[Batch, int]:
        """A replacement would be evaluated twice, so a skipped file only shortens the batch."""
        wanted = len(indices)
        while len(indices):
            try:
                return self.source.read_batch(indices, keys), wanted - len(indices)
            except RowsDropped as dropped:
                if not dropped.broken:
                    raise DataError(
                        f'A transform returned None for sample {indices[dropped.slots[0]]}. '
                        'An evaluation pipeline must keep every sample.'
                    ) from None
                note_all_skipped(dropped)
                indices, keys = np.delete(indices, dropped.slots), np.delete(keys, dropped.slots)
        return {}, wanted
