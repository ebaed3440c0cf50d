"""Parquet files with a column of encoded images, as Hugging Face ``datasets`` writes them."""

from __future__ import annotations

import collections
import contextlib
import json
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...catalog.rows import some_of
from ...core.batch import Batch
from ...core.table import Table
from ...core.threads import map_in_threads
from ...errors import DataError, import_extra, warn
from ...storage.blobs import changed
from ...storage.byte_cache import LARGE_FETCHES, byte_cache
from ...storage.caches import format_size
from ...storage.row_files import PARQUET_SUFFIXES, ParquetFile
from ...storage.stores import blob_of
from .source import PackedSource, Part, as_coded, split_of


def _holds_bytes(kind: Any) -> bool:
    types = import_extra('pyarrow', 'parquet').types
    if types.is_struct(kind):
        return any(field.name == 'bytes' and _holds_bytes(field.type) for field in kind)
    return types.is_binary(kind) or types.is_large_binary(kind)


def _class_names(file: ParquetFile, column: str) -> list[str] | None:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        feature = json.loads(file.schema.metadata[b'huggingface'])['info']['features'][column]
        names = list(map(str, feature['names']))
        counts = collections.Counter(names)  # ImageNet has two classes called "crane"
        return [f'{name} ({at})' if counts[name] > 1 else name for at, name in enumerate(names)]
    return None


class ParquetImages(PackedSource):
    """A row group counts as a shard."""

    LAYOUT, TITLE, SUFFIXES = 'parquet', 'Parquet files', PARQUET_SUFFIXES

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._opened: dict[str, ParquetFile] = {}
        self._versions: dict[str, str] = {}
        self._sizes: list[int] = []
        self._rows, self._has_advised = 0, False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {'_opened': {}}

    def _open(self, path: str) -> ParquetFile:
        if path not in self._opened:
            blob = blob_of(path)
            if self._versions.setdefault(path, blob.version) != blob.version:
                raise DataError(f'{changed(path).strerror}.')
            self._opened[path] = ParquetFile(blob)
        return self._opened[path]

    def _read_part(self, name: str) -> Part:
        file = self._open(where := self.whole(name))
        images = [field.name for field in file.schema if _holds_bytes(field.type)]
        others = [field.name for field in file.schema if not field.type.num_fields]
        others = [column for column in others if column not in images]
        if not images:
            raise DataError(
                f'{where} holds no images. If it lists image files, give it as ann_file, and their '
                'folder as data_root.'
            )
        image = str(self.choose('image', images, where))
        label, camera = self.choose('label', others, where), self.choose('camera', others, where)
        labels, cameras = (
            None if column is None else as_coded(file.column(column).to_numpy())
            for column in (label, camera)
        )
        classes = _class_names(file, label) if label else None
        if labels is not None and classes:
            named = {str(number): name for number, name in enumerate(classes)}
            labels = labels.renamed(lambda text: named.get(text, ''))  # -1 stands for no label
        self._sizes += (file.unpacked_size(image, group) for group in range(len(file.starts) - 1))
        rows = [f'{name}/{image}/{row}' for row in range(file.starts[-1])]
        return Part(name, rows, labels, cameras, classes)

    def read_parts(self) -> Iterator[Part]:
        folders = collections.defaultdict(set)
        for name in self.files:
            folders[split_of(name)].add(posixpath.dirname(name))
        for split, own in folders.items():
            if split and len(own) > 1:
                raise DataError(
                    f'{self.root} has a {split} split in each of {some_of(sorted(own))}, which are '
                    'probably variants of one set. Give one of them as data_root.'
                )
        threads = LARGE_FETCHES if self.storage.is_remote else 1
        for part in map_in_threads(self._read_part, self.files, threads):
            self._rows += len(part.paths)
            yield part

    def _groups(self, paths: Sequence[str]) -> dict[tuple[ParquetFile, str, int], dict[int, int]]:
        """For each row group, the rows that are wanted of it, by their place in ``paths``."""
        groups: dict = collections.defaultdict(dict)
        for at, path in enumerate(paths):
            name, column, row = path.rsplit('/', 2)
            file = self._open(name)
            groups[file, column, file.group_of(int(row))][at] = int(row)
        return groups

    def attach_bytes(self, batch: Batch) -> None:
        groups = self._groups(batch['img_path'])
        contents: dict[int, bytes] = {}
        for file, column, group in groups:
            file.expect(column, group)
        for (file, column, group), rows in groups.items():
            contents |= dict(zip(rows, file.images(column, group, list(rows.values()))))
        batch['img_bytes'] = [contents[at] for at in range(len(contents))]

    def expect_rows(self, table: Table, rows: np.ndarray, window: int | None = None) -> None:
        if window is None and sum(self._sizes) > byte_cache().limit:
            self._advise()
        elif self.storage.is_remote:
            for file, column, group in self._groups(table.gather(rows)['img_path']):
                file.expect(column, group)

    def rows_ahead(self) -> int:
        # A remote row group is in the cache twice: as it came, and unpacked.
        return byte_cache().items_ahead(2 * sum(self._sizes) / max(self._rows, 1))

    def _advise(self) -> None:
        if not self._has_advised:
            self._has_advised = True
            limit = byte_cache().limit
            warn(
                f'{self.root} ({format_size(sum(self._sizes))}) does not fit the cache '
                f'({format_size(limit)}), so a whole row group is read for nearly every image. '
                'Raise MMDATA_CACHE_LIMIT, or set '
                f'train_dataloader.shuffle_window={max(limit // (4 * max(self._sizes)), 1)}.'
            )

    def shards_of(self, table: Table) -> np.ndarray:
        shards = np.empty(len(table), np.int32)
        for number, rows in enumerate(self._groups(table.column('img_path')).values()):
            shards[list(rows)] = number
        return shards
