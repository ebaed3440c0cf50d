"""A user's Grain pipeline as a dataset in a config."""

from __future__ import annotations

import contextlib
import copy
import importlib
import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.batch import Batch, RowsDropped, from_rows
from ..core.protocols import TrainingLoader
from ..errors import ConfigError, DataError, check_choice, check_count, inform
from ..keys import draw_keys
from ..registry import DATASETS, register
from ..transforms.pipeline import Pipeline
from . import pipelines
from .arrays import to_torch
from .grain_loaders import GrainEvaluationLoader, GrainTrainingLoader
from .records import RecordReader

_GIVE_LENGTH = 'Give GrainDataset a length: the number of records in one epoch.'


def _import_source(name: str) -> Any:
    module, _, attribute = name.rpartition(':' if ':' in name else '.')
    try:
        return getattr(importlib.import_module(module), attribute)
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
    ) -> TrainingLoader | GrainEvaluationLoader:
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
