"""The split table that a large pack stores, so that opening it reads no path and no image."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..annotations.spec import DatasetSpec
from ..core.columns import Categorical, TextColumn
from ..core.table import Table
from ..storage.columns import column_chunks
from ..storage.files import digest
from ..storage.shards import Shards
from ..storage.tree import encode_name, text_arrays


class _MappedTexts(Sequence[str]):
    """Texts that stay in their mapped file."""

    def __init__(self, text: np.ndarray, ends: np.ndarray) -> None:
        self.text, self.ends = text.data, ends

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, at: Any) -> Any:
        return str(self.text[self.ends[at] : self.ends[at + 1]], 'utf-8', 'surrogateescape')


def path_column(paths: Categorical, folder: str) -> TextColumn:
    """The paths below ``folder``. Mapped ones are copied run by run, and one run not at all."""
    texts: Any = paths.texts
    if not isinstance(texts, _MappedTexts) or not len(rows := paths.codes):
        return TextColumn(paths.tolist(), folder)
    cuts = np.flatnonzero(np.diff(rows) != 1)
    starts, stops = texts.ends[rows[np.r_[0, cuts + 1]]], texts.ends[rows[np.r_[cuts, -1]] + 1]
    runs = (texts.text[start:stop] for start, stop in zip(starts.data, stops.data))
    text = memoryview(bytearray().join(runs)) if len(cuts) else next(runs)
    ends = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(np.diff(texts.ends)[rows], out=ends[1:])
    return TextColumn.of_buffers(text, ends.data, folder)


def table_key(spec: DatasetSpec) -> str:
    return digest(json.dumps(spec.to_dict(), sort_keys=True))


def table_chunks(spec: DatasetSpec, table: Table) -> Iterator[memoryview]:
    """The stored form of the rows of all splits, and of the spec with its shares."""
    text, ends = text_arrays(list(map(encode_name, table.column('path'))))
    arrays, texts = {'text': text, 'ends': ends}, {}
    for name in (name for name in table.names if name != 'path'):
        is_text = isinstance(column := table.stored(name), Categorical)
        arrays[f'column {name}'] = column.codes if is_text else column
        texts[name] = column.texts if is_text else None
    return column_chunks(arrays, {'spec': spec.to_dict(), 'texts': texts})


def stored_table(shards: Shards, spec: DatasetSpec) -> tuple[DatasetSpec, Table] | None:
    """What :func:`table_chunks` was given, if the pack has that for just this spec."""
    if (stored := shards.table(table_key(spec))) is None:
        return None
    arrays, facts = stored
    paths: Any = _MappedTexts(arrays['text'], arrays['ends'])
    columns: dict[str, Any] = {'path': Categorical(np.arange(len(paths), dtype=np.uint32), paths)}
    for name, texts in facts['texts'].items():
        values = arrays[f'column {name}']
        columns[name] = values if texts is None else Categorical(values, texts)
    return DatasetSpec.load(facts['spec']), Table(columns)
