"""The base of our datasets: MMEngine's ``BaseDataset`` contract on a table, read in batches."""

from __future__ import annotations

import contextlib
import copy
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset, Compose

from ..core.batch import Batch, RowsDropped, from_rows, to_rows
from ..core.protocols import Traits
from ..core.redraw import note_all_skipped
from ..core.table import FINGERPRINT_VERSION, Table
from ..errors import ConfigError, DataError, warn
from ..keys import draw_keys
from ..transforms.pipeline import Pipeline, run_seeded


def class_name(classes: Sequence[Any], label: int) -> str:
    return str(classes[label] if 0 <= label < len(classes) else label)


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

    TASK = Traits.task
    """The registered ``Task`` that checks, browses and reports it."""
    draws_from_keys = False
    """True if a sample comes from its key alone, so that rows need no shuffling."""
    copies_pixels = False
    """Promises that ``read_rows`` gives a fresh ``img``, which the pipeline may overwrite."""
    reads_on_threads = True
    """Promises that ``read_rows`` may run on several threads at once."""
    _NOT_INHERITED: tuple[str, ...] = ('copies_pixels',)  # a subclass may keep its pixels
    _fingerprint_version = FINGERPRINT_VERSION

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for promise in cls._NOT_INHERITED:
            setattr(cls, promise, vars(cls).get(promise, False))
        if vars(cls).keys() & {'read_rows', 'read_batch', 'prepare_batch'}:
            cls.reads_on_threads = vars(cls).get('reads_on_threads', False)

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
        return self.table.fingerprint(self._fingerprint_version)

    def fingerprint_as_of(self, version: int) -> str:
        self.full_init()
        view = copy.copy(self)  # an override of ``fingerprint`` takes no version
        view._fingerprint_version = version
        return view.fingerprint()

    def declared_traits(self) -> Traits:
        return Traits(
            task=self.TASK,
            draws_from_keys=self.draws_from_keys,
            test_mode=self.test_mode,
            skip_broken=self.skip_broken,
            max_refetch=self.max_refetch,
            transforms=tuple(self.pipeline.transforms),
            pack_group=self.pipeline.pack_group if self.pipeline.packs_groups else None,
            thread_safe=self.reads_on_threads
            and self.pipeline.thread_safe
            and not self.pipeline.packs_groups
            and not any(map(self._overrides, ('__getitem__', 'prepare_data', 'get_data_info'))),
        )

    def expect_rows(self, rows: np.ndarray, window: int | None = None) -> None:
        """Told which rows come next, so that a dataset on slow storage can start to fetch them."""

    def read_column(self, name: str) -> Any:
        return self.table.column(name) if name in self.table.names else None

    def annotations_of(self, row: int) -> dict[str, Any]:
        return self.table[row]

    def name_of_label(self, label: int) -> str:
        return class_name(self._metainfo.get('classes') or (), label)

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """The columns that enter the pipeline."""
        batch = self.table.gather(rows)
        batch['sample_idx'] = rows.copy()
        return batch

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, slice):
            raise ConfigError(
                f'A dataset takes one index, not {idx}. For several samples, use '
                f'dataset.get_subset(range(len(dataset))[{idx.start or ""}:{idx.stop or ""}]).'
            )
        return self._item(idx)

    def _item(self, idx: Any) -> Any:
        self.full_init()
        return super().__getitem__(idx)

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

    def read_batch(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        if self._overrides('__getitem__'):
            return from_rows(run_seeded(self.__getitem__, rows.tolist(), keys))
        return self.prepare_batch(rows, keys)

    def prepare_batch(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """Read and transform ``rows``. Raises ``RowsDropped`` for those to be replaced."""
        if self._overrides('prepare_data'):
            return from_rows(run_seeded(self.prepare_data, rows.tolist(), keys))
        with self._naming_broken_files():
            return self.pipeline.run(self._inputs(rows, keys), keys, self.copies_pixels)

    def _inputs(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        if self._overrides('get_data_info'):
            return from_rows(run_seeded(self.get_data_info, rows.tolist(), keys))
        return self.read_rows(rows, keys)

    def _overrides(self, method: str) -> bool:
        """Whether a subclass took over this part of MMEngine's per-sample contract."""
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
