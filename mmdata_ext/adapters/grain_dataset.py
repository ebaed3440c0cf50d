"""A user's Grain pipeline as a dataset in a config, and the loaders that share it out."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import pkgutil
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np

from ..core.batch import Batch, RowsDropped, from_rows
from ..core.threads import map_in_threads
from ..errors import ConfigError, DataError, check_choice, check_count, inform, warn
from ..keys import draw_keys, make_key, permutation, spread
from ..registry import DATASETS, register
from ..transforms.pipeline import Pipeline
from . import pipelines
from .arrays import to_torch
from .records import RecordReader

_STATE_VERSION = 1
_READ_AHEAD = 4  # batches
_GIVE_LENGTH = 'Give GrainDataset a length: the number of records in one epoch.'


def _import_source(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError, ValueError) as error:
        raise ConfigError(
            f'The source "{name}" of GrainDataset cannot be imported ({error}). Expected '
            '"module:function", with the folder of that module on PYTHONPATH.'
        ) from error


def _call_source(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    signature = inspect.signature(function)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ConfigError(
            f'The source of GrainDataset takes {signature}: {error}. Correct its "arguments".'
        ) from error
    return function(**arguments)


@register(DATASETS)
class GrainDataset:
    """Train or evaluate on a Grain pipeline. Leave it unsharded: the loaders share it out.

    An unfiltered ``MapDataset`` of records is read by random access. Anything else is read in its
    own order, and checkpoints hold its iterator's state.

    Args:
        source: ``'module:function'``, for a function that returns a ``MapDataset``,
            ``IterDataset`` or ``DataLoader``. From Python, also the function or the pipeline.
        arguments: Keyword arguments for that function.
        pipeline: Transforms to run on the records, which are dicts such as ``img``, ``gt_label``.
        length: Records in one epoch. By default they are counted. An endless pipeline needs it.
        batched: Whether the elements are batches. They are taken apart and batched anew.
        shuffle: Whether training by random access reorders each epoch by the run's seed.
        channel_order: Of the records' ``img``, for the transforms in ``pipeline``.
        metainfo: As for any dataset. ``classes`` answers ``num_classes='auto'``.
        data_root: Passed to the function, if given, so that ``--data-root`` reaches it.
        count_seconds: How long to count before taking the pipeline for endless.
    """

    def __init__(
        self,
        source: Any,
        arguments: dict[str, Any] | None = None,
        pipeline: Sequence[dict | Callable] = (),
        length: int | None = None,
        batched: bool = False,
        shuffle: bool = True,
        channel_order: str = 'rgb',
        metainfo: dict[str, Any] | None = None,
        data_root: str | None = None,
        count_seconds: float = 60,
    ) -> None:
        pipelines.import_grain()
        check_choice('channel_order', channel_order, ('rgb', 'bgr'))
        self.channel_order = channel_order
        arguments = dict(arguments or {}, **({'data_root': data_root} if data_root else {}))
        if isinstance(source, str):
            source = _import_source(source)
        if callable(source):
            source = _call_source(source, arguments)
        elif arguments:
            raise ConfigError(
                f'GrainDataset got {sorted(arguments)}, but its source is no function to take them.'
            )
        self.source = pipelines.check_pipeline('The source of GrainDataset', source)
        self.pipeline = Pipeline(pipeline)
        self.batched, self.shuffle, self.count_seconds = batched, shuffle, count_seconds
        self.random_access = None if batched else pipelines.gapless(source)
        self._metainfo = dict(metainfo or {})
        self._length = None if length is None else check_count('length', length)
        if length is None and pipelines.is_endless(source):
            raise ConfigError(f'The Grain pipeline is endless. {_GIVE_LENGTH}')
        if length and self.random_access is not None and length > len(self.random_access):
            raise ConfigError(
                f'GrainDataset has length={length}, but its pipeline has only '
                f'{len(self.random_access)} records. Leave length out, or add .repeat().'
            )

    @property
    def metainfo(self) -> dict[str, Any]:
        return copy.deepcopy(self._metainfo)

    def facts(self) -> dict[str, Any]:
        classes = self._metainfo.get('classes')
        return {'num_classes': len(classes)} if classes else {}

    def __len__(self) -> int:
        if self._length is None:
            count = self._count() if self.random_access is None else len(self.random_access)
            if not count:
                raise DataError('The Grain pipeline gives no record. Check its source and filters.')
            self._length = count
        return self._length

    def __getitem__(self, index: int) -> Any:
        """One record of the first epoch, for loaders that are not ours."""
        if self.random_access is None:
            raise ConfigError(
                'Only an unfiltered MapDataset of records can be read by index. Run this Grain '
                'pipeline with "mmdata train" or StreamRunner.'
            )
        indices = np.array([range(len(self))[index]])
        return self.pipeline.run_one(self._columns(self.read(indices), indices), draw_keys(1))

    def make_loader(
        self, global_batch_size: int, rank: int, world_size: int, training: bool
    ) -> GrainTrainingLoader | GrainEvaluationLoader:
        size = check_count('The batch size of a GrainDataset', global_batch_size)
        if training:
            return GrainTrainingLoader(self, size, rank, world_size)
        return GrainEvaluationLoader(self, size, rank, world_size)

    def open(self) -> RecordReader:
        return RecordReader(self.source, self.batched)

    def read(self, indices: np.ndarray) -> list[Any]:
        records = [self.random_access[index] for index in indices.tolist()]  # type: ignore[index]
        for index, record in zip(indices, records):
            if record is None:
                raise DataError(
                    f'Element {index} of the Grain pipeline is None. Drop records with '
                    '.filter(...), not by returning None from .map(...).'
                )
        return records

    def make_batch(self, records: list[Any], indices: np.ndarray, keys: np.ndarray) -> Batch:
        try:
            batch = self.pipeline.run(self._columns(records, indices), keys)
        except RowsDropped as error:
            raise DataError(
                f'{error} GrainDataset cannot draw another record: drop it with .filter(...).'
            ) from error
        return {name: to_torch(column) for name, column in batch.items()}

    def _columns(self, records: list[Any], indices: np.ndarray) -> Batch:
        batch = from_rows(records)
        batch.setdefault('sample_idx', indices)
        if 'img' in batch and self.pipeline.transforms:
            batch.setdefault('channel_order', [self.channel_order] * len(records))
        return batch

    def _count(self) -> int:
        inform('Counting the records of the Grain pipeline. Give GrainDataset a length to skip it.')
        count, deadline = 0, time.monotonic() + self.count_seconds
        with contextlib.closing(self.open()) as reader:
            for _ in reader.rest_of_pass():
                count += 1
                if time.monotonic() > deadline:
                    raise ConfigError(
                        f'The Grain pipeline has not ended after {count} records and '
                        f'{self.count_seconds} s, so it may be endless. {_GIVE_LENGTH}'
                    )
        return count


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, size: int) -> np.ndarray:
    return permutation(make_key(seed, 'grain order', epoch), size)


class GrainTrainingLoader:
    """Gives each rank its slice of every global batch.

    An epoch's records are spread evenly over its steps, so that none is repeated or dropped and no
    rank is left with an empty batch. Without random access every rank reads the whole iterator:
    that costs reads, but keeps the ranks in step and makes one saved state fit them all.
    """

    def __init__(self, dataset: GrainDataset, batch_size: int, rank: int, world_size: int) -> None:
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
            steps = itertools.count(start_step)
            parts = map_in_threads(self._read_by_index, steps, _READ_AHEAD, _READ_AHEAD)
        with contextlib.closing(parts):
            for step, records in enumerate(parts, start_step):
                keys = spread(make_key(self.seed, 'grain', step), np.arange(*self._my_slots(step)))
                self._step = step + 1
                yield self.dataset.make_batch(records, self._my_indices(step), keys)

    def _records_before(self, step: int) -> int:
        return step * self._size // self._steps

    def _my_slots(self, step: int) -> tuple[int, int]:
        size = self._records_before(step + 1) - self._records_before(step)
        return self.rank * size // self.world_size, (self.rank + 1) * size // self.world_size

    def _my_indices(self, step: int) -> np.ndarray:
        places = np.arange(*self._my_slots(step)) + self._records_before(step) % self._size
        if self.dataset.random_access is None or not self.dataset.shuffle:
            return places
        return _order(self.seed, step // self._steps, self._size)[places]

    def _read_by_index(self, step: int) -> list[Any]:
        return self.dataset.read(self._my_indices(step) + step // self._steps * self._size)

    def _read_in_order(self, start_step: int) -> Generator[list[Any], None, None]:
        if self._reader is None or self._step > start_step:
            self.close()
            self._reader = self.dataset.open()
        if self._step < start_step:
            warn(f'No Grain state is saved for step {start_step}, so earlier records are reread.')
        for step in itertools.count(self._step):
            records = self._reader.read(self._records_before(step + 1) - self._records_before(step))
            if step >= start_step:
                yield records[slice(*self._my_slots(step))]


class GrainEvaluationLoader:
    """Gives whole batches to the ranks in turn: each record once, with no padding."""

    def __init__(self, dataset: GrainDataset, batch_size: int, rank: int, world_size: int) -> None:
        self.dataset, self.batch_size = dataset, max(1, batch_size // world_size)
        self._mine = range(0, len(dataset), self.batch_size)[rank::world_size]

    def __len__(self) -> int:
        return len(self._mine)

    def __iter__(self) -> Iterator[Batch]:
        if self.dataset.random_access is None:
            parts = self._read_in_order()
        else:
            wanted = map(self._indices, self._mine)
            parts = map_in_threads(self.dataset.read, wanted, _READ_AHEAD, _READ_AHEAD)
        for records, indices in zip(parts, map(self._indices, self._mine)):
            yield self.dataset.make_batch(records, indices, spread(make_key('grain'), indices))

    def _indices(self, start: int) -> np.ndarray:
        return np.arange(start, min(start + self.batch_size, len(self.dataset)))

    def _read_in_order(self) -> Iterator[list[Any]]:
        with contextlib.closing(self.dataset.open()) as reader:
            for start in range(0, len(self.dataset), self.batch_size):
                count = len(self._indices(start))
                if len(records := list(itertools.islice(reader.rest_of_pass(), count))) < count:
                    raise DataError(
                        f'The Grain pipeline ended after {start + len(records)} records, not '
                        f'{len(self.dataset)}. Correct the length of GrainDataset, or leave it out.'
                    )
                if start in self._mine:
                    yield records
