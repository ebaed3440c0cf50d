"""The base of our datasets: MMEngine's ``BaseDataset`` contract on a table, read in batches."""

from __future__ import annotations

import contextlib
import copy
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset, Compose

from ..errors import DataError, warn
from ..keys import draw_keys
from ..transforms.batch import Batch, RowsDropped, from_rows, to_rows
from ..transforms.pipeline import Pipeline, run_seeded
from .redraw import note_all_skipped
from .table import Table


class TableDataset(BaseDataset):
    """A dataset whose ``load_data_list`` returns a :class:`Table`, or a list of dicts.

    Override :meth:`read_rows` to attach what the table does not hold, such as pixels.

    Args:
        skip_broken: Replace an image that cannot be loaded (in evaluation, leave it out), and
            count it. By default it is an error that names the file.
        **kwargs: As for ``BaseDataset``. ``filter_cfg`` takes ``labels`` (the ones to keep) and
            ``min_samples`` (the fewest that a label must have). ``serialize_data`` has no
            effect, because a table is already shared between workers.
    """

    draws_from_keys = False
    """True if a sample comes from its key alone, so that rows need no shuffling."""

    def __init__(self, *args: Any, skip_broken: bool = False, **kwargs: Any) -> None:
        self.skip_broken = skip_broken
        super().__init__(*args, **kwargs)

    @property
    def pipeline(self) -> Pipeline:
        return self._pipeline

    @pipeline.setter
    def pipeline(self, transforms: Any) -> None:
        if not isinstance(transforms, list | tuple):
            transforms = transforms.transforms if isinstance(transforms, Compose) else [transforms]
        self._pipeline = self.build_pipeline(list(transforms))

    def build_pipeline(self, transforms: Sequence[dict | Callable]) -> Pipeline:
        return Pipeline(transforms)

    @property
    def table(self) -> Table:
        self.full_init()
        return self.data_list

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        self.serialize_data = False
        self.data_list: Table = Table.of(self.load_data_list())
        self.data_list = Table.of(self.filter_data())
        if self._indices is not None:
            self.data_list = self._subset(self._indices)
        if not len(self.data_list):
            raise DataError(
                f'{type(self).__name__} has no samples in "{self.ann_file or self.data_root}". '
                'Check split, filter_cfg and indices.'
            )
        self.on_table_changed()
        self._fully_initialized: bool = True

    def on_table_changed(self) -> None:
        """Called once ``data_list`` is loaded, and for each subset."""

    def filter_data(self) -> Any:
        rules = dict(self.filter_cfg or {})
        table = self.data_list
        if 'gt_label' in table.names:
            if (labels := rules.pop('labels', None)) is not None:
                table = table.take(np.flatnonzero(np.isin(table.column('gt_label'), labels)))
            if least := rules.pop('min_samples', None):
                table = table.take(np.flatnonzero(table.groups.sizes[table.groups.of_row] >= least))
        if rules and not self._overrides('filter_data'):
            warn(f'{type(self).__name__} does not use {sorted(rules)} of filter_cfg.')
        return table

    def _subset(self, indices: Any) -> Table:
        if isinstance(indices, numbers.Integral):
            count = int(indices)
            return self.data_list[:count] if count >= 0 else self.data_list[count:]
        return self.data_list.take(indices)

    def get_subset_(self, indices: Sequence[int] | int) -> None:
        self.full_init()
        self.data_list = self._subset(indices)
        self.on_table_changed()

    def get_subset(self, indices: Sequence[int] | int) -> Any:
        self.full_init()
        subset = copy.copy(self)
        subset._pipeline, subset._metainfo = copy.deepcopy((self._pipeline, self._metainfo))
        subset.get_subset_(indices)
        return subset

    def __len__(self) -> int:
        return len(self.table)

    def get_cat_ids(self, idx: int) -> list[int]:
        return [self.table[idx]['gt_label']]

    def facts(self) -> dict[str, Any]:
        """Plain values that replace ``'auto'`` in a model's config."""
        if classes := self._metainfo.get('classes'):
            return {'num_classes': len(classes)}
        if 'gt_label' in self.table.names:
            return {'num_classes': int(np.max(self.table.column('gt_label'))) + 1}
        return {}

    def fingerprint(self) -> str:
        """Differs when the samples do. Resuming compares it."""
        return self.table.fingerprint()

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """The columns that enter the pipeline."""
        batch = self.table.gather(rows)
        batch['sample_idx'] = rows.copy()
        return batch

    def _row(self, idx: int) -> np.ndarray:
        if not -len(self) <= idx < len(self):
            raise IndexError(f'There is no sample {idx}: the dataset has {len(self)}.')
        return np.array([idx % len(self)])

    def get_data_info(self, idx: int) -> dict:
        rows = self._row(idx)
        return to_rows(self.read_rows(rows, rows.astype(np.uint64)))[0]

    def prepare_data(self, idx: int) -> Any:
        """The batch path with one row."""
        keys = draw_keys(1)
        try:
            with self._naming_broken_files():
                return self.pipeline.run_one(self._inputs(self._row(idx), keys), keys)
        except RowsDropped as dropped:
            if self.test_mode:
                raise DataError(f'{dropped} A stock loader cannot skip it in test_mode.') from None
            note_all_skipped(dropped)
            return None

    def prepare_batch(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """Read and transform ``rows``. Raises ``RowsDropped`` for those to be replaced."""
        if self._overrides('prepare_data'):
            return from_rows(run_seeded(self.prepare_data, rows.tolist(), keys))
        with self._naming_broken_files():
            # Not inherited: a subclass may hand out pixels that it keeps.
            private = '_copies_pixels' in vars(type(self))
            return self.pipeline.run(self._inputs(rows, keys), keys, private)

    def _inputs(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        if self._overrides('get_data_info'):
            return from_rows(run_seeded(self.get_data_info, rows.tolist(), keys))
        return self.read_rows(rows, keys)

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(TableDataset, method)

    @contextlib.contextmanager
    def _naming_broken_files(self) -> Iterator[None]:
        try:
            yield
        except RowsDropped as dropped:
            if dropped.broken and not self.skip_broken:
                raise DataError(
                    f'{dropped}\n"mmdata check" lists all such files; skip_broken=True on the '
                    'dataset skips them.'
                ) from None
            raise
