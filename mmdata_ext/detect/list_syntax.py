"""Find a list's separator, its header and its first row, from its first lines."""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..annotations.index import FileIndex
from ..annotations.labels import heading_key
from ..annotations.readers.list_files import (
    EXPECTED,
    FIRST_PATH,
    NO_ROW,
    SUFFIX,
    LineSplitter,
    NotAList,
    unquoted,
)
from ..annotations.readers.list_sheets import lines_of
from ..errors import DataError, inform, some_of
from . import headings

_HEAD_LINES = 200
_IMAGE = re.compile(rf'{SUFFIX}["\']?(?: *([,;|\t])| +(?=\S)()|$)')
_TAGGED = re.compile(rf'#\w+[,;\t].*{SUFFIX}')
_DAMAGED_ROW = re.compile(r'[\s,;|]*\d+[\s,;|]+\d+$|[,;|]+\d+$|[^\s,;|/]*/[^\s,;|.]*\.[A-Za-z]')

Exists = Callable[[str], bool]
"""Whether a field names an image."""


def find_syntax(index: FileIndex, file: str, exists: Exists, given: Mapping) -> dict[str, Any]:
    """The options with which the format ``'list'`` reads a file. ``given`` is ``columns``."""
    path = index.whole(file)
    lines, index.parsed[path, 'lines'] = itertools.tee(lines_of(path))
    head = dict(enumerate(itertools.islice(lines, _HEAD_LINES), 1))
    rows = {n: text for n, text in head.items() if not NO_ROW.match(text) or _TAGGED.match(text)}
    if (start := _first_row(rows, exists)) is None:
        raise NotAList(
            f'{path} lists no images. {EXPECTED} If its paths have no suffix, data_prefix must '
            'name their folder.'
        )
    marks = collections.Counter(_separator(text) for n, text in rows.items() if n >= start)
    separator = '\t' if file.lower().endswith('.xlsx') else marks.most_common(1)[0][0]
    row = _fields(rows[start], separator)
    named = {heading_key(name) for name in given.values() if isinstance(name, str)}
    scores = {n: _header_score(head[n], separator, len(row), named) for n in head if n < start}
    header = max((n for n in scores if scores[n]), key=lambda n: (scores[n], n), default=0)
    titles = {n: text for n, text in rows.items() if n < (header or start)}
    for number, text in () if header else titles.items():
        own = _fields(text, _separator(text))
        if _DAMAGED_ROW.match(text) or (len(own) > 1 and all(map(headings.is_known, own))):
            problem = f'no image path in "{text[:80]}", and it does not fit the rows as a header'
            raise DataError(f'{path}, line {number}: {problem}. {EXPECTED}')
    if titles:
        inform(f'{path}: {some_of(titles.values(), 2)} taken as a title.')
    names = _fields(head[header].lstrip('#/ '), separator) if header else []
    first = given.get('path') in (None, 0) and _has_path_first(rows[start], row, names, exists)
    skip = header - 1 if header else max(titles, default=0)
    return {'separator': separator, 'skip': skip, 'header': bool(header), 'path_first': first}


def _separator(text: str) -> str:
    """The one after the image's suffix, or else the commonest outside quotes and brackets."""
    if (image := _IMAGE.search(text)) and image[1]:
        return image[1]
    bare = re.sub(r'"[^"]*"|\[[^\[\]]*\]', '', text)
    if image and image.lastindex and '"' not in text[: image.start()]:
        return ' '
    return '\t' if '\t' in bare else max(' ;,|', key=lambda mark: (mark != ' ') * bare.count(mark))


def _fields(text: str, separator: str) -> list[str]:
    """The fields of a line, without the empty ones at its end."""
    try:
        fields = unquoted(LineSplitter(separator).split(text))
    except csv.Error:  # named when the row is read
        fields = text.split(separator)
    return list(itertools.dropwhile(lambda field: not field, fields[::-1]))[::-1]


def _first_row(rows: dict[int, str], exists: Exists) -> int | None:
    if start := next((n for n, text in rows.items() if _IMAGE.search(text)), None):
        return start
    fields = {n: _fields(text, _separator(text)) for n, text in list(rows.items())[:50]}
    width = min(map(len, list(fields.values())[-5:]), default=0)
    for start, row in fields.items():
        if len(row) >= width and (found := next(filter(exists, row[:20]), None)):
            for above in (n for n in reversed(fields) if n < start):  # its file may be missing
                own = fields[above]
                if len(own) != len(row) or not re.search(r'\d', own[row.index(found)]):
                    break
                start = above
            return start
    return None


def _header_score(text: str, separator: str, width: int, named: set[str]) -> int:
    """How much a line looks like the headings of rows with that many fields. 0 is not at all."""
    names = _fields(bare := text.lstrip('#/ '), separator)
    if NO_ROW.match(bare) or _DAMAGED_ROW.match(bare) or _IMAGE.search(bare):
        return 0
    known = sum(headings.is_known(name) or heading_key(name) in named for name in names[:100])
    if NO_ROW.match(text):  # ignoring "# path camera identity" would swap two columns
        fits = known > 1 and (known == len(names) or (separator != ' ' and len(names) == width))
    elif separator == ' ':
        fits = known == len(names) >= min(width, 2) or (known > 0 and len(names) == width)
    else:
        fits = known > 1 or 1 < width == len(names) or (known > 0 and 1 < width < len(names))
    return fits * (2 * min(known, 2) + (len(names) == width) + 1)


def _has_path_first(text: str, row: list[str], names: list[str], exists: Exists) -> bool:
    """Whether all up to the image's suffix is a path. "Ann,a.jpg" could be one, or two fields."""
    if not (path := FIRST_PATH.match(text)) or not row[0]:
        return False
    pieces = next((n for n, field in enumerate(row, 1) if re.search(f'{SUFFIX}$', field)), 1)
    if pieces == 1 or exists(path[0]):
        return True
    if names:
        return len(row) - pieces + 1 == len(names)
    is_spaced = _separator(text) == ' ' and not row[0].isdigit()
    return is_spaced and pieces < len(row) and not exists(row[pieces - 1])
