"""Re-identification data, from a list or from folders, with triplet sampling."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..catalog.labels import PLACEHOLDERS
from ..catalog.layouts import IdentitySplits, Layout
from ..catalog.rows import Annotations, join
from ..core.batch import Batch, to_list
from ..core.protocols import Traits
from ..core.redraw import read_redrawing
from ..core.table import Constant, Table
from ..core.triplets import TripletShape
from ..errors import ConfigError, check_choice
from ..keys import draw_keys
from ..registry import DATASETS, register
from ..storage import paths
from ..transforms.pipeline import Pipeline
from . import pedestrians
from .image_files import ImageFilesDataset
from .packed.stored_rows import path_column

GENERATED = 'generated:pedestrians'


@register(DATASETS)
class ReIDDataset(ImageFilesDataset):
    """Images labelled by identity. It takes mmdet's arguments and annotation files.

    An item has ``img_prefix``, ``img_path``, ``gt_label`` (the identity as the file gives it),
    ``class_index`` (the same without gaps), ``camera`` (-1 if unknown), ``is_query`` and
    ``is_gallery``.

    Args:
        triplet_sampler: ``dict(num_ids=P, ins_per_id=K)``. ``dataset[i]`` is then a group of
            P × K images that starts with item i, and a ``Stream`` gives such batches.
        ann_file: A list of ``<path> <identity> [camera]``, or a table with a header. Without it,
            the layout of ``data_root`` is recognised.
        data_root: The folder, or ``'generated:pedestrians'`` for a small generated set.
        data_prefix: ``dict(img_path=...)``, the folder that a list's paths start from.
        split: ``'train'``, ``'val'``, ``'query'``, ``'gallery'``, or ``'test'`` for query and
            gallery together. Without it, ``test_mode`` picks ``'train'`` or ``'test'``.
        cache: Keep decoded, resized images in a memory-mapped file. ``'auto'`` does so if that
            takes at most 4 GiB and half of the free disk.
        placeholders: Identities that stand for nobody in particular, and are left out.
        **kwargs: As for :class:`ImageFilesDataset`.
    """

    TASK = 'reid'
    OF_IDENTITIES = True
    copies_pixels = reads_stored_rows = True
    reads_on_threads = True

    def __init__(
        self,
        triplet_sampler: Mapping[str, int] | None = None,
        ann_file: str | os.PathLike | None = '',
        metainfo: Mapping | None = None,
        data_root: str | os.PathLike | None = '',
        data_prefix: Mapping[str, Any] | None = None,
        *args: Any,
        split: str | None = None,
        cache: bool | str = False,
        placeholders: Sequence[str | int] = PLACEHOLDERS,
        **kwargs: Any,
    ) -> None:
        if split is not None:
            check_choice('split', split, ('train', 'val', 'query', 'gallery', 'test'))
        if not ann_file and not data_root:
            raise ConfigError(f'{type(self).__name__} needs data_root (--data-root) or ann_file.')
        if not isinstance(data_prefix, Mapping | None):
            raise ConfigError(f'data_prefix must be like dict(img_path={data_prefix!r}).')
        self.triplet_sampler = triplet_sampler
        self.triplet_shape = (
            None if triplet_sampler is None else TripletShape.parse(triplet_sampler)
        )
        self._names: list[str] | None = None
        super().__init__(
            ann_file,
            metainfo,
            data_root,
            data_prefix,
            *args,
            split=split,
            cache=cache,
            placeholders=placeholders,
            **kwargs,
        )

    def build_pipeline(self, transforms: Sequence[dict | Callable]) -> Pipeline:
        return self.with_own_pixels(Pipeline(transforms, grouped=self.triplet_shape is not None))

    def _find_splits(self) -> IdentitySplits:
        request = self.catalog_request()
        if self.data_root == GENERATED:
            request = dataclasses.replace(request, folder=str(pedestrians.generated_root()))
        return IdentitySplits(self.find_reading(request), request)

    def find_layout(self) -> tuple[os.PathLike | str, Layout]:
        """The folder that the paths start from, and what lists a split. Not used for a list."""
        return self._find_splits().with_folder()

    def read_split(self) -> tuple[str, Annotations]:
        """The folder that the paths start from, and the rows of ``split``."""
        split = self.split or ('test' if self.test_mode else 'train')
        if stored := self.stored_split(self.catalog_request(), split):
            return stored
        folder, layout = (
            (self.data_prefix['img_path'], self._find_splits())
            if self.ann_file
            else self.find_layout()
        )
        is_known = isinstance(layout, IdentitySplits)
        return os.fspath(folder), layout(split) if is_known else _through_parts(layout, split)

    def load_data_list(self) -> Table:
        folder, listing = self.read_split()
        is_query, is_gallery = listing.columns.pop('is_query'), listing.columns.pop('is_gallery')
        self._names = listing.names
        return self.table_of(self.columns_of(listing, folder, is_query, is_gallery), listing)

    def columns_of(
        self, listing: Annotations, folder: str, is_query: np.ndarray, is_gallery: np.ndarray
    ) -> dict[str, Any]:
        return {
            'img_prefix': Constant(self.data_prefix),
            'img_path': path_column(listing.paths, folder),
            'gt_label': listing.identities,
            'camera': listing.cameras,
            'is_query': is_query,
            'is_gallery': is_gallery,
        }

    def on_table_changed(self) -> None:
        if self.triplet_shape:
            self.triplet_shape.check(len(self.data_list.groups))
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

    @property
    def identity_space(self) -> str | None:
        """Concatenated sets share identities only if they are one folder's query and gallery."""
        if self.split not in ('query', 'gallery'):
            return None
        return paths.canonical(self.data_root or paths.parent(self.ann_file))

    def identity_name(self, gt_label: int) -> str:
        self.full_init()
        return self._names[gt_label] if self._names else str(gt_label)

    def identity_labels(self) -> np.ndarray:
        """What identifies each row across files: its name if it has one, else its number."""
        labels = self.table.column('gt_label')
        return np.array(self._names)[labels] if self._names else labels

    def declared_traits(self) -> Traits:
        return dataclasses.replace(
            super().declared_traits(),
            triplet_shape=self.triplet_shape,
            has_identities=True,
            identity_space=self.identity_space,
        )

    def read_column(self, name: str) -> Any:
        if name == 'class_index':
            return self.table.groups.of_row
        return self.identity_labels() if name == 'identity' else super().read_column(name)

    def name_of_label(self, label: int) -> str:
        return self.identity_name(label)

    def facts(self) -> dict[str, Any]:
        return {'num_classes': len(self.table.groups)}

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        batch = super().read_rows(rows, keys)
        batch['class_index'] = self.table.groups.of_row[rows]
        return batch

    def _item(self, idx: int) -> Any:
        if self.triplet_shape is None:
            return super()._item(idx)
        groups, keys = self.table.groups, draw_keys(self.triplet_shape.size)
        random = np.random.default_rng(draw_keys(1))
        cameras = self.table.column('camera') if self.triplet_shape.across_cameras else None
        rows = self.triplet_shape.draw_group(groups, self._row(idx)[0], random, cameras)
        batch, _ = read_redrawing(self.prepare_batch, rows, keys, groups, self.max_refetch)
        if self.pipeline.packs_groups:
            return self.pipeline.pack_group(batch, keys)
        if isinstance(batch.get('data_samples'), list):
            raise ConfigError(
                'With triplet_sampler, a data sample for each image needs a Stream. Train with '
                '"mmdata train", or keep TransformBroadcaster and mmdet\'s PackReIDInputs.'
            )
        return {name: to_list(c) if isinstance(c, np.ndarray) else c for name, c in batch.items()}


def _through_parts(layout: Layout, split: str) -> Annotations:
    """A split of a subclass's own layout, which lists queries and gallery apart."""
    parts = [layout(part) for part in (('query', 'gallery') if split == 'test' else (split,))]
    listing = join(parts)
    in_first_part = np.arange(len(listing.paths)) < len(parts[0].paths)
    is_query = in_first_part & (split != 'gallery')
    roles = {'is_query': is_query, 'is_gallery': ~is_query | (split in ('train', 'val'))}
    own = listing.columns if split == 'val' else {}
    return dataclasses.replace(listing, columns=listing.columns | roles | own)
