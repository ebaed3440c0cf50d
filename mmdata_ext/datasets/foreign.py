"""The edge to other libraries' datasets. Here, and nowhere behind it, attributes are probed."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset

from ..core.batch import Batch, RowsDropped, from_rows, take_rows
from ..core.protocols import Traits
from ..errors import DataError
from ..transforms.pipeline import run_seeded
from ..transforms.stock import StockPipeline, with_kernels
from .base import TableDataset, class_name

_MOST_COPIED_BYTES = 2**29


class ForeignDataset:
    """Reads any map-style dataset as a ``TableDataset`` is read: each item seeded from its key."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def declared_traits(self) -> Traits:
        pipeline = getattr(self.dataset, 'pipeline', None)
        return Traits(
            task=task_of_type(self.dataset),
            test_mode=getattr(self.dataset, 'test_mode', False),
            max_refetch=getattr(self.dataset, 'max_refetch', Traits.max_refetch),
            transforms=tuple(getattr(pipeline, 'transforms', ())),
            thread_safe=self._has_stock_rows
            and self._reads_batches
            and self.dataset.pipeline.thread_safe,
        )

    def use_kernels(self) -> None:
        if isinstance(self.dataset, BaseDataset):
            self.dataset.pipeline = with_kernels(self.dataset.pipeline)

    def _keeps(self, *methods: str) -> bool:
        kind = type(self.dataset)
        return all(getattr(kind, name, None) is getattr(BaseDataset, name) for name in methods)

    @property
    def _has_stock_rows(self) -> bool:
        return self._keeps('get_data_info')

    @property
    def _reads_batches(self) -> bool:
        pipeline = getattr(self.dataset, 'pipeline', None)
        is_plain = isinstance(pipeline, StockPipeline) and not pipeline.packs_groups
        return is_plain and self._keeps('__getitem__', 'prepare_data')

    @cached_property
    def pixels(self) -> Batch | None:
        """The rows by column, if they are only small images and labels: unpickling each is slow."""
        if not (self._reads_batches and self._has_stock_rows):
            return None
        first = self.dataset.get_data_info(0)
        is_small = getattr(first.get('img'), 'nbytes', math.inf) * len(self) < _MOST_COPIED_BYTES
        if not (is_small and first.keys() == {'img', 'gt_label', 'sample_idx'}):
            return None
        columns = from_rows(list(map(self.dataset.get_data_info, range(len(self)))))
        return columns if all(isinstance(own, np.ndarray) for own in columns.values()) else None

    def read_batch(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        if not self._reads_batches:
            return from_rows(run_seeded(self.dataset.__getitem__, rows.tolist(), keys))
        dataset, indices = self.dataset, rows.tolist()
        try:
            if self.pixels is not None:
                return dataset.pipeline.run(take_rows(self.pixels, rows), keys, True)
            if self._has_stock_rows:
                return dataset.pipeline.run_samples(list(map(dataset.get_data_info, indices)), keys)
            return dataset.pipeline.run_samples(
                run_seeded(dataset.get_data_info, indices, keys), keys
            )
        except RowsDropped as dropped:
            if dropped.broken:
                raise DataError(str(dropped)) from None
            raise

    def read_column(self, name: str) -> Any:
        if name == 'gt_label' and hasattr(self.dataset, 'get_gt_labels'):
            return np.asarray(self.dataset.get_gt_labels())
        if name == 'gt_label' and hasattr(self.dataset, 'targets'):  # torchvision
            return np.asarray(self.dataset.targets)
        return None

    def get_data_info(self, idx: int) -> dict[str, Any]:
        return self.dataset.get_data_info(idx) if hasattr(self.dataset, 'get_data_info') else {}

    annotations_of = get_data_info

    @cached_property
    def _classes(self) -> Any:
        return classes_of(self.dataset)

    def name_of_label(self, label: int) -> str:
        return class_name(self._classes, label)

    def facts(self) -> dict[str, Any]:
        facts = self.dataset.facts() if hasattr(self.dataset, 'facts') else {}
        return facts or ({'num_classes': len(self._classes)} if self._classes else {})

    def fingerprint_as_of(self, version: int) -> str | int:
        return self.dataset.fingerprint() if hasattr(self.dataset, 'fingerprint') else len(self)


BatchSource = TableDataset | ForeignDataset


def adapt(dataset: Any) -> BatchSource:
    """Our dataset as it is, and any other inside the adapter."""
    return dataset if isinstance(dataset, TableDataset) else ForeignDataset(dataset)


def initialised(dataset: Any) -> Any:
    """The dataset, with the loading done that MMEngine's ``lazy_init`` puts off."""
    if hasattr(dataset, 'full_init'):
        dataset.full_init()
    return dataset


def classes_of(dataset: Any) -> list[str]:
    """The names of the labels, where MMEngine or torchvision keeps them."""
    classes = getattr(dataset, 'metainfo', {}).get('classes')
    classes = getattr(dataset, 'classes', None) if classes is None else classes
    return [] if classes is None else list(map(str, classes))


def task_of_type(kind: Any) -> str:
    """The task that a dataset class declares."""
    return getattr(kind, 'TASK', Traits.task)
