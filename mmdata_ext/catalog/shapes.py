"""Find a list's header, its delimiter and its column of paths, from its first lines."""

from __future__ import annotations

import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

from ..codecs.images import is_image_name
from ..errors import DataError
from ..storage.paths import is_url
from . import headings
from .cells import (
    CHUNK_LINES,
    EXPECTED,
    SUFFIX,
    Cells,
    Cutter,
    Line,
    NotAList,
    Shape,
    delimiter_of,
    is_blank,
    is_comment,
    read_xml_cells,
    starts_with_path,
)
from .files import ListedFiles
from .rows import some_of

_SAMPLE_LINES = 50
_HAS_IMAGE = re.compile(rf'{SUFFIX}(?=[\s,;|"\'”]|$)', re.IGNORECASE)
_OPEN_CELL = re.compile(r'(?:^|[,;|\t]) *"(?:[^"]|"")*$')
_DAMAGED_ROW = re.compile(r'[\s,;|]*\d+[\s,;|]+\d+$|[,;|]+\d+$|[^\s,;|/]*/[^\s,;|.]*\.[A-Za-z]')


def read_cells(path: str, files: ListedFiles, columns: Mapping[str, Any]) -> Cells:
    """Read a list. ``columns`` is the dataset's argument."""
    if path.lower().endswith('.xml'):
        return read_xml_cells(path)
    if path.lower().endswith(('.json', '.jsonl')):
        raise NotAList(f'{path}: JSON is not read. Save its paths and labels as a CSV file.')
    return _Opening(Cutter(path, files), columns).read()


