"""Cut a list of images into cells, however it was saved.

A path ends at its image suffix. That one rule allows spaces and commas in a path that comes first,
shows which delimiter follows, and tells rows from titles. Where paths have no suffix, the files on
disk tell.
"""

from __future__ import annotations

import collections
import csv
import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..codecs.images import IMAGE_SUFFIXES, is_image_name
from ..errors import DataError
from ..storage.text import read_lines, read_text
from .files import ListedFiles
from .rows import Coded, Coder

EXPECTED = 'Expected "<path> <identity> [camera]", or a header that names the columns.'
CHUNK_LINES = 2000

SUFFIX = '(?:{})'.format('|'.join(re.escape(suffix) for suffix in IMAGE_SUFFIXES))
_BARE_PATH = re.compile(rf'(.+?{SUFFIX})(?=[\s,;|]|$)', re.IGNORECASE)
_QUOTED_PATH = re.compile(r'"((?:[^"]|"")+)"|\'(.+?)\'(?=[\s,;|]|$)|“(.+?)”')
_OTHER_PATH = re.compile(r'([^\s,;|"]+)(?=[\s,;|]+[+-]?\d+(?:[\s,;|]|$))')
_PATH_LIKE = re.compile(r'[/\\]\d*[^\W\d]|[^\W\d]\d*[/\\]|\.[A-Za-z]\w*\s*$')
_RULE = re.compile(r'[-=_*:,;|"\s]*|```\w*')
_WORD = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)|\'([^\']*)\'(?=\s|$)|(#\s.*|#$)|(\S+)')
_NEEDS_CARE = re.compile(r'[\s,;|](?:[\'#“]|// )')
_ENDING = operator.itemgetter(slice(-max(map(len, IMAGE_SUFFIXES)), None))

Line = tuple[int, str]


class NotAList(DataError):
    """The file names no images."""


@dataclass
class Cells:
    """A list by column. ``columns`` has all but the path's, by position."""

    path: str
    headings: list[str] | None
    path_at: int
    paths: list[str]
    columns: dict[int, Coded]
    lines: np.ndarray
    delimiter: str = ','
    notes: list[str] = field(default_factory=list)

    def error(self, problem: str, row: int | np.integer = 0) -> DataError:
        return DataError(f'{self.path}, line {self.lines[row]}: {problem}')

    def name_of(self, at: int) -> str:
        return (self.headings[at] if self.headings else '') or f'column_{at}'


@dataclass
class Shape:
    """How the rows of a list are written. With ``path_first``, each may have its own delimiter."""

    delimiter: str
    width: int
    path_at: int
    path_first: bool
    headings: list[str] | None = None


def is_comment(text: str) -> bool:
    return text.lstrip().startswith(('#', '// '))


def is_blank(text: str) -> bool:
    return _RULE.fullmatch(text) is not None


def delimiter_of(text: str) -> str:
    """The delimiter that occurs most often outside quotes and brackets."""
    bare = re.sub(r'"[^"]*"|\[[^\[\]]*\]', '', text.strip())
    return '\t' if '\t' in bare else max(' ;,|', key=lambda mark: (mark != ' ') * bare.count(mark))


def starts_with_path(text: str) -> bool:
    found = _OTHER_PATH.match(text.lstrip(',;|\t '))
    return bool(found and _PATH_LIKE.search(found[1]))


