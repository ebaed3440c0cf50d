"""The columns of text that every annotation file becomes, and the reader of separated values."""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...codecs.images import IMAGE_SUFFIXES, is_image_name
from ...core.columns import Categorical
from ...errors import ConfigError, DataError, check_choice, check_count, suggest
from ...storage import paths
from ...storage.stores import is_file
from ..index import FileIndex
from ..labels import heading_key
from ..spec import Part
from .list_sheets import lines_of

EXPECTED = 'Expected "<path> <identity> [camera]", or a header that names the columns.'
SEPARATORS = ' ;,|\t'
MAX_COLUMNS = 4096

SUFFIX = '(?i:{})'.format('|'.join(map(re.escape, IMAGE_SUFFIXES)))
FIRST_PATH = re.compile(rf'[^"\'“].*?{SUFFIX}(?=[\s,;|]|$)')
NO_ROW = re.compile(r'(?:[-=_*:,;| \t]|"")*$|```|\t*(?:#|// )')
"""The start of a blank line, a rule or a comment."""
_WORD = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)|\'([^\']*)\'(?=\s|$)|#(?:\s.*|$)|(\S+)')
_ODD_LINE = re.compile(rf'\n(?!"?\w)(?:{NO_ROW.pattern})', re.MULTILINE)
_LINES_AT_ONCE = 500


class NotAList(DataError):
    """A file names no images."""


@dataclass
class TextTable:
    """The texts of a file by column, and each row's line. With no header, headings are empty.

    Attributes:
        unit: What ``lines`` counts.
        uses: The headings that the format itself gives a use, as ``columns`` does.
        tracks: The heading of the tracks' ids, then those of their attributes.
        classes: By heading, the name that each text stands for, in the order of the classes.
        arrays: Columns that are ready: ``bbox``, and a track's ``frame``, ``sequence``, ``track``.
        doubts: What the user should be warned of, if the file is used.
    """

    path: str
    headings: list[str]
    texts: list[list[str]]
    lines: Sequence[int]
    is_spaced: bool = False
    unit: str = 'line'
    uses: dict[str, str] = field(default_factory=dict)
    tracks: list[str] = field(default_factory=list)
    classes: dict[str, dict[str, str]] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    _columns: dict[int, Categorical] = field(default_factory=dict)

    def column(self, at: int) -> Categorical:
        if at not in self._columns:
            self._columns[at] = Categorical.of(self.texts[at])
            if len(distinct := self._columns[at].texts) < len(self.lines):  # frees the repeats
                self.texts[at] = np.array(distinct, object)[self._columns[at].codes].tolist()
            if unquoted(distinct) != distinct:
                self._columns[at] = Categorical.of(unquoted(distinct))[self._columns[at].codes]
        return self._columns[at]

    def position(self, name: str | int) -> int:
        """Find the column that ``columns`` names by its heading or its number."""
        width, keys = len(self.headings), list(map(heading_key, self.headings))
        if isinstance(name, int) and -width <= name < width:
            return name % width
        if not isinstance(name, str):
            raise ConfigError(f'{self.path} has no column {name}. They count 0 to {width - 1}.')
        if name in self.headings:
            return self.headings.index(name)
        if heading_key(name) in filter(None, keys):
            return keys.index(heading_key(name))
        hint = suggest(name, self.headings) if any(keys) else 'With no header, count from 0.'
        raise ConfigError(f'{self.path} has no column "{name}". {hint}')

    def error(self, problem: str, row: int | np.integer = 0) -> DataError:
        return DataError(f'{self.path}, {self.unit} {self.lines[int(row)]}: {problem}')


def unquoted(texts: Sequence[str]) -> list[str]:
    """Strip fields of their spaces and single quotes."""
    return [t[1:-1] if t[:1] == "'" == t[1:][-1:] else t for t in map(str.strip, texts)]


