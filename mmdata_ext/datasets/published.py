"""The base of classification datasets that are published as a file of images and one of labels."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..core.batch import Batch
from ..core.table import Table
from ..download import Downloader, RemoteFile
from ..errors import ConfigError, DataError, MissingFileError, check_choice
from ..storage.caches import cached
from ..storage.digests import content_digest
from ..storage.files import StrPath, digest
from ..storage.stores import stat_of
from ..storage.text import read_text
from .base import TableDataset


class PublishedDataset(TableDataset):
    """Images and labels that are fetched when missing. Items have ``img`` and ``gt_label``.

    A subclass declares ``FILES`` and implements :meth:`open_files`.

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
        **kwargs: As in ``BaseDataset``.
    """

    FILES: ClassVar[Mapping[str, Sequence[RemoteFile]]]
    """For each split, its images and its labels."""
    SUBFOLDERS: ClassVar[Sequence[str]] = ()
    """Where other libraries keep the files, below the root."""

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
        **kwargs: Any,
    ) -> None:
        name = type(self).__name__
        self.split = ('test' if test_mode else 'train') if split is None else split
        check_choice(f'The split of {name}', self.split, self.FILES)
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

    def constant_columns(self) -> dict[str, Any]:
        return {}

    def load_data_list(self) -> list[dict]:
        """A dict for each image, with its ``gt_label`` and its ``file_row``."""
        return self.parse_rows(self.load_table())

    def parse_data_info(self, raw_data_info: dict) -> dict | list[dict]:
        """Called for each row. There is no path to join."""
        return raw_data_info

    def load_table(self) -> Table:
        image_path, label_path = self.downloader.provide(self.FILES[self.split])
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
        columns = {'gt_label': labels.astype(np.int64), 'file_row': np.arange(len(labels))}
        return Table(columns | self.constant_columns())

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        batch = super().read_rows(rows, keys)
        return {'img': self._images.take(batch.pop('file_row')), **batch}

    def digests(self) -> np.ndarray:
        """The digest of each image's pixels. Those of a file are computed once, and cached."""
        rows, count = self.table.column('file_row'), self._images.shape[0]

        def build(path: Path) -> None:
            blocks = map(self._images.take, np.array_split(np.arange(count), count // 512 + 1))
            digests = (content_digest(image.tobytes()) for block in blocks for image in block)
            np.fromiter(digests, '<u8', count).tofile(path)

        name = digest(self._image_path.resolve(), stat_of(self._image_path))
        return cached('digests', name, build, lambda p: np.fromfile(p, '<u8').reshape(count))[rows]

    @property
    def CLASSES(self) -> Sequence[str] | None:
        return self._metainfo.get('classes')

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.CLASSES or ())}

    def get_gt_labels(self) -> np.ndarray:
        self.full_init()
        return np.array(self.table.column('gt_label'))


def _class_names(classes: str | Sequence[str]) -> tuple[str, ...]:
    if not isinstance(classes, str):
        return tuple(classes)
    path = Path(classes).expanduser()
    if not path.is_file():
        raise MissingFileError(f'{path} does not exist. classes takes names, or a file of names.')
    return tuple(read_text(str(path)).strip().splitlines())