class Cutter:
    """Cuts the lines of one list."""

    def __init__(self, path: str, files: ListedFiles) -> None:
        self.path, self.files = path, files
        self.lines: Iterator[Line] = read_lines(path)
        self.line = 0

    def error(self, problem: str) -> DataError:
        return DataError(f'{self.path}, line {self.line}: {problem}')

    def split(self, text: str, delimiter: str, following: Iterable[Line] = ()) -> list[str]:
        """The cells, less the empty ones at the end. A quote may run on into ``following``."""
        if delimiter == ' ':
            words = [word for word in _WORD.finditer(text) if word.lastindex != 3]
            if any('"' in (word[4] or '') for word in words):
                raise self.error(f'a quote is out of place. {EXPECTED}')
            cells = [word[word.lastindex or 1].replace('""', '"') for word in words]
        else:
            text = re.sub(rf'" +(?={re.escape(delimiter)})', '"', text)
            lines = itertools.chain([text], (f' {line}' for _, line in following))
            try:
                cells = next(_csv_rows(lines, delimiter), [])
            except csv.Error as error:
                raise self.error(f'a quote is out of place ({error}). {EXPECTED}') from None
            cells = [re.sub(r"^'(.*)'$", r'\1', cell.strip()) for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return [cell.strip() for cell in cells]

    def split_after_path(self, text: str, following: Iterable[Line] = ()) -> tuple[list[str], str]:
        """The cells of a row that starts with its path, and their delimiter. No path, no cells."""
        text = text.lstrip(',;|\t ')
        if quoted := _QUOTED_PATH.match(text):
            path, rest = quoted[quoted.lastindex or 1].replace('""', '"'), text[quoted.end() :]
        elif bare := _BARE_PATH.match(text) or _OTHER_PATH.match(text):
            path, rest = bare[1], text[bare.end() :]
            if re.match(r'[^/\\]*[\t;]|\d+,|"', path) and not self.files.has(path):
                return [], ' '
        else:
            return [], ' '
        if not _PATH_LIKE.search(path):
            return [], ' '
        rest = rest.lstrip(' ')
        delimiter = rest[0] if rest[:1] in ('\t', ',', ';', '|') else ' '
        cells = self.split(rest.removeprefix(delimiter), delimiter, following)
        return [path.strip(), *cells], delimiter

    def read(self, head: list[Line], shape: Shape) -> Cells:
        """All rows, of which ``head`` has the first."""
        self.lines = itertools.chain(head, self.lines)
        paths: list[str] = []
        numbers = [np.empty(0, np.int32)]
        coders = {at: Coder() for at in range(shape.width) if at != shape.path_at}
        while chunk := list(itertools.islice(self.lines, CHUNK_LINES)):
            lines, columns = _cut_at_once(chunk, shape) or self._cut_one_by_one(chunk, shape)
            if lines:
                numbers.append(np.array(lines, np.int32))
                paths += columns[shape.path_at]
                for at, coder in coders.items():
                    coder.extend(columns[at])
        coded = {at: coder.finish() for at, coder in coders.items()}
        lines_of_rows = np.concatenate(numbers)
        return Cells(
            self.path, shape.headings, shape.path_at, paths, coded, lines_of_rows, shape.delimiter
        )

    def _cut_one_by_one(self, chunk: list[Line], shape: Shape) -> tuple[Sequence[int], list[Any]]:
        own = iter(chunk)
        following = itertools.chain(own, self.lines)
        lines, rows = [], []
        for self.line, text in own:
            if not is_blank(text) and (cells := self._cut(text, shape, following)):
                lines.append(self.line)
                rows.append(cells + [''] * (shape.width - len(cells)))
        return lines, list(zip(*rows))

    def _cut(self, text: str, shape: Shape, following: Iterator[Line]) -> list[str] | None:
        if is_comment(text) and not (shape.path_at and re.match(r'#[^\s,;|]', text)):
            self.refuse_hidden_row(text)
            return None
        cells = self.split_after_path(text, following)[0] if shape.path_first else []
        if not cells:
            cells = self.split(text, shape.delimiter, following)
            if shape.headings and cells + [''] * (shape.width - len(cells)) == shape.headings:
                return None
            path = cells[shape.path_at] if shape.path_at < len(cells) else ''
            if not path or (shape.path_first and not self.files.has(path)):
                raise self.error(
                    f'no image path in "{text[:80]}". {EXPECTED} Comments start with #.'
                )
        if len(cells) > shape.width:
            raise self.error(
                f'"{text[:80]}" has more fields than '
                f'{"the header" if shape.headings else "the other rows"}. '
                'Quote values that hold a space or a delimiter.'
            )
        return cells

    def refuse_hidden_row(self, comment: str) -> None:
        """A row may start with #, as a file's name or a spreadsheet's #N/A does."""
        found = _BARE_PATH.match(comment)
        cells = re.split(r'[\t,;|]', comment)[1:] if re.match(r'#[^\s#]', comment) else []
        for path in [found[1], *filter(is_image_name, cells)] if found else []:
            if self.files.has(path):
                raise self.error(
                    f'this reads as a comment, but "{path}" is a file. '
                    'Quote the first field, or delete the line.'
                )


def _csv_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _cut_at_once(chunk: list[Line], shape: Shape) -> tuple[Sequence[int], list[Any]] | None:
    """The columns of lines that are all plain rows, or None if one needs a closer look."""
    numbers = [number for number, text in chunk if text]
    texts = [text for _, text in chunk if text]
    if not texts:
        return None
    block = '\n' + '\n'.join(texts)
    if any(mark in block for mark in ("'", '#', '“', '// ')) and _NEEDS_CARE.search(block):
        return None
    columns = _columns_of(texts, block, shape)
    if columns is None:
        return None
    paths = columns[shape.path_at]
    if all_have_suffixes(paths):
        return numbers, columns
    repeats_header = shape.headings and shape.headings[shape.path_at] in paths
    is_odd = shape.path_first or repeats_header or any(map(is_blank, paths))
    return None if is_odd else (numbers, columns)


def _columns_of(texts: Sequence[str], block: str, shape: Shape) -> list[Any] | None:
    delimiter, width = shape.delimiter, shape.width
    is_spaced, has_quotes = delimiter == ' ', '"' in block
    if not has_quotes and set(map(str.count, texts, itertools.repeat(delimiter))) == {width - 1}:
        cells = delimiter.join(texts).split(delimiter)
        if not is_spaced or (all(cells) and '\t' not in block):
            return [list(map(str.strip, cells[at::width])) for at in range(width)]
    if is_spaced and has_quotes:
        return None
    cells = []  # keeping each row as a list would set off the garbage collector
    try:
        for row in map(str.split, texts) if is_spaced else _csv_rows(texts, delimiter):
            if len(row) != width:
                if not shape.path_at < len(row) < width:
                    return None
                row += [''] * (width - len(row))
            cells += row
    except csv.Error:
        return None
    if len(cells) != width * len(texts):  # a quote ran on into the next line
        return None
    return [list(map(str.strip, cells[at::width])) for at in range(width)]


def all_have_suffixes(paths: Sequence[str]) -> bool:
    return all(map(is_image_name, set(map(_ENDING, paths))))


def read_xml_cells(path: str) -> Cells:
    """The attributes of the elements that name an image, as AI City and VeRi-776 have them."""
    try:
        root = ElementTree.fromstring(read_text(path).lstrip('\ufeff \n'))
    except ElementTree.ParseError as error:
        raise NotAList(f'{path} is not valid XML: {error}. Fetch it again.') from None
    items = [item.attrib for item in root.iter() if any(map(is_image_name, item.attrib.values()))]
    if not items:
        raise NotAList(f'{path} lists no images. Expected <Item imageName="1.jpg" ID="7"/>.')
    headings = list(collections.ChainMap(*items[:100]))
    path_at = next(at for at, name in enumerate(headings) if is_image_name(items[0].get(name, '')))
    columns = {
        at: Coded.of(item.get(name, '') for item in items) for at, name in enumerate(headings)
    }
    numbers = np.arange(1, len(items) + 1)
    return Cells(
        f'{path} (its items)', headings, path_at, columns.pop(path_at).tolist(), columns, numbers
    )
