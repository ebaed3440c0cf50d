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
from ..transforms.stock import with_kernels
from .data_list import DataList

_PACKAGE = __name__.partition('.')[0]


def class_name(classes: Sequence[Any], label: int) -> str:
    return str(classes[label] if 0 <= label < len(classes) else label)


class TableDataset(BaseDataset):
    """A dataset whose ``load_data_list`` returns a list of dicts, or a :class:`Table`.

    :meth:`prepare_data` gives one item, and :meth:`read_batch` gives many at once. An override of
    any of MMEngine's methods takes effect in both. Override :meth:`read_rows` to attach what the
    table does not hold, such as pixels.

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

    _ITEM_METHODS: tuple[str, ...] = ('__getitem__', 'prepare_data')
    _fingerprint_version = FINGERPRINT_VERSION
    _fully_initialized: bool
    _list: DataList | None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.copies_pixels = vars(cls).get('copies_pixels', False)  # a subclass may keep its pixels
        if vars(cls).keys() & {'read_rows', 'read_batch'}:
            cls.reads_on_threads = vars(cls).get('reads_on_threads', False)

    def __init__(self, *args: Any, skip_broken: bool = False, **kwargs: Any) -> None:
        self.skip_broken = skip_broken
        super().__init__(*args, **kwargs)

    def is_overridden(self, *methods: str) -> bool:
        """Whether code from outside this package has taken over one of these methods."""
        scopes = (getattr(getattr(self, name), '__globals__', {}) for name in methods)
        homes = (scope.get('__name__', '').partition('.')[0] for scope in scopes)
        return any(home not in (_PACKAGE, 'mmengine') for home in homes)

    # Loading the rows

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        self.serialize_data = False
        # A million dicts take seconds and gigabytes, so they are made only for an override.
        as_dicts = self.is_overridden('load_data_list', 'parse_data_info')
        self.data_list = self.load_data_list() if as_dicts else self.load_table()
        kept = self.filter_data() if self.is_overridden('filter_data') else self._filtered()
        self.data_list = _subset(Table.of(kept), self._indices)
        if not len(self._listed):
            raise DataError(
                f'{type(self).__name__} has no samples in "{self.ann_file or self.data_root}". '
                'Check split, filter_cfg and indices.'
            )
        self._fully_initialized = True
        # An override of get_data_info may need what its own __init__ has yet to set.
        if not self.is_overridden('get_data_info'):
            _ = self.table

    def load_table(self) -> Table:
        """The rows of ``load_data_list`` by column. Our datasets read them in this form."""
        return Table.of(self.load_data_list())

    def parse_rows(self, table: Table) -> list[dict]:
        """Put each row through ``parse_data_info``, which may return several for one."""
        parsed = map(self.parse_data_info, table.to_dicts())
        return [row for own in parsed for row in (own if isinstance(own, list) else [own])]

    def filter_data(self) -> list[dict]:
        return self._filtered().to_dicts()

    def _filtered(self) -> Table:
        rules, table = dict(self.filter_cfg or {}), self._listed
        if 'gt_label' in table.names:
            if (labels := rules.pop('labels', None)) is not None:
                table = table.take(np.flatnonzero(np.isin(table.column('gt_label'), labels)))
            if least := rules.pop('min_samples', None):
                table = table.take(np.flatnonzero(table.groups.sizes[table.groups.of_row] >= least))
        if rules and not self.is_overridden('filter_data'):
            warn(f'{type(self).__name__} does not use {sorted(rules)} of filter_cfg.')
        return table

    @property
    def data_list(self) -> list[dict]:
        """The rows as a list of dicts, which may be edited or replaced."""
        if self._list is None:
            self._list = DataList(self._columns.to_dicts()).watch()
        return self._list

    @data_list.setter
    def data_list(self, rows: Any) -> None:
        self._columns: Table = rows if isinstance(rows, Table) else Table({})
        self._list = None if isinstance(rows, Table) else DataList(rows)
        self._table: Table | None = None

    @property
    def _listed(self) -> Table:
        if self._list is not None and self._list.changed:
            self._columns, self._table = Table.of(self._list.watch()), None
        return self._columns

    @property
    def table(self) -> Table:
        """The rows by column, as ``get_data_info`` gives them."""
        self.full_init()
        listed = self._listed
        if self._table is None:
            self._table = listed
            try:
                if self.is_overridden('get_data_info') and 'gt_label' in listed.names:
                    self._table = self._as_overridden(listed.names)
                self.on_table_changed()
            except Exception:
                self._table = None
                raise
        return self._table

    def _as_overridden(self, names: list[str]) -> Table:
        def annotations(row: int) -> dict:
            info = self.get_data_info(row) or self._listed[row]
            return {name: info[name] for name in names if name in info}

        rows = np.arange(len(self))
        return Table.of(run_seeded(annotations, rows.tolist(), rows.astype(np.uint64)))

    def on_table_changed(self) -> None:
        """Called when the rows are first known, and when they change."""

    def get_subset_(self, indices: Sequence[int] | int) -> None:
        self.full_init()
        self.data_list = _subset(self._listed, indices)
        _ = self.table

    def get_subset(self, indices: Sequence[int] | int) -> Any:
        self.full_init()
        subset = copy.copy(self)
        subset._pipeline, subset._metainfo = copy.deepcopy((self._pipeline, self._metainfo))
        subset.get_subset_(indices)
        return subset

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), '_columns': self._listed, '_table': self._table, '_list': None}

    def __len__(self) -> int:
        self.full_init()
        return len(self._listed)

    # Getting data

    @property
    def pipeline(self) -> Pipeline:
        return self._pipeline

    @pipeline.setter
    def pipeline(self, transforms: Any) -> None:
        if not isinstance(transforms, list | tuple):
            transforms = transforms.transforms if isinstance(transforms, Compose) else [transforms]
        self._pipeline = self.build_pipeline(list(transforms))

    def use_kernels(self) -> None:
        """Replace the pipeline's stock transforms by their counterparts for batches."""
        self._pipeline = with_kernels(self._pipeline)

    def build_pipeline(self, transforms: Sequence[dict | Callable]) -> Pipeline:
        return Pipeline(transforms)

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, slice):
            raise ConfigError(
                f'A dataset takes one index, not {idx}. For several samples, use '
                f'dataset.get_subset(range(len(dataset))[{idx.start or ""}:{idx.stop or ""}]).'
            )
        self.full_init()
        return super().__getitem__(idx)

    def get_data_info(self, idx: int) -> dict:
        """One row, before the pipeline."""
        rows = self._row(idx)
        return to_rows(self.read_rows(rows, rows.astype(np.uint64)))[0]

    def prepare_data(self, idx: int) -> Any:
        """One item, after the pipeline. None if it was dropped."""
        keys = draw_keys(1)
        try:
            with self._naming_broken_files():
                return self.pipeline.run_one(self.pipeline_input(self._row(idx), keys), keys)
        except RowsDropped as dropped:
            if self.test_mode:
                raise DataError(f'{dropped} A stock loader cannot skip it in test_mode.') from None
            note_all_skipped(dropped)
            return None

    def read_batch(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """Many items, by column. Raises ``RowsDropped`` for those to be replaced."""
        if self.is_overridden(*TableDataset._ITEM_METHODS):
            return from_rows(run_seeded(self._item_getter, rows.tolist(), keys))
        with self._naming_broken_files():
            return self.pipeline.run(self.pipeline_input(rows, keys), keys, self.copies_pixels)

    @property
    def _item_getter(self) -> Callable[[int], Any]:
        return self.__getitem__ if self.is_overridden('__getitem__') else self.prepare_data

    def pipeline_input(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """The columns that enter the pipeline."""
        if self.is_overridden('get_data_info'):
            _ = self.table
            return from_rows(run_seeded(self.get_data_info, rows.tolist(), keys))
        return self.read_rows(rows, keys)

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """``get_data_info`` for many rows at once."""
        batch = self._listed.gather(rows)
        batch['sample_idx'] = rows.copy()
        return batch

    def _row(self, idx: int) -> np.ndarray:
        if not -len(self) <= idx < len(self):
            raise IndexError(f'There is no sample {idx}: the dataset has {len(self)}.')
        return np.array([idx % len(self)])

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

    # What samplers, models and the runner ask

    def declared_traits(self) -> Traits:
        _ = self.table  # before any worker is forked
        return Traits(
            task=self.TASK,
            draws_from_keys=self.draws_from_keys,
            test_mode=self.test_mode,
            skip_broken=self.skip_broken,
            max_refetch=self.max_refetch,
            transforms=tuple(self.pipeline.transforms),
            expects_rows=type(self).expect_rows is not TableDataset.expect_rows,
            pack_group=self.pipeline.pack_group if self.pipeline.packs_groups else None,
            thread_safe=self.reads_on_threads
            and self.pipeline.thread_safe
            and not self.pipeline.packs_groups
            and not self.is_overridden(*self._ITEM_METHODS, 'get_data_info'),
        )

    def facts(self) -> dict[str, Any]:
        """Plain values that replace ``'auto'`` in a model's config."""
        if classes := self._metainfo.get('classes'):
            return {'num_classes': len(classes)}
        if 'gt_label' in self.table.names:
            return {'num_classes': int(np.max(self.table.column('gt_label'))) + 1}
        return {}

    def fingerprint(self) -> str:
        """Differs when the samples do. Resuming compares it."""
        self.full_init()
        return self._listed.fingerprint(self._fingerprint_version)

    def fingerprint_as_of(self, version: int) -> str:
        self.full_init()
        view = copy.copy(self)  # an override of ``fingerprint`` takes no version
        view._fingerprint_version = version
        return view.fingerprint()

    def expect_rows(self, rows: np.ndarray, window: int | None = None) -> None:
        """Told which rows come next, so that a dataset on slow storage can start to fetch them."""

    def read_column(self, name: str) -> Any:
        return self.table.column(name) if name in self.table.names else None

    def annotations_of(self, row: int) -> dict[str, Any]:
        return self.table[row]

    def get_cat_ids(self, idx: int) -> list[int]:
        return [self.table[idx]['gt_label']]

    def name_of_label(self, label: int) -> str:
        self.full_init()
        return class_name(self._metainfo.get('classes') or (), label)


def _subset(table: Table, indices: Any) -> Table:
    if isinstance(indices, numbers.Integral):
        return table[: int(indices)] if int(indices) >= 0 else table[int(indices) :]
    return table if indices is None else table.take(indices)
