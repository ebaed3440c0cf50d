"""The user's own images in classes, from folders or from lists."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..annotations.classes import number_classes
from ..annotations.splitter import rows_of
from ..core.table import Table
from ..errors import ConfigError, check_choice, some_of, warn
from ..registry import DATASETS, register
from ..storage import paths
from ..storage.stores import is_file
from ..storage.text import read_text
from .image_files import ImageFilesDataset


@register(DATASETS)
class ClassificationDataset(ImageFilesDataset):
    """Images in classes. It takes the arguments of mmpretrain's ``CustomDataset``.

    An item has ``img_path`` and ``gt_label``. ``metainfo['classes']`` is the same for every split.

    Args:
        data_root: Class folders at any depth, split folders of them, or images with lists.
        split: ``'train'``, ``'val'`` or ``'test'``, made if the data has none. Without it, data
            with no splits is read whole, and otherwise ``test_mode`` picks train or test.
        ann_file: One list, or with ``{split}`` in its name, one for each split.
        data_prefix: The folder of the images, below ``data_root``.
        with_label: False reads images that have no labels, and gives no ``gt_label``.
        extensions: Keep only the images with these suffixes.
        classes: The names in the order of their labels, or a file with one on each line. By
            default, names are sorted, and whole numbers in a list are the labels themselves.
        **kwargs: As for :class:`ImageFilesDataset`.
    """

    TASK = 'classification'
    copies_pixels = True

    def __init__(
        self,
        data_root: str | os.PathLike | None = '',
        split: str | None = None,
        ann_file: str | os.PathLike | None = '',
        data_prefix: str | os.PathLike | Mapping[str, Any] | None = '',
        with_label: bool = True,
        extensions: Sequence[str] | None = None,
        metainfo: Mapping | None = None,
        classes: str | os.PathLike | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        if split is not None:
            check_choice('split', split, ('train', 'val', 'test'))
        if not (data_root or ann_file or data_prefix):
            raise ConfigError(f'{type(self).__name__} needs data_root (--data-root) or ann_file.')
        self.with_label = with_label
        suffixes = [extensions] if isinstance(extensions, str) else extensions or ()
        self.extensions = tuple(suffix.lower() for suffix in suffixes)
        self._given_classes = classes
        prefix = data_prefix if isinstance(data_prefix, Mapping) else {'img_path': data_prefix}
        super().__init__(
            ann_file, metainfo, data_root, prefix, split=split, with_label=with_label, **kwargs
        )

    def _class_names(self) -> Sequence[str] | None:
        given = self._given_classes or self._metainfo.get('classes')
        if isinstance(given, str | os.PathLike):
            path = os.fspath(given) if is_file(given) else paths.join(self.data_root, given)
            given = [line.strip() for line in read_text(path).strip('\ufeff\r\n ').splitlines()]
        if given and len(set(given)) < len(given):
            warn('classes has a name twice, so two labels are shown alike.')
        return given

    def load_data_list(self) -> list[dict]:
        """A dict for each image of the split."""
        return self.parse_rows(self.load_table())

    def load_table(self) -> Table:
        spec, table, folder = self.read_all_splits()
        where = self.ann_file or folder
        is_chosen = rows_of(table, str(self.side), where)
        if self.extensions and not self.ann_file:
            is_kept = table.stored('path').mapped(lambda p: p.lower().endswith(self.extensions))
            if left_out := (is_chosen & ~is_kept).sum():
                warn(f'{folder}: extensions leaves out {left_out:,} image(s).')
            is_chosen &= is_kept
        rows = table.take(np.flatnonzero(is_chosen))
        if not self.with_label:
            return self.as_items(rows, folder)
        given = self._class_names()
        classes, labels = number_classes(table.stored('label'), spec, given, where)
        self._metainfo['classes'] = tuple(classes)
        stands_alone = self.ann_file and self.split is None and not (spec.classes or given)
        if stands_alone and self.test_mode and classes[0] != '0' and is_chosen.all():
            warn(f'{where} is numbered by its own names alone. Give each list classes=[...].')
        trained = labels[table.stored('split').is_in('train')]
        if len(trained) and (untrained := np.setdiff1d(labels, trained)).size:
            warn(f'{where}: train has no image of {some_of(classes[at] for at in untrained)}.')
        return self.as_items(rows, folder, gt_label=labels[is_chosen])

    @property
    def metainfo(self) -> dict:
        """It has ``classes``, which only the data can tell, so this reads the data."""
        self.full_init()
        return super().metainfo

    @property
    def CLASSES(self) -> Sequence[str] | None:
        """The names of the classes, in the order of their labels."""
        self.full_init()
        return self._metainfo.get('classes')

    @property
    def class_to_idx(self) -> dict[str, int]:
        """The label of each class."""
        return {name: label for label, name in enumerate(self.CLASSES or ())}

    @property
    def img_prefix(self) -> str:
        """``data_root`` with ``data_prefix``."""
        return self.data_prefix['img_path']

    def get_gt_labels(self) -> np.ndarray:
        """The label of each row."""
        return np.array(self.table.column('gt_label'))

    def facts(self) -> dict[str, Any]:
        if not self.with_label:
            return {}
        counts = np.bincount(self.get_gt_labels(), minlength=len(self.CLASSES or ()))
        return {'num_classes': len(counts), 'class_counts': counts.tolist()}
