"""Turn records, as JSON, YAML and Parquet hold them, into columns of text."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Mapping
from typing import Any

from ...errors import DataError
from .list_files import MAX_COLUMNS, NotAList, TextTable

MAX_CELLS = 2**26
_NOT_TEXT = re.compile(r'[\0\ud800-\udfff]')
_PLAIN = str, int, float


def as_text(value: Any) -> str:
    """A value as a list would hold it. Several are joined by ``|``, and records are empty."""
    if isinstance(value, list):
        items = (item for own in value for item in (own if isinstance(own, list) else [own]))
        return '|'.join(as_text(item) for item in items if isinstance(item, _PLAIN))
    if value is None or isinstance(value, dict | bytes) or value != value:
        return ''
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if is_whole else value)


def texts_of(values: list[Any]) -> list[str]:
    return list(map(str if set(map(type, values)) <= {str, int} else as_text, values))


def checked_records(records: Any, path: str) -> list[dict]:
    if not isinstance(records, list) or set(map(type, records)) - {dict}:
        raise NotAList(
            f'{path} lists no images. Expected a record for each image, COCO\'s "images" and '
            '"annotations", or MMEngine\'s "data_list".'
        )
    return records


def columns_of(
    records: list[dict], path: str, without: str = '', may_nest: bool = True
) -> dict[str, list[str]]:
    """A column for each key, and for each key of a nested record, such as ``attributes``.

    Args:
        without: A pattern for the keys that get no column.
    """
    keys = dict.fromkeys(itertools.chain.from_iterable(records))
    names = dict.fromkeys(key for key in keys if not re.fullmatch(without, key))
    columns, total = {}, len(names)
    for name in names:
        if total > MAX_COLUMNS or total * len(records) > MAX_CELLS:
            raise DataError(
                f'{path} has over {MAX_COLUMNS:,} keys or {MAX_CELLS:,} values. Save it as CSV.'
            )
        values = [record.get(name) for record in records]
        if may_nest and dict in set(map(type, values)):
            inner = columns_of([v if isinstance(v, dict) else {} for v in values], path, '', False)
            total += len(inner)
            for key, texts in inner.items():
                columns[f'{name}.{key}' if key in names or key in columns else key] = texts
        columns[name] = texts_of(values)
        if _NOT_TEXT.search(''.join([name, *columns[name]])):
            raise DataError(f'{path}: {name!r:.80} holds a NUL or broken Unicode. Correct it.')
    return columns


def table_of(records: Any, path: str, **fields: Any) -> TextTable:
    """A row for each record. ``fields`` are the table's others."""
    columns = columns_of(checked_records(records, path), path)
    fields = {'lines': range(1, len(records) + 1), 'unit': 'record', **fields}
    return TextTable(path, list(columns), list(columns.values()), **fields)


def told_apart(names: Mapping[Any, Any]) -> dict[str, str]:
    """Names by their numbers. One that is used twice, as ImageNet's "crane" is, gets its number."""
    texts = {as_text(number): as_text(name) or as_text(number) for number, name in names.items()}
    counts = collections.Counter(texts.values())
    return {at: f'{name} ({at})' if counts[name] > 1 else name for at, name in texts.items()}