class LineSplitter:
    """Splits lines into fields.

    Args:
        path_first: A line starts with a path, which ends at its image suffix and needs no quotes.
    """

    def __init__(self, separator: str, path_first: bool = False) -> None:
        self.separator, self.path_first = separator, path_first
        self._padded_quote = re.compile(f'("(?:[^"]|"")*")(?: +(?={re.escape(separator)}))?')

    def _csv(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)

    def split(self, text: str, following: Iterable[str] = ()) -> list[str]:
        """The fields of a line, or a ``csv.Error``. A quote may run on into ``following``."""
        path = FIRST_PATH.match(text) if self.path_first else None
        text = f'_{text[path.end() :]}' if path else text
        if self.separator == ' ':
            words = [word for word in _WORD.finditer(text) if word.lastindex]
            if any('"' in (word[3] or '') for word in words):
                raise csv.Error
            fields = [word[word.lastindex or 0].replace('""', '"') for word in words]
        else:
            first, more = self._padded_quote.sub(r'\1', text), (f' {own}' for own in following)
            fields = next(self._csv(itertools.chain([first], more)), [])
        if path and fields[0].strip() != '_':
            raise csv.Error
        return [path[0], *fields[1:]] if path else fields

    def split_plain(self, lines: list[str], width: int) -> list[str] | None:
        """The fields of many lines end to end, unless one of them needs a closer look."""
        block, mark = '\n' + '\n'.join(lines), self.separator
        if _ODD_LINE.search(block) or (mark == ' ' and any(own in block for own in '"\'#\t')):
            return None
        if '"' not in block and set(map(str.count, lines, itertools.repeat(mark))) == {width - 1}:
            return None if mark == ' ' and '  ' in block else mark.join(lines).split(mark)
        with contextlib.suppress(csv.Error):
            rows = list(self._csv(lines))
            if len(rows) == len(lines) and set(map(len, rows)) == {width}:
                return list(itertools.chain.from_iterable(rows))
        return None


def read_separated(part: Part, index: FileIndex, folder: str) -> TextTable:
    """Read txt, csv or tsv, by the options ``separator``, ``skip``, ``header``, ``path_first``."""
    path, separator = index.whole(part.file), part.options.get('separator', ' ')
    check_choice("A list's separator", separator, SEPARATORS)
    number = skip = check_count('skip', part.options.get('skip', 0), 0)
    lines = itertools.islice(index.parsed.pop((path, 'lines'), None) or lines_of(path), skip, None)
    splitter = LineSplitter(separator, bool(part.options.get('path_first')))
    table = TextTable(path, [], [], numbers := array('q'), separator == ' ')
    header: str | None = None
    while chunk := list(itertools.islice(lines, _LINES_AT_ONCE)):
        width = len(table.texts)
        if width and header not in chunk and (fields := splitter.split_plain(chunk, width)):
            numbers.extend(range(number + 1, (number := number + len(chunk)) + 1))
        else:
            fields, counter, own = [], itertools.count(number + 1), iter(chunk)
            for text, line in zip(own, counter):
                is_header = header is None and part.options.get('header')
                if is_header:
                    header, text = text, re.sub(r'^\s*(#+|//) *', '', text)
                elif text == header or (NO_ROW.match(text) and not _is_row(text, part, folder)):
                    continue
                following = (more for more, _ in zip(itertools.chain(own, lines), counter))
                row = _split_row(splitter, text, following, width, f'{path}, line {line}')
                if not width:
                    width, table.texts = len(row), [[] for _ in row]
                    table.headings = unquoted(row) if is_header else [''] * width
                if not is_header:
                    fields += row
                    numbers.append(line)
            number = next(counter) - 1
        for at, column in enumerate(table.texts):
            column += fields[at::width]
    return table


def _split_row(
    splitter: LineSplitter, text: str, following: Iterable[str], width: int, where: str
) -> list[str]:
    """A line's fields, padded to ``width``. The first line, with a width of 0, sets it."""
    try:
        row = splitter.split(text, following)
    except csv.Error:
        problem = 'a quote is out of place, or the separator is not that of the other rows'
        raise DataError(f'{where}: {problem}. {EXPECTED}') from None
    if len(row) > MAX_COLUMNS:
        raise DataError(f'{where}: more than {MAX_COLUMNS:,} columns. {EXPECTED}')
    if width and any(map(str.strip, row[width:])):
        raise DataError(
            f'{where}: "{text[:80]}" has more fields than the header or the first row. Quote '
            'values that hold a space or a separator.'
        )
    return (row + [''] * width)[: width or None]


def _is_row(text: str, part: Part, folder: str) -> bool:
    """Whether a line that looks like a comment starts with a file's name, or with ``#12``."""
    if not re.match(r'#[^\s#]', text):
        return False
    if part.options.get('path_first') and (path := FIRST_PATH.match(text)):
        return is_file(paths.join(folder, path[0]))
    return any(is_image_name(own.strip('"')) for own in re.split(r'[\s,;|]', text)[1:])
