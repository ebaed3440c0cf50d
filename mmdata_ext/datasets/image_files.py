"""What the datasets of image files share: their spec, their storage and the image cache."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..annotations.index import FileIndex
from ..annotations.request import Request, checked_columns
from ..annotations.spec import DatasetSpec, Splitting, as_texts
from ..annotations.splitter import splits_in
from ..core.batch import CUT_COLUMNS, NAME_COLUMNS, Batch
from ..core.columns import Categorical, Constant, TextColumn
from ..core.protocols import Traits
from ..core.table import Table
from ..errors import ConfigError
from ..opening import read_all_splits
from ..opening.pack_tables import path_column
from ..storage import paths
from ..storage.digests import file_digests, with_boxes
from ..storage.storage import Storage, locate
from ..transforms.pipeline import Pipeline
from ..transforms.stock import with_kernels
from .base import TableDataset
from .image_cache import ImageCache, cached_steps

_WHOLE = re.compile(r'0|-?[1-9][0-9]{0,17}')
_FRACTION = re.compile(r'(0|-?[1-9][0-9]{0,14}|-?[0-9]*\.[0-9]+)([eE]-[0-9]+)?|nan|')
_OF_ANNOTATIONS = ('path', 'label', 'split', 'given_split', 'is_query', 'is_gallery')
_PIXEL_COLUMNS = ('img_path', *CUT_COLUMNS)


class ImageFilesDataset(TableDataset):
    """The base of :class:`ReIDDataset` and :class:`ClassificationDataset`.

    Args:
        spec: What the data is: a ``DatasetSpec``, its dict, or the path of its JSON. Without one,
            ``ann_file``, ``layout`` and ``columns`` describe it; or else ``mmdata.json`` at the top
            of the data does; or else it is recognised.
        layout: A published set's name, or a pattern such as ``'{split}/{camera}/{identity}/*'``,
            or a list of patterns. With ``ann_file``, a pattern takes fields from the listed paths.
            ``'webdataset'``, ``'parquet'`` and ``'hdf5'`` ask for those formats.
        columns: Which column of a list holds what, as in ``dict(identity='whale_id')``: a heading,
            a position from 0, or None for none. The keys are ``path`` or ``image``, ``identity`` or
            ``label``, ``camera``, ``split``, ``is_query``, ``is_gallery``, ``box``, ``corners`` and
            ``encounter``.
        placeholders: Labels whose images are left out. Case and spacing make no difference.
        group_by: A column or a field of ``layout``, or a pattern for the paths, or a list of
            these. A made split keeps each group on one side. It becomes the column ``group``.
        val_share: The share that is held out as ``'val'``, where the data has no such split.
        test_share: The same for ``'test'``.
        fold: ``(k, n)`` cuts what is not for testing into n parts. Part k, from 0, is ``'val'``.
        merge_val: Whether ``'train'`` includes the data's own val split. By default only
            MSMT17's does.
        frame_step: Read only every so many frames of tracks or tracklets. By default, the median
            track keeps 30 to 60 crops, and a tracklet all.
        cache: Keep decoded, resized images in a memory-mapped file. ``'auto'`` does so if that
            takes at most 4 GiB and half of the free disk.
        backend_args: MMEngine's, or the options of the fsspec file system.
        **kwargs: As for :class:`TableDataset`.

    Attributes:
        side: The split that was read, which ``split=None`` leaves to the data and ``test_mode``.
        splits: Each split that the data has, and whether it was made. Known once ``spec`` is.
    """

    gives_groups = False

    def __init__(
        self,
        ann_file: str | os.PathLike | None = '',
        metainfo: Mapping | None = None,
        data_root: str | os.PathLike | None = '',
        data_prefix: Mapping[str, Any] | None = None,
        *args: Any,
        split: str | None = None,
        spec: DatasetSpec | Mapping[str, Any] | str | os.PathLike | None = None,
        layout: str | Sequence[str] | None = None,
        columns: Mapping[str, Any] | None = None,
        placeholders: Sequence[str | int] | None = None,
        group_by: str | Sequence[str] | None = None,
        val_share: float | None = None,
        test_share: float | None = None,
        fold: tuple[int, int] | None = None,
        merge_val: bool | None = None,
        frame_step: int | None = None,
        cache: bool | str = False,
        backend_args: Mapping[str, Any] | None = None,
        with_label: bool = True,
        **kwargs: Any,
    ) -> None:
        if cache not in (True, False, 'auto'):
            raise ConfigError(f"cache must be True, False or 'auto', not {cache!r}.")
        self.split = self.side = split
        self.splits: dict[str, bool] = {}
        self.cache, self._backend_args = cache, backend_args
        self._image_cache: ImageCache | None = None
        self._spec: DatasetSpec | None = None
        ann_file = locate(ann_file, backend_args)
        prefix = {name: locate(path, backend_args) for name, path in (data_prefix or {}).items()}
        self.request = Request(
            self.TASK,
            spec,
            prefix.get('img_path', '').rstrip('/') or prefix.get('img_path', ''),
            ann_file,
            as_texts('layout', layout),
            checked_columns(columns),
            None if placeholders is None else as_texts('placeholders', placeholders),
            with_label,
            split,
            splitting=Splitting(
                val_share, test_share, fold, as_texts('group_by', group_by), merge_val
            ),
            frame_step=frame_step,
        )
        root = locate(data_root, backend_args)
        super().__init__(ann_file, metainfo, root, {'img_path': '', **prefix}, *args, **kwargs)

    def _join_prefix(self) -> None:
        """MMEngine's own would hand a URL to another library."""
        if self.ann_file:
            self.ann_file: str = paths.join(self.data_root, self.ann_file)
        for name, prefix in self.data_prefix.items():
            self.data_prefix[name] = paths.join(self.data_root, prefix)

    # Loading the rows

    @property
    def spec(self) -> DatasetSpec | None:
        """What the data was taken to be. None if a subclass lists its rows by itself."""
        if self.is_overridden('load_data_list', 'load_table'):
            self.full_init()
        elif self._spec is None:
            self.read_all_splits()
        return self._spec

    def open_index(self) -> FileIndex:
        places = self.request.ann_file, self.request.folder
        index = FileIndex(self.data_root, places, self._backend_args)
        self.storage = index.storage
        return index

    @functools.cached_property
    def storage(self) -> Storage:
        """Where the files lie."""
        return self.open_index().storage

    def read_all_splits(self) -> tuple[DatasetSpec, Table, str]:
        """The spec, the annotations of every split, and the folder that their paths start from."""
        index = self.open_index()
        request = dataclasses.replace(self.request, spec=self._spec or self.request.spec)
        self._spec, table = read_all_splits(index, request)
        present = splits_in(table.stored('split'))
        own = splits_in(table.stored('given_split'))
        self.splits = {name: name not in own for name in present}
        by_mode = 'test' if self.test_mode else 'train'
        self.side = self.split or (present.pop() if len(present) == 1 else by_mode)
        return (
            self._spec,
            table,
            index.whole(self._spec.folder) if self._spec.folder else index.root,
        )

    def as_items(self, rows: Table, folder: str, **columns: Any) -> Table:
        """Turn annotations into the table of items, which starts with ``columns``."""
        columns = {'img_path': path_column(rows.stored('path'), folder), **columns}
        others = {
            name: _as_item_column(rows.stored(name), may_be_numbers=name not in NAME_COLUMNS)
            for name in rows.names
            if name not in (*columns, *_OF_ANNOTATIONS)
        }
        if 'box' in others and self.storage.shards and self.storage.shards.max_side:
            others['img_ori_box'] = others['box']
            others['box'] = self.storage.scaled_boxes(Table(columns), others['box'])
        if self._spec and self._spec.pixel_range:
            others['pixel_range'] = Constant(self._spec.pixel_range)
        return Table(columns | others, remarks=others.keys() - {'box'})

    def parse_data_info(self, raw_data_info: dict) -> dict | list[dict]:
        """Called for each row. Its ``img_path`` is joined to the prefix, unless it is absolute."""
        path = paths.join(self.data_prefix['img_path'], raw_data_info['img_path'])
        return {**raw_data_info, 'img_path': path}

    def parse_rows(self, table: Table) -> list[dict]:
        if not self.is_overridden('parse_data_info'):
            return table.to_dicts()
        whole = list(map(paths.absolute, table.column('img_path')))
        return super().parse_rows(table.with_columns(img_path=whole))

    def on_table_changed(self) -> None:
        cache, table = self._image_cache, self.table
        if self.cache and not (cache and cache.table.shares_columns_with(table)):
            attach = self.storage.attach_bytes
            self._image_cache = ImageCache.open(table, self.pipeline, self.cache is True, attach)
        if self._image_cache:
            self.use_kernels()  # stock loading would pass the cache by

    # Getting data

    def build_pipeline(self, transforms: Sequence[dict | Callable]) -> Pipeline:
        pipeline = Pipeline(transforms, self.gives_groups)
        if self._image_cache and repr(cached_steps(pipeline)) != repr(self._image_cache.steps):
            self._image_cache = None  # it holds another pipeline's pixels
        return with_kernels(pipeline) if self._image_cache else pipeline

    def pipeline_input(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        batch = super().pipeline_input(rows, keys)
        return self.attach_images(batch, rows, self.is_overridden('get_data_info', 'read_rows'))

    def attach_images(self, batch: Batch, rows: np.ndarray, may_be_edited: bool) -> Batch:
        """Give the batch its images from the cache, or its files' bytes from their storage."""
        table = self.table
        if self._image_cache and 'img' not in batch:
            listed = table.gather(rows) if may_be_edited else None
            if not listed or all(_are_equal(batch.get(n), listed.get(n)) for n in _PIXEL_COLUMNS):
                self._image_cache.attach(batch, table.source_rows(rows))
        if 'img' not in batch and 'img_path' in batch:
            self.storage.attach_bytes(batch)
        return batch

    # What samplers and the runner ask

    def digests(self) -> np.ndarray:
        """The digest of each sample's content."""
        files = file_digests(self.table.column('img_path'), self.storage)
        if 'box' not in self.table.names:
            return files
        boxes = self.table.column('img_ori_box' if 'img_ori_box' in self.table.names else 'box')
        return with_boxes(files, np.asarray(boxes, np.float32))

    def declared_traits(self) -> Traits:
        traits = super().declared_traits()
        if self._image_cache or not (self.storage.is_remote or self.storage.columns):
            return dataclasses.replace(traits, expects_rows=False)
        return dataclasses.replace(traits, rows_ahead=self.storage.rows_ahead())

    def read_column(self, name: str) -> Any:
        if name == 'shard' and name not in self.table.names:
            return self.storage.shards_of(self.table)
        column = super().read_column(name)
        return np.array(column) if name in NAME_COLUMNS and column is not None else column

    def expect_rows(self, rows: np.ndarray, window: int | None = None) -> None:
        if not self._image_cache:
            self.storage.expect_rows(self.table, rows, window)


def _as_item_column(column: Any, may_be_numbers: bool) -> Any:
    """Make numbers an array, so that they pack into a tensor. ``007`` is a name."""
    if not isinstance(column, Categorical):
        return column
    if may_be_numbers and all(map(_WHOLE.fullmatch, column.texts)):
        return column.mapped(int, np.int64)
    if may_be_numbers and all(map(_FRACTION.fullmatch, column.texts)):
        return column.mapped(lambda text: float(text or 'nan'), np.float64)
    return TextColumn(column.tolist())


def _are_equal(left: Any, right: Any) -> bool:
    return str(np.array(left, object).tolist()) == str(np.array(right, object).tolist())
