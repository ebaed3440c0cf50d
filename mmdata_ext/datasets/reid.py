"""Re-identification data, from a list or from folders, with triplet sampling."""

from __future__ import annotations

import contextvars
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..annotations.index import FileIndex
from ..annotations.labels import NO_CAMERA, camera_number
from ..annotations.queries import counts_anew, identity_rows
from ..core.batch import SCORED_COLUMNS, Batch, RowsDropped, from_rows, to_column, to_list, to_rows
from ..core.columns import Constant
from ..core.protocols import Traits
from ..core.redraw import read_redrawing
from ..core.table import Table
from ..core.triplets import IS_A_WHOLE_BATCH, TripletShape
from ..errors import ConfigError, DataError, check_choice
from ..keys import draw_keys
from ..registry import DATASETS, register
from ..storage import paths
from ..transforms.pipeline import Pipeline, run_seeded
from ..transforms.stock.packers import reid_packers
from . import pedestrians
from .base import class_name
from .image_files import ImageFilesDataset

GENERATED = 'generated:pedestrians'

# The rows that a sampler has drawn, and their keys, while an override makes that batch.
_drawn: contextvars.ContextVar[Any] = contextvars.ContextVar('drawn', default=None)


@register(DATASETS)
class ReIDDataset(ImageFilesDataset):
    """Images labelled by identity. It takes mmdet's arguments and annotation files.

    An item has ``img_prefix``, ``img_path``, ``gt_label`` (the identity as the file gives it),
    ``class_index`` (the same without gaps), ``camera`` (-1 if unknown), ``is_query`` and
    ``is_gallery``. Where the data names sightings, tracks or tracklets, it has an ``encounter``.

    Args:
        triplet_sampler: ``dict(num_ids=P, ins_per_id=K)``. ``dataset[i]`` is then a group of
            P × K images that starts with item i, and a ``Stream`` gives such batches.
        ann_file: A list of ``<path> <identity> [camera]``, or a table with a header.
        data_root: The folder, or ``'generated:pedestrians'`` for a small generated set.
        data_prefix: ``dict(img_path=...)``, the folder that a list's paths start from.
        split: ``'train'``, ``'val'``, ``'query'``, ``'gallery'``, or ``'test'`` for query and
            gallery together. Without it, an ``ann_file`` with no splits is read whole, and
            otherwise ``test_mode`` picks ``'train'`` or ``'test'``.
        **kwargs: As for :class:`ImageFilesDataset`.
    """

    TASK = 'reid'
    copies_pixels = reads_on_threads = True
    counts_anew = False  # as in MSMT17's lists, where the test's 0 is not the training's 0
    _ITEM_METHODS = (*ImageFilesDataset._ITEM_METHODS, 'triplet_sampling')

    def __init__(
        self,
        triplet_sampler: Mapping[str, int] | None = None,
        ann_file: str | os.PathLike | None = '',
        metainfo: Mapping | None = None,
        data_root: str | os.PathLike | None = '',
        data_prefix: Mapping[str, Any] | None = None,
        *args: Any,
        split: str | None = None,
        **kwargs: Any,
    ) -> None:
        if split is not None:
            check_choice('split', split, ('train', 'val', 'query', 'gallery', 'test'))
        if not ann_file and not data_root:
            raise ConfigError(f'{type(self).__name__} needs data_root (--data-root) or ann_file.')
        if not isinstance(data_prefix, Mapping | None):
            raise ConfigError(f'data_prefix must be like dict(img_path={data_prefix!r}).')
        self.triplet_sampler = triplet_sampler
        self.triplet_shape = None
        if triplet_sampler is not None:
            self.triplet_shape = TripletShape.parse(triplet_sampler)
        self._names: list[str] | None = None
        self.gives_groups, self._fully_initialized = triplet_sampler is not None, False
        super().__init__(ann_file, metainfo, data_root, data_prefix, *args, split=split, **kwargs)

    def load_data_list(self) -> list[dict]:
        """A dict for each image of the split."""
        return self.parse_rows(self.load_table())

    def load_table(self) -> Table:
        spec, table, folder = self.read_all_splits()
        where = self.ann_file or folder
        rows, self._names = identity_rows(table, str(self.side), spec.is_listed, where)
        self.counts_anew = len({part.file for part in spec.parts}) > 1 and counts_anew(table)
        cameras = np.full(len(rows), NO_CAMERA)
        if 'camera' in rows.names:
            cameras = rows.stored('camera').mapped(camera_number, np.int64)
        own = {name: rows.column(name) for name in ('gt_label', 'is_query', 'is_gallery')}
        prefix = Constant(self.data_prefix)
        return self.as_items(rows, folder, img_prefix=prefix, camera=cameras, **own)

    def prepare_data(self, idx: int) -> Any:
        """One image after the pipeline; with ``triplet_sampler``, its whole group."""
        if self.triplet_shape is None:
            return super().prepare_data(idx)
        anchor, drawn = self._row(idx)[0], _drawn.get()
        if drawn is None or drawn[0][0] != anchor:
            drawn = self._draw_group(anchor, self.triplet_shape), None
        if not self.is_overridden('triplet_sampling', 'get_data_info'):
            return self._transform_group(drawn[0], drawn[1], self.pipeline_input)
        size = self.triplet_shape.ins_per_id
        token = _drawn.set(drawn)
        try:
            group = self.triplet_sampling(self._label_of(anchor), len(drawn[0]) // size, size)
        finally:
            _drawn.reset(token)
        return self._transform_infos(to_rows(group), drawn[1])

    def triplet_sampling(self, pos_pid: int, num_ids: int = 8, ins_per_id: int = 4) -> dict:
        """Draw ``ins_per_id`` images of ``pos_pid`` and of other identities, as a dict of lists."""
        rows = _drawn.get() and _drawn.get()[0]
        shape = self.triplet_shape or TripletShape()
        is_drawn = rows is not None and self._label_of(rows[0]) == pos_pid
        if not (is_drawn and (len(rows), shape.ins_per_id) == (num_ids * ins_per_id, ins_per_id)):
            shape = dataclasses.replace(shape, num_ids=num_ids, ins_per_id=ins_per_id)
            rows = self._draw_group(np.random.choice(self.index_dic[int(pos_pid)]), shape)
        infos = [self.get_data_info(row) for row in rows.tolist()]
        return {name: [info[name] for info in infos] for name in infos[0]}

    def read_batch(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """The items of ``rows`` by column. With ``triplet_sampler``, they are one group."""
        if not self._has_own_groups:
            return super().read_batch(rows, keys)
        token = _drawn.set((rows, keys))
        try:
            (group,) = run_seeded(lambda row: [self._item_getter(row)], rows[:1].tolist(), keys)[0]
        finally:
            _drawn.reset(token)
        if group is None:
            raise RowsDropped('prepare_data returned None.', range(len(rows)))
        if self.pipeline.packs_groups:
            return {'group': [group]}
        return {name: to_column(c) if isinstance(c, list) else c for name, c in group.items()}

    @property
    def _has_own_groups(self) -> bool:
        return self.triplet_shape is not None and self.is_overridden(*self._ITEM_METHODS)

    def _label_of(self, row: int) -> int:
        return int(self.pids[self.table.groups.of_row[row]])

    def _draw_group(self, anchor: int, shape: TripletShape) -> np.ndarray:
        cameras = self.table.column('camera') if shape.across_cameras else None
        random = np.random.default_rng(draw_keys(1))
        return shape.draw_group(self.table.groups, anchor, random, cameras)

    def _transform_infos(self, infos: list[dict], keys: np.ndarray | None) -> Any:
        keys = keys if keys is not None and len(keys) == len(infos) else draw_keys(len(infos))
        info_of_key = dict(zip(keys.tolist(), infos))

        def inputs(rows: np.ndarray, keys: np.ndarray) -> Batch:
            pairs = zip(rows.tolist(), keys.tolist())
            batch = from_rows([info_of_key.get(key) or self.get_data_info(r) for r, key in pairs])
            return self.attach_images(batch, rows, True)

        rows = np.array([info.get('sample_idx', 0) for info in infos])
        return self._transform_group(rows, keys, inputs)

    def _transform_group(self, rows: np.ndarray, keys: np.ndarray | None, inputs: Callable) -> Any:
        """Run the pipeline. An image that it drops is replaced by another of its identity."""

        def read(rows: np.ndarray, keys: np.ndarray) -> Batch:
            with self._naming_broken_files():
                return self.pipeline.run(inputs(rows, keys), keys)

        keys = draw_keys(len(rows)) if keys is None else keys
        batch, _ = read_redrawing(read, rows, keys, self.table.groups, self.max_refetch)
        if self.pipeline.packs_groups:
            return self.pipeline.pack_group(batch, keys)
        if isinstance(batch.get('data_samples'), list) and not (
            _drawn.get() or IS_A_WHOLE_BATCH.get()
        ):
            raise ConfigError(
                'With triplet_sampler, a data sample for each image needs a Stream. Train with '
                '"mmdata train", or keep TransformBroadcaster and mmdet\'s PackReIDInputs.'
            )
        return {name: to_list(c) if isinstance(c, np.ndarray) else c for name, c in batch.items()}

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        batch = super().read_rows(rows, keys)
        batch.setdefault('class_index', self.table.groups.of_row[rows])
        return batch

    def attach_images(self, batch: Batch, rows: np.ndarray, may_be_edited: bool) -> Batch:
        if may_be_edited and {'gt_label', 'class_index'} <= batch.keys():
            labels = np.asarray(batch['gt_label'], np.int64)
            if (unknown := np.setdiff1d(labels, self.pids)).size:
                raise DataError(
                    f'{type(self).__name__} gave a sample the identity {unknown[0]}, which no row '
                    'has. Change labels in load_data_list or get_data_info.'
                )
            is_changed = labels != self.pids[self.table.groups.of_row[rows]]
            places = np.searchsorted(self.pids, labels)
            batch['class_index'] = np.where(is_changed, places, batch['class_index'])
        if self._reid_packers and 'class_index' in batch:  # mmdet's classifier takes no gaps
            batch['gt_label'] = batch['class_index']
        return super().attach_images(batch, rows, may_be_edited)

    def open_index(self) -> FileIndex:
        if self.data_root != GENERATED:
            return super().open_index()
        return FileIndex(str(pedestrians.generated_root()))

    def build_pipeline(self, transforms: Sequence[dict | Callable]) -> Pipeline:
        pipeline = super().build_pipeline(transforms)
        self._reid_packers = reid_packers(pipeline.transforms)
        if self._fully_initialized:
            self._pack_what_scoring_needs()
        return pipeline

    def _pack_what_scoring_needs(self) -> None:
        """Without the cameras and the queries, ``ReIDMetric`` would follow another protocol."""
        names = [name for name in SCORED_COLUMNS if name in ('sample_idx', *self.table.names)]
        for packer in self._reid_packers if not self.gives_groups else ():
            packer.meta_keys = tuple(dict.fromkeys([*packer.meta_keys, *names]))

    def on_table_changed(self) -> None:
        if self.triplet_shape:
            self.triplet_shape.check(len(self.pids))
        self._pack_what_scoring_needs()
        super().on_table_changed()

    @property
    def pids(self) -> np.ndarray:
        """The identities, sorted. ``class_index`` is a position in this array."""
        return self.table.groups.labels

    @property
    def index_dic(self) -> dict[int, np.ndarray]:
        """The rows of each identity."""
        groups = self.table.groups
        return dict(zip(groups.labels.tolist(), np.split(groups.rows, groups.starts[1:])))

    def identity_name(self, gt_label: int) -> str:
        """The name that a ``gt_label`` stands for."""
        self.full_init()
        return class_name(self._names or (), gt_label)

    name_of_label = identity_name  # type: ignore[assignment]

    def read_column(self, name: str) -> Any:
        """``identity`` tells rows apart across files: by name if they have one, else by number."""
        groups = self.table.groups
        if name == 'identity':
            names = list(map(self.identity_name, self.pids.tolist())) if self._names else self.pids
            return np.array(names)[groups.of_row]
        column = super().read_column(name)
        return groups.of_row if name == 'class_index' and column is None else column

    def facts(self) -> dict[str, Any]:
        return {'num_classes': len(self.pids)}

    def declared_traits(self) -> Traits:
        traits = super().declared_traits()
        # Concatenated sets share identities only if they are one folder's query and gallery.
        home = paths.canonical(self.data_root or paths.parent(self.ann_file))
        return dataclasses.replace(
            traits,
            triplet_shape=self.triplet_shape,
            has_identities=True,
            identity_space=home if self.split in ('query', 'gallery') else None,
            pack_group=traits.pack_group
            and (_packed if self._has_own_groups else traits.pack_group),
        )


def _packed(batch: Batch, keys: np.ndarray) -> Any:
    return batch['group'][0]
