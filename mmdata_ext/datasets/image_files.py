"""What the datasets of image files share: the catalog's arguments, storage, boxes and the cache."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..catalog.boxes import NO_BOXES
from ..catalog.headings import ROLES
from ..catalog.recognition import recognise
from ..catalog.rows import Annotations, Coded, Reading, Request
from ..catalog.splits import SplitPlan
from ..codecs.images import read_image
from ..core.batch import Batch
from ..core.protocols import Traits
from ..core.table import Table, TextColumn
from ..errors import ConfigError, DataError, MissingFileError, check_choice
from ..storage import paths
from ..storage.storage import Storage, locate
from ..transforms.pipeline import Pipeline
from .base import TableDataset
from .image_cache import ImageCache, cached_steps
from .packed import stored_rows
from .packed.recognising import open_packed
from .packed.source import PackedSource

_BOXES_CHECKED = 8
_WHOLE = re.compile(r'0|-?[1-9][0-9]{0,17}')
_FRACTION = re.compile(r'(0|-?[1-9][0-9]{0,14}|-?[0-9]*\.[0-9]+)([eE]-[0-9]+)?|nan|')


class ImageFilesDataset(TableDataset):
    """The base of :class:`ReIDDataset` and :class:`ClassificationDataset`.

    Give the datasets of all splits the same arguments, apart from ``split``.

    Args:
        layout: A published set's name, or a pattern such as ``'{split}/{camera}/{identity}/*'``,
            or a list of patterns. With ``ann_file``, a pattern takes fields from the listed paths.
            ``'webdataset'``, ``'parquet'`` and ``'hdf5'`` ask for those formats.
        columns: Which column of a list holds what, as in ``dict(identity='whale_id')``: a heading,
            a position from 0, or None for none. The keys are ``path`` or ``image``, ``identity`` or
            ``label``, ``camera``, ``split``, ``is_query``, ``is_gallery``, ``box`` and ``corners``.
        placeholders: Labels whose images are left out. Case and spacing make no difference.
        group_by: A column or a field of ``layout``, or a pattern for the paths, or a list of
            these. A made split keeps each group on one side. It becomes the column ``group``.
        val_share: The share that is held out as ``'val'``, where the data has no such split.
        test_share: The same for ``'test'``.
        fold: ``(k, n)`` cuts what is not for testing into n parts. Part k, from 0, is ``'val'``.
        merge_val: Whether ``'train'`` includes the data's own val split. By default only
            MSMT17's does.
        backend_args: MMEngine's, or the options of the fsspec file system.
        **kwargs: As for :class:`TableDataset`.
    """

    OF_IDENTITIES = False
    """Its labels are identities, which the splits do not share."""
    reads_stored_rows = False
    """Takes the rows that a large pack has stored. Not inherited: a subclass may read others."""
    reads_on_threads = True
    _NOT_INHERITED = (*TableDataset._NOT_INHERITED, 'reads_stored_rows')

    def __init__(
        self,
        ann_file: str | os.PathLike | None = '',
        metainfo: Mapping | None = None,
        data_root: str | os.PathLike | None = '',
        data_prefix: Mapping[str, Any] | None = None,
        *args: Any,
        split: str | None = None,
        cache: bool | str = False,
        layout: str | Sequence[str] | None = None,
        columns: Mapping[str, Any] | None = None,
        placeholders: Sequence[str | int] = (),
        group_by: str | Sequence[str] | None = None,
        val_share: float | None = None,
        test_share: float | None = None,
        fold: tuple[int, int] | None = None,
        merge_val: bool | None = None,
        backend_args: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if cache not in (True, False, 'auto'):
            raise ConfigError(f"cache must be True, False or 'auto', not {cache!r}.")
        if merge_val not in (True, False, None):
            raise ConfigError(f'merge_val must be True or False, not {merge_val!r}.')
        self.split, self.cache = split, cache
        self._image_cache: ImageCache | None = None
        self._backend_args = backend_args
        self._packed: PackedSource | None = None
        self._stored_shards: np.ndarray | None = None
        prefix = {name: locate(path, backend_args) for name, path in (data_prefix or {}).items()}
        self._catalog_arguments: dict[str, Any] = dict(
            layout=layout if isinstance(layout, str) else _texts('layout', layout),
            columns=_checked_columns(columns),
            placeholders=_texts('placeholders', placeholders),
            group_by=_texts('group_by', group_by),
            plan=SplitPlan(val_share, test_share, fold),
            merge_val=merge_val,
            has_prefix=bool(prefix.get('img_path')),
        )
        super().__init__(
            locate(ann_file, backend_args),
            metainfo,
            locate(data_root, backend_args),
            {'img_path': '', **prefix},
            *args,
            **kwargs,
        )

    def _join_prefix(self) -> None:
        """MMEngine's own would hand a URL to another library."""
        if self.ann_file:
            self.ann_file: str = paths.join(self.data_root, self.ann_file)
        for name, prefix in self.data_prefix.items():
            self.data_prefix[name] = paths.join(self.data_root, prefix)

    @functools.cached_property
    def storage(self) -> Storage:
        """Where the files lie."""
        places = [self.data_root, self.ann_file, self.data_prefix['img_path']]
        return Storage([place for place in places if '{split}' not in place], self._backend_args)

    def full_init(self) -> None:
        if not self._fully_initialized:
            _ = self.storage  # a bucket is listed once, before anything asks about it
            super().full_init()

    def catalog_request(self) -> Request:
        """The arguments that decide the rows."""
        folder = self.data_prefix['img_path']
        return Request(
            folder[:-1] if folder.endswith('/') and folder[:-1] == self.data_root else folder,
            self.OF_IDENTITIES,
            self.ann_file,
            **self._catalog_arguments,
        )

    def find_reading(self, request: Request) -> Reading:
        """The rows of all splits. Override this for a format of your own."""
        self._packed = open_packed(request, self.storage, self._backend_args)
        return self._packed.reading() if self._packed else recognise(request)

    def stored_split(self, request: Request, split: str) -> tuple[str, Annotations] | None:
        """Where the paths start and the rows, if packing stored them for these arguments."""
        shards = self.storage.shards if self.reads_stored_rows else None
        if (stored := stored_rows.find(shards, request, split)) is None:
            return None
        self._stored_shards = stored.shards
        return stored.folder, stored.listing

    def table_of(self, columns: Mapping[str, Any], listing: Annotations) -> Table:
        """A table of ``columns``, and of whatever else the catalog knows of the rows."""
        others = {
            name: _as_column(column, name != 'group') if isinstance(column, Coded) else column
            for name, column in listing.columns.items()
            if name not in columns
        }
        if 'box' in others:
            others['box'] = self.storage.scaled_boxes(Table(columns), others['box'])
        table = Table({**columns, **others}, remarks=others.keys() - {'box'})
        given = self._catalog_arguments['columns']
        if 'box' in others and not given.keys() & {'box', 'corners'}:
            _check_boxes(table, self.ann_file or self.data_root)
        return table

    def build_pipeline(self, transforms: Sequence[dict | Callable]) -> Pipeline:
        return self.with_own_pixels(Pipeline(transforms))

    def with_own_pixels(self, pipeline: Pipeline) -> Pipeline:
        """Drop the cache if it holds another pipeline's pixels."""
        if self._image_cache and repr(cached_steps(pipeline)) != repr(self._image_cache.steps):
            self._image_cache = None
        return pipeline

    def on_table_changed(self) -> None:
        if self.cache and not self._fully_initialized:
            attach = (self._packed or self.storage).attach_bytes
            self._image_cache = ImageCache.open(
                self.data_list, self.pipeline, self.cache is True, attach
            )

    def declared_traits(self) -> Traits:
        self.full_init()
        if self._image_cache or not (self._packed or self.storage.is_remote):
            return dataclasses.replace(super().declared_traits(), expects_rows=False)
        rows_ahead = (self._packed or self.storage).rows_ahead()
        return dataclasses.replace(super().declared_traits(), rows_ahead=rows_ahead)

    def read_column(self, name: str) -> Any:
        if name == 'shard' and self._stored_shards is not None:
            return self._stored_shards[self.table.source_rows(np.arange(len(self)))]
        if name == 'shard':
            return (self._packed or self.storage).shards_of(self.table)
        column = super().read_column(name)
        return np.array(column) if name == 'group' and column is not None else column

    def expect_rows(self, rows: np.ndarray, window: int | None = None) -> None:
        if not self._image_cache:
            (self._packed or self.storage).expect_rows(self.table, rows, window)

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        batch = super().read_rows(rows, keys)
        if self._image_cache:
            self._image_cache.attach(batch, self.table.source_rows(rows))
        if 'img' not in batch and 'img_path' in batch:
            (self._packed or self.storage).attach_bytes(batch)
        return batch


def _texts(what: str, value: Any) -> tuple[str, ...]:
    values = [value] if isinstance(value, str | int) else () if value is None else value
    if not isinstance(values, list | tuple | set) or not all(
        isinstance(v, str | int) for v in values
    ):
        raise ConfigError(f'{what} must be a text or a list of texts, not {value!r}.')
    return tuple(map(str, values))


def _checked_columns(columns: Any) -> dict[str, Any]:
    if not isinstance(columns, Mapping | None):
        raise ConfigError(f"columns must be like dict(identity='whale_id'), not {columns!r}.")
    for role, given in (columns or {}).items():
        check_choice('A key of columns', role, (*ROLES, 'image'))
        several = role in ('box', 'corners') and isinstance(given, list | tuple)
        if not all(isinstance(name, str | int | None) for name in (given if several else [given])):
            raise ConfigError(
                f'The {role} in columns must be a heading or a number, not {given!r}.'
            )
    return {'path' if role == 'image' else role: given for role, given in (columns or {}).items()}


def _as_column(column: Coded, may_be_numbers: bool) -> Any:
    """Numbers as an array, so that they pack into a tensor. ``007`` is a name."""
    if may_be_numbers and all(map(_WHOLE.fullmatch, column.texts)):
        return column.mapped(int, np.int64)
    if may_be_numbers and all(map(_FRACTION.fullmatch, column.texts)):
        return column.mapped(lambda text: float(text or 'nan'), np.float64)
    return TextColumn(column.tolist())


def _check_boxes(table: Table, where: str) -> None:
    """Only the pictures can tell that a list's boxes are written in another form."""
    boxes = table.column('box')
    rows = np.flatnonzero(~np.isnan(boxes[:, 0]))
    rows = rows[np.argsort(boxes[rows, 2], kind='stable')]
    sizes = {}
    for row in np.unique(
        rows[np.linspace(0, len(rows) - 1, min(len(rows), _BOXES_CHECKED)).astype(int)]
    ):
        with contextlib.suppress(DataError, MissingFileError):  # named when it is loaded
            sizes[row] = read_image(table[row]['img_path'], gray=True).shape[::-1]
    if not sizes:
        return
    own, size = boxes[list(sizes)], np.array(list(sizes.values()))
    extent = boxes[rows, 2:] - boxes[rows, :2]
    spills = (own[:, 2:] > 1.1 * size).any(1)
    inside = (np.minimum(own[:, 2:], size) - own[:, :2]).clip(0).prod(1)
    could_be_corners = (extent > boxes[rows, :2]).all() and (
        own[:, 2:] - own[:, :2] <= size + 1
    ).all()
    if spills.mean() >= 0.25 and could_be_corners:
        fix = "If they are corners, set columns=dict(corners='<heading>')."
    elif (2 * inside < (own[:, 2:] - own[:, :2]).prod(1)).mean() > 0.5:
        fix = f'If the images are cropped or resized already, {NO_BOXES}'
    else:
        return
    first = list(sizes)[spills.argmax()]
    raise DataError(
        f'{where}: the boxes reach outside their images, as {boxes[first].tolist()} (left, top, '
        f'right, bottom) does in {table[first]["img_path"]}, which is {sizes[first][0]} × '
        f"{sizes[first][1]}. {fix} If they are right, name them: columns=dict(box='<heading>')."
    )
