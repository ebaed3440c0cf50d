"""The base of classification datasets that are published as a file of images and one of labels."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..annotations.spec import Splitting
from ..core.batch import Batch, to_column
from ..core.columns import Constant
from ..core.table import Table
from ..download import Downloader, RemoteFile
from ..errors import ConfigError, DataError, check_choice
from ..keys import fold, uniform
from ..storage.caches import cached
from ..storage.digests import content_digest
from ..storage.files import StrPath, digest
from ..storage.stores import stamp_of
from ..storage.text import read_text
from .base import TableDataset

_BLOCK_ROWS = 1024


class PublishedDataset(TableDataset):
    """Images and labels that are fetched when missing. Items have ``img`` and ``gt_label``.

    A subclass declares ``FILES``, and has ``load_data_list`` and :meth:`open_files`.

    Args:
        data_root: The folder that holds the files, or will.
        split: A key of ``FILES``. Without one, ``test_mode`` picks ``'test'`` or ``'train'``.
        metainfo: Overrides ``METAINFO``.
        download: Fetch missing files. False never touches the network.
        data_prefix: A folder, joined to ``data_root``.
        test_mode: As in ``BaseDataset``.
        mirrors: Base URLs or folders that replace the public mirrors and ``MMDATA_MIRROR``.
        skip_integrity_check: Accept files with other checksums and lengths.
        classes: Class names, or a text file with one a line.
        val_share: The share of ``'train'`` that is held out as ``'val'``, if ``FILES`` has none.
        **kwargs: As in ``BaseDataset``.
    """

    FILES: ClassVar[Mapping[str, Sequence[RemoteFile]]]
    """For each split, its images and its labels."""
    SUBFOLDERS: ClassVar[Sequence[str]] = ()
    """Where other libraries keep the files, below the root."""
    CONSTANTS: ClassVar[Mapping[str, Constant]] = {}
    """The columns that are the same for every row."""

    reads_on_threads = True

    def __init__(
        self,
        data_root: StrPath | None = '',
        split: str | None = None,
        metainfo: Mapping | None = None,
        download: bool = True,
        data_prefix: StrPath = '',
        test_mode: bool = False,
        mirrors: str | Sequence[str] | None = None,
        skip_integrity_check: bool = False,
        classes: str | Sequence[str] | None = None,
        val_share: float | None = None,
        **kwargs: Any,
    ) -> None:
        name = type(self).__name__
        self.split = ('test' if test_mode else 'train') if split is None else split
        check_choice(f'The split of {name}', self.split, {*self.FILES, 'val'})
        self.val_share = None if 'val' in self.FILES else Splitting(val_share).val_share
        if self.split not in self.FILES and not self.val_share:
            raise ConfigError(
                f'{name} has no val split. Take one from train with val_share=0.1, on the '
                'training set too.'
            )
        if not isinstance(data_prefix, str | os.PathLike):
            raise ConfigError(f'data_prefix of {name} must be a folder, not {data_prefix!r}.')
        if not data_root and not data_prefix:
            raise ConfigError(f'{name} needs data_root (--data-root): the folder for its files.')
        data_root = os.path.expanduser(data_root or '')
        root = Path(data_root, os.path.expanduser(data_prefix))
        self.downloader = Downloader(
            root, self.SUBFOLDERS, mirrors, download, verify=not skip_integrity_check
        )
        if classes is not None:
            metainfo = {'classes': _class_names(classes), **(metainfo or {})}
        super().__init__(data_root=data_root, metainfo=metainfo, test_mode=test_mode, **kwargs)
        self.data_prefix = {'root': str(root)}

    def open_files(self, images: Path, labels: Path) -> tuple[Any, np.ndarray]:
        """The images, as a picklable object with ``shape`` and ``take(rows)``, and the labels."""
        raise NotImplementedError

    def parse_data_info(self, raw_data_info: dict) -> dict | list[dict]:
        """Called for each row. There is no path to join."""
        return raw_data_info

    def load_table(self) -> Table:
        part = self.split if self.split in self.FILES else 'train'
        image_path, label_path = self.downloader.provide(self.FILES[part])
        self._image_path = image_path
        self._images, labels = self.open_files(image_path, label_path)
        if self._images.shape[0] != len(labels):
            raise DataError(
                f'{image_path} holds {self._images.shape[0]:,} images, but {label_path} holds '
                f'{len(labels):,} labels. Use two files of the same split and subset.'
            )
        count = len(self.CLASSES or ()) or np.inf
        bad = np.flatnonzero(~((labels >= 0) & (labels < count) & (labels % 1 == 0)))
        if len(bad):
            raise DataError(
                f'{label_path}, row {bad[0]}: {labels[bad[0]]} is not the number of a class. '
                'Fetch the file again, or name all its classes with classes=[...].'
            )
        rows = np.arange(len(labels))
        if self.val_share and part == 'train':  # by content, so that copies stay on one side
            is_val = uniform(fold(self._file_digests(), 'split')) < self.val_share
            rows = rows[is_val == (self.split == 'val')]
        columns = {'gt_label': labels[rows].astype(np.int64), 'file_row': rows}
        return Table({**columns, **self.CONSTANTS})

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        """Rows with their pixels: those of ``file_row``, unless a subclass gave them an ``img``."""
        batch = super().read_rows(rows, keys)
        file_rows = batch.pop('file_row', [None] * len(rows))
        if 'img' not in batch:
            return {'img': self._images.take(file_rows), **batch}
        images = [
            self._images.take(np.array([row]))[0] if own is None else own
            for own, row in zip(batch['img'], file_rows)
        ]
        return {**batch, 'img': to_column(images)}

    def digests(self) -> np.ndarray:
        """The digest of each sample's pixels."""
        rows = np.arange(len(self))
        if 'img' not in self._listed.names:
            return self._file_digests()[self._listed.column('file_row')]
        return _digests_of(self.read_rows(rows, rows)['img'])

    def _file_digests(self) -> np.ndarray:
        rows = np.arange(self._images.shape[0])

        def build(path: Path) -> None:
            blocks = map(self._images.take, np.array_split(rows, len(rows) // _BLOCK_ROWS + 1))
            np.concatenate(list(map(_digests_of, blocks))).tofile(path)

        name = digest(self._image_path.resolve(), stamp_of([self._image_path]))
        return cached(
            'digests', name, build, lambda p: np.fromfile(p, np.uint64).reshape(rows.shape)
        )

    @property
    def CLASSES(self) -> Sequence[str] | None:
        return self._metainfo.get('classes')

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.CLASSES or ())}

    def get_gt_labels(self) -> np.ndarray:
        self.full_init()
        return np.array(self.table.column('gt_label'))


def _digests_of(images: Any) -> np.ndarray:
    return np.array([content_digest(np.asarray(image).tobytes()) for image in images], np.uint64)


def _class_names(classes: str | Sequence[str]) -> tuple[str, ...]:
    if not isinstance(classes, str):
        return tuple(classes)
    return tuple(read_text(os.path.expanduser(classes)).strip().splitlines())
