"""The rows of each split of a large pack, stored so that opening it reads no paths."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...catalog.rows import Annotations, Coded, Request
from ...core.table import TextColumn
from ...errors import inform
from ...storage import paths
from ...storage.columns import column_chunks
from ...storage.files import digest
from ...storage.shards import Shards
from ...storage.tree import encode_name, text_arrays


class StoredPaths(Sequence[str]):
    """Paths that stay in their mapped file."""

    def __init__(self, text: np.ndarray, ends: np.ndarray) -> None:
        self._buffers = text.data, ends.data
        self._texts = self.column('')

    def column(self, folder: str) -> TextColumn:
        return TextColumn.of_buffers(*self._buffers, folder)

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, row: Any) -> Any:
        return self._texts.take(np.array([range(len(self))[row]]))[0]


def path_column(names: Sequence[str], folder: str) -> TextColumn:
    return names.column(folder) if isinstance(names, StoredPaths) else TextColumn(names, folder)


class StoredRows(NamedTuple):
    folder: str
    listing: Annotations
    shards: np.ndarray


def key_of(request: Request, split: str, root: str) -> str:
    """Stands for the arguments that decide the rows, wherever the folder ``root`` lies."""
    arguments = dataclasses.asdict(request)
    for name in ('folder', 'ann_file'):
        whole = arguments[name] and paths.absolute(arguments[name])
        arguments[name] = whole.removeprefix(root)
    task = 'reid' if request.of_identities else 'classification'
    return f'{task}-{split}-{digest(json.dumps(arguments, sort_keys=True))}'


def chunks_of(listing: Annotations, folder: str, shards: np.ndarray) -> Iterator[memoryview]:
    """``folder`` is where the listing's paths start, relative to the pack."""
    text, ends = text_arrays(list(map(encode_name, listing.paths)))
    arrays = {'text': text, 'ends': ends, 'shards': shards}
    arrays |= {'labels': listing.identities, 'cameras': listing.cameras}
    texts = {}
    for name, column in listing.columns.items():
        arrays[f'column {name}'] = column.codes if isinstance(column, Coded) else column
        texts[name] = column.texts if isinstance(column, Coded) else None
    return column_chunks(arrays, {'folder': folder, 'names': listing.names, 'columns': texts})


def find(shards: Shards | None, request: Request, split: str) -> StoredRows | None:
    """None unless packing stored the rows for just these arguments."""
    if shards is None or not (stored := shards.stored_catalog(key_of(request, split, shards.root))):
        return None
    arrays, facts = stored
    columns: dict[str, Any] = {}
    for name, texts in facts['columns'].items():
        values = arrays[f'column {name}']
        columns[name] = values if texts is None else Coded(values, texts)
    names: Any = StoredPaths(arrays['text'], arrays['ends'])
    inform(f'{request.folder}: {len(names):,} images in {split}, as they were read for packing.')
    listing = Annotations(names, arrays['labels'], arrays['cameras'], facts['names'], columns)
    folder = paths.join(request.folder, facts['folder']) if facts['folder'] else request.folder
    return StoredRows(folder, listing, arrays['shards'])