class _Opening:
    def __init__(self, cutter: Cutter, columns: Mapping[str, Any]) -> None:
        self.cutter, self.files, self.columns = cutter, cutter.files, columns
        self.head: list[Line] = []
        self.content: list[Line] = []
        for number, text in cutter.lines:
            line = number, text if is_comment(text) else self._to_closing_quote(text)
            self.head.append(line)
            if not (is_blank(line[1]) or is_comment(line[1])):
                self.content.append(line)
                if len(self.content) == CHUNK_LINES:
                    break

    def _to_closing_quote(self, text: str) -> str:
        """A row with the lines that one of its cells runs on into."""
        if text.count('"') % 2 and _OPEN_CELL.search(text):
            for _, more in itertools.islice(self.cutter.lines, _SAMPLE_LINES):
                text += f' {more}'
                if more.count('"') % 2:
                    break
        return text

    def read(self) -> Cells:
        first = self._first_row()
        header = self._header(first)
        start = self.content[first][0]
        if header and header in self.content:
            first = self.content.index(header) + 1
        titles = [line for line in self.content[:first] if line != header]
        for number, text in self.head:
            if number < start and is_comment(text):
                self.cutter.line = number
                self.cutter.refuse_hidden_row(text)
        for self.cutter.line, text in [] if header else titles:
            if _DAMAGED_ROW.match(text):
                raise self.cutter.error(f'no image path in "{text[:80]}". {EXPECTED}')
        self.cutter.line = start
        sample = [text for number, text in self.content if number >= start][:_SAMPLE_LINES]
        shape = self._shape_under(header[1], sample) if header else self._shape_alone(sample)
        after = header[0] if header else start - 1
        cells = self.cutter.read([line for line in self.head if line[0] > after], shape)
        if titles:
            cells.notes.append(f'{some_of([text for _, text in titles], 2)} taken as a title')
        return cells

    def _cells(self, text: str, delimiter: str | None = None) -> list[str]:
        with contextlib.suppress(DataError):  # named when the row itself is read
            return self.cutter.split(text, delimiter or delimiter_of(text))
        return []

    def _first_row(self) -> int:
        texts = [text for _, text in self.content]
        for at, text in enumerate(texts):
            if _HAS_IMAGE.search(text) or starts_with_path(text):
                return at
        rows = [self._cells(text) for text in texts[:_SAMPLE_LINES]]
        for at, row in enumerate(rows[:-1]):
            if self._names_columns(row) and any(map(headings.is_path, row)):
                return at + 1
        width = _usual([len(row) for row in rows[-5:]])
        for at, row in enumerate(rows):
            if len(row) >= width and (found := list(filter(self.files.has, row[:20]))):
                column = row.index(found[0])
                # A row whose file is missing is not a title.
                while (
                    at and len(rows[at - 1]) == len(row) and re.search(r'\d', rows[at - 1][column])
                ):
                    at -= 1
                return at
        raise NotAList(
            f'{self.cutter.path} lists no images. {EXPECTED} If its paths have no suffix, '
            f'data_prefix must name their folder: none of them is in {self.files.root or "."}.'
        )

    def _names_columns(self, cells: list[str]) -> bool:
        return len(cells) > 1 and headings.count_known(cells, self.columns) >= 2

    def _header(self, first: int) -> Line | None:
        """The line above the rows that looks most like their headings."""
        number, row = self.content[first]
        best, best_score = None, 0
        above = [line for line in self.head if line[0] < number and not is_blank(line[1])]
        for line in above[-_SAMPLE_LINES:]:
            text = line[1].lstrip('#/ ') if is_comment(line[1]) else line[1]
            if is_blank(text) or len(text) > 20_000 or _DAMAGED_ROW.match(text):
                continue
            delimiter = delimiter_of(text)
            names, width = self._cells(text, delimiter), len(self._cells(row, delimiter))
            known = headings.count_known(names, self.columns)
            if is_comment(line[1]):
                # Ignoring "# path camera identity" would swap two columns.
                fits = known == len(names) > 1 and (known == width or known == 3)
            elif delimiter == ' ':
                fits = known == len(names) or (known > 0 and len(names) == width)
            else:
                fits = (
                    known > 1 or 1 < width == len(names) or (known > 0 and 1 < width < len(names))
                )
            fits = fits and (len(names) > 1 or (width == 1 and delimiter_of(row) == ' '))
            if fits and (score := 2 * min(known, 2) + (len(names) == width) + 1) >= best_score:
                best, best_score = (line[0], text), score
        return best

    def _shape_under(self, header: str, sample: list[str]) -> Shape:
        delimiter = delimiter_of(header)
        names = self._cells(header, delimiter)
        rows = [self._cells(text, delimiter) for text in sample]
        if header.endswith(delimiter) and len({len(row) for row in rows}) == 1:
            names += [''] * (min(len(rows[0]), header.count(delimiter) + 1) - len(names))
        if len(names) <= 3 and self.columns.get('path') is None and self._starts_rows(sample):
            first = self._after_path(sample[0])[0]
            elsewhere = any(map(headings.is_path, names[1:])) or any(map(is_image_name, first[1:]))
            if names[0] and not is_url(first[0]) and (headings.is_path(names[0]) or not elsewhere):
                return Shape(delimiter, len(names), 0, True, names)
        return Shape(delimiter, len(names), self._path_column(rows, names), False, names)

    def _shape_alone(self, sample: list[str]) -> Shape:
        if self.columns.get('path') in (None, 0) and self._starts_rows(sample):
            cut = [self._after_path(text) for text in sample]
            delimiter = collections.Counter(mark for _, mark in cut).most_common(1)[0][0]
            return Shape(delimiter, _usual([len(cells) for cells, _ in cut if cells]), 0, True)
        delimiter = delimiter_of(sample[0])
        rows = [self._cells(text, delimiter) for text in sample]
        if not rows[0]:
            self.cutter.split(sample[0], delimiter)
        return Shape(delimiter, max(map(len, rows)), self._path_column(rows, None), False)

    def _after_path(self, text: str) -> tuple[list[str], str]:
        with contextlib.suppress(DataError):
            return self.cutter.split_after_path(text)
        return ['', ''], ' '

    def _starts_rows(self, sample: list[str]) -> bool:
        """Whether the path comes first. "Ann,a.jpg" could be a path too, but not a whole row."""
        cells, delimiter = self._after_path(sample[0])
        if not cells:
            return False
        pieces = self._cells(cells[0], delimiter if len(cells) > 1 else None)
        if len(pieces) < 2 or sample[0].lstrip(',;|\t ')[0] in '"\'“' or self.files.has(cells[0]):
            return True
        return len(cells) > 1 and not self.files.has(pieces[-1])

    def _path_column(self, rows: list[list[str]], names: list[str] | None) -> int:
        width = len(names) if names else max(map(len, rows))
        if (given := self.columns.get('path')) is not None:
            return headings.position(given, names, width, self.cutter.path)

        def share(at: int, test: Callable[[str], Any]) -> float:
            cells = [row[at] for row in rows[:10] if at < len(row)]
            return sum(bool(test(cell)) for cell in cells) / max(len(cells), 1)

        def most(places: list[int], score: Callable[[int], float]) -> list[int]:
            scores = [score(at) for at in places]
            return [at for at, value in zip(places, scores) if value == max(scores)]

        places = list(range(width))
        with_suffix = [at for at in places if share(at, is_image_name) >= 0.5]
        if len(with_suffix) == 1 and not share(with_suffix[0], is_url):
            return with_suffix[0]
        on_disk = [at for at in places if share(at, self.files.has) >= 0.5]
        named = [at for at in places if names and headings.is_path(names[at])]
        places = [at for at in on_disk if at in with_suffix] or on_disk or with_suffix or named
        places = places or [at for at in range(width) if share(at, self.files.has)]
        if not places:
            raise self.cutter.error(f'no column holds image paths. {EXPECTED}')
        if names:
            places = most(places, lambda at: headings.path_rank(names[at]))
        places = most(places, lambda at: len({row[at] for row in rows if at < len(row)}))
        if len(places) > 1 and (names or with_suffix):
            choices = [names[at] if names else at for at in places]
            raise self.cutter.error(headings.which_one('path', choices))
        return places[0]


def _usual(widths: list[int]) -> int:
    counts = collections.Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=1)
