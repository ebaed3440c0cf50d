"""Read lists of ``<path> <identity> [camera]``, however they were saved.

A path ends at its image suffix. That one rule allows spaces and commas in paths, shows which
delimiter follows, and tells rows from titles. A header row can name the columns instead.
"""

from __future__ import annotations

import csv
import itertools
import os
import re
import unicodedata
from array import array
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from ..errors import DataError, inform
from ..io.images import IMAGE_SUFFIXES
from ..io.text import read_lines
from ..keys import make_key

NO_CAMERA = -1

_EXPECTED = 'Expected "<path> <identity> [camera]".'
_SUFFIX = '(?:{})'.format('|'.join(re.escape(suffix) for suffix in IMAGE_SUFFIXES))
_PLAIN_ROW = re.compile(rf'([\w./-]+{_SUFFIX})([ \t,;])(\d+)(?:\2(\d+))?', re.ASCII)
_BARE_PATH = re.compile(rf'(.+?{_SUFFIX})(?=[\s,;|]|$)', re.IGNORECASE)
_QUOTED_PATH = re.compile(r'"((?:[^"]|"")+)"|\'(.+?)\'(?=[\s,;|]|$)|“(.+?)”')
_OTHER_PATH = re.compile(r'([^\s,;|"]+)(?=[\s,;|]+[+-]?\d+(?:[\s,;|]|$))')
_PATH_LIKE = re.compile(r'[/\\]\d*[^\W\d]|[^\W\d]\d*[/\\]|\.[A-Za-z]\w*\s*$')
_RULE = re.compile(r'[-=_*:,;|"\s]*|```\w*')
_DAMAGED_ROW = re.compile(r'[\s,;|]*\d+[\s,;|]+\d+$|[,;|]+\d+$|[^\s,;|/]*/[^\s,;|.]*\.[A-Za-z]')
_CAMERA_NUMBER = re.compile(r'c(?:am(?:era)?)?[ _-]?([0-9]{1,9})', re.IGNORECASE)
_WORD = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)|\'([^\']*)\'(?=\s|$)|(#\s.*|#$)|(\S+)')
_INTEGER = re.compile(r'[+-]?\d{1,30}(?:\.0{1,2}|\.\d{1,30}[eE]\+\d\d?)?')
_NUMBER = re.compile(r'[+-]?[\d.,]*\d(?:[eE][+-]\d+)?|nan|NaN|NA|None|(?i:null|#?n/a)|#[\w/]+[!?]')
_HEADINGS = {
    'path': re.compile(r'(rel(ative)?|im(g|age)|photo|picture)?(file)?(path|name)?'),
    'identity': re.compile(
        r'(gt)?(label|identity|person|vehicle|class|subject|individual|p|v)?(id|name)?'
    ),
    'camera': re.compile(r'(cam(era)?|c)(id|name|no|number)?'),
}


@dataclass
class Annotations:
    """The rows of a list. ``names`` are the identities in order, when they are not numbers."""

    paths: list[str]
    identities: np.ndarray
    cameras: np.ndarray
    names: list[str] | None = None


def read_annotations(path: str, image_root: str = '') -> Annotations:
    """Read one list. ``image_root`` settles the cases that only the files on disk can."""
    return _Reader(path, image_root).read()


def number_names(names: list[str]) -> tuple[np.ndarray, list[str] | None]:
    """Distinct names as integers: their own values if all have one, else their sorted order."""
    if all(re.fullmatch(r'-?[0-9]{1,18}', name) for name in names):
        values = [int(name) for name in names]
        if len(set(values)) == len(values):
            return np.array(values, np.int64), None
    ordered = sorted(names)
    position = {name: index for index, name in enumerate(ordered)}
    return np.array([position[name] for name in names], np.int64), ordered


def _whole_number(text: str) -> int | None:
    """The value, unless it has a fraction or a spreadsheet rounded digits away, as in 1.2E+11."""
    if not _INTEGER.fullmatch(text):
        return None
    value = Decimal(text)
    return int(value) if int(value.as_tuple().exponent) <= 0 and value == int(value) else None


def _camera_number(name: str) -> int:
    """Depends on the name alone, since query and gallery lists need not hold the same cameras."""
    numbered = _CAMERA_NUMBER.fullmatch(name)
    return int(numbered[1]) if numbered else make_key(name) >> 33


class _Values:
    """A column of repeated texts, kept as codes with the line where each text first stands."""

    def __init__(self) -> None:
        self.codes = array('q')
        self.first_lines = array('q')
        self.texts: dict[str, int] = {}

    def add(self, text: str, line: int) -> None:
        code = self.texts.get(text)
        if code is None:
            code = self.texts[text] = len(self.texts)
            self.first_lines.append(line)
        self.codes.append(code)


class _Reader:
    def __init__(self, path: str, image_root: str) -> None:
        self.path = path
        self.image_root = image_root
        self.lines, self.line = read_lines(path), 0
        self.paths: list[str] = []
        self.identities = _Values()
        self.cameras = _Values()
        self.header: tuple[str, list[str]] | None = None
        self.columns: dict[str, int] = {}
        self.in_order = True  # no header, or one that names just path, identity[, camera]

    def error(self, problem: str, line: int | None = None) -> DataError:
        return DataError(f'{self.path}, line {line or self.line}: {problem}')

    def read(self) -> Annotations:
        for self.line, text in self.lines:  # noqa: B020
            plain = _PLAIN_ROW.fullmatch(text) if self.in_order else None
            if plain:
                self.add(plain[1], plain[3], plain[4])
            elif not _RULE.fullmatch(text):
                self.read_line(text)
        if not self.paths:
            raise DataError(f'{self.path} lists no images. {_EXPECTED}')
        identities, names = self.to_integers(self.identities, 'identity')
        if self.cameras.codes:
            cameras, camera_names = self.to_integers(self.cameras, 'camera')
            if camera_names:
                cameras = np.array([_camera_number(name) for name in camera_names])[cameras]
        else:
            cameras = np.full(len(self.paths), NO_CAMERA, np.int64)
        return Annotations(self.paths, identities, cameras, names)

    def add(self, path: str, identity: str, camera: str | None) -> None:
        if self.paths and bool(camera) != bool(self.cameras.codes):
            raise self.error(
                f'"{path}" has {"a" if camera else "no"} camera, unlike the rows above. '
                'Give a camera on every row or on none, and quote names that hold spaces.'
            )
        self.paths.append(path)
        self.identities.add(identity, self.line)
        if camera:
            if self.header and 'camera' not in self.columns:
                raise self.error(
                    f'"{path}" has more fields than the header. Quote names that hold a space '
                    'or a delimiter, or add "camera" to the header.'
                )
            self.cameras.add(camera, self.line)

    def read_line(self, text: str) -> None:
        if text.startswith('#') or text.startswith('// '):
            found = _BARE_PATH.match(text)
            if found and os.path.isfile(os.path.join(self.image_root, found[1])):
                raise self.error(
                    f'this reads as a comment, but "{found[1]}" is a file. '
                    'Quote the path, or delete the line.'
                )
            if not self.paths and not self.header:
                self.read_commented_header(text)
            return
        if self.read_header(text):
            return
        fields = self.split_after_path(text) if self.in_order else self.split_by_header(text)
        if fields is None:
            if self.paths or self.header or _DAMAGED_ROW.match(text):
                raise self.error(
                    f'no image path in "{text[:80]}". {_EXPECTED} Comments start with #.'
                )
            inform(f'{self.path}, line {self.line}: taken as a title or header: "{text[:80]}"')
            return
        path, identity, camera = (*fields, '', '')[:3]
        if not identity:
            raise self.error(f'no label after "{path}". {_EXPECTED}')
        identity, camera = (
            ' '.join(unicodedata.normalize('NFC', name).split()) for name in (identity, camera)
        )
        self.add(self.locate(path), identity, camera)

    def read_commented_header(self, text: str) -> None:
        """``# path camera identity`` is a header, since ignoring it would swap two columns."""
        words = re.findall(r'[^\W_]+', text.lower().replace('_', ''))
        named = all(any(form.fullmatch(word) for form in _HEADINGS.values()) for word in words)
        if named and len(words) == 3 and any(map(_HEADINGS['camera'].fullmatch, words[:2])):
            self.read_header(text.lstrip('#/ '))

    def read_header(self, text: str) -> bool:
        if len(text) > 1000 or _BARE_PATH.match(text.replace('"', ' ')):
            return False
        delimiter = next((mark for mark in '\t;,|' if mark in text), ' ')
        names = [
            re.sub(r'[\W_]', '', name).lower() for name in text.split(delimiter.strip(' ') or None)
        ]
        while names and not names[-1]:
            names.pop()
        if self.paths:
            return self.header == (delimiter, names)
        found = {
            role: [at for at, name in enumerate(names) if name and pattern.fullmatch(name)]
            for role, pattern in _HEADINGS.items()
        }
        # "name" and "id" can mean several things, so they count only when nothing else does.
        for role in ('path', 'identity'):
            taken = found['path'] if role == 'identity' else []
            free = [at for at in found[role] if at not in taken]
            found[role] = [at for at in free if names[at] not in ('name', 'id')] or free
        if not found['path'] or not found['identity']:
            if found['camera'] == [1] and (delimiter != ' ' or found['path'] or found['identity']):
                raise self.error(
                    f'cannot tell the columns of the header "{text[:80]}". '
                    'Name them path, identity and camera.'
                )
            return False
        for role, places in found.items():
            if len(places) > 1:
                raise self.error(
                    f'both "{names[places[0]]}" and "{names[places[1]]}" could be the {role} '
                    'column. Rename or remove one.'
                )
        self.header = delimiter, names
        self.columns = {role: places[0] for role, places in found.items() if places}
        self.in_order = list(self.columns.values()) == list(range(len(names)))
        unused = [name for at, name in enumerate(names) if name and at not in self.columns.values()]
        if unused:
            inform(f'{self.path}: not using the column(s) {", ".join(unused)}.')
        return True

    def split_by_header(self, text: str) -> list[str] | None:
        assert self.header is not None
        delimiter, names = self.header
        fields = self.split(text, delimiter)
        if len(fields) > len(names):
            raise self.error(
                f'{len(fields)} fields, but the header has {len(names)}. '
                f'Quote values that hold {delimiter!r}.'
            )
        fields += [''] * (len(names) - len(fields))
        row = [fields[at] for at in self.columns.values()]
        return row if '.' in row[0] or '/' in row[0] else None

    def split_after_path(self, text: str) -> list[str] | None:
        text = text.lstrip(',;|\t ')
        if quoted := _QUOTED_PATH.match(text):
            path, rest = quoted[quoted.lastindex or 1].replace('""', '"'), text[quoted.end() :]
            if not _PATH_LIKE.search(path):
                return None
        elif bare := _BARE_PATH.match(text) or _OTHER_PATH.match(text):
            path, rest = bare[1], text[bare.end() :]
            if not _PATH_LIKE.search(path):
                return None
            if re.match(r'[^/\\]*[\t;]|\d+,|"', path) and not self.exists(path):
                raise self.error(
                    f'"{path}" looks like several fields. Put the path first, or add a header '
                    'row that names the columns path, identity and camera.'
                )
        else:
            if re.search(_SUFFIX + '["\']', text, re.IGNORECASE):
                raise self.error(f'a quote is out of place. {_EXPECTED}')
            return None
        rest = rest.lstrip(' ')
        delimiter = rest[0] if rest[:1] in ('\t', ',', ';', '|') else ' '
        fields = self.split(rest.removeprefix(delimiter), delimiter)
        spaced_name = delimiter == ' ' and len(fields) == 2 and not re.search(r'\d', fields[1])
        if len(fields) > 2 or (spaced_name and 'camera' not in self.columns):
            raise self.error(
                f'too many fields after "{path}". {_EXPECTED} Quote a name that holds a space or '
                'a delimiter, or add a header row that names the columns.'
            )
        return [path.strip(), *fields]

    def split(self, text: str, delimiter: str) -> list[str]:
        if delimiter == ' ':
            words = [word for word in _WORD.finditer(text) if word.lastindex != 3]
            if any('"' in (word[4] or '') for word in words):
                raise self.error(f'a quote is out of place. {_EXPECTED}')
            fields = [word[word.lastindex or 1].replace('""', '"') for word in words]
        else:
            try:
                text = re.sub(rf'" +(?={re.escape(delimiter)})', '"', text)
                following = (f' {line}' for _, line in self.lines)  # a quote may span lines
                rows = csv.reader(
                    itertools.chain([text], following),
                    delimiter=delimiter,
                    skipinitialspace=True,
                    strict=True,
                )
                fields = [re.sub(r"^'(.*)'$", r'\1', field.strip()) for field in next(rows, [])]
            except csv.Error as error:
                raise self.error(f'a quote is out of place ({error}). {_EXPECTED}') from None
        while fields and not fields[-1]:
            fields.pop()
        return [field.strip() for field in fields]

    def exists(self, path: str) -> bool:
        return os.path.exists(os.path.join(self.image_root, path))

    def locate(self, path: str) -> str:
        """macOS stores accents decomposed, so a list and the disk may spell one name two ways."""
        path = path.replace('\\', '/')
        if path.isascii():
            return path
        forms = (path, unicodedata.normalize('NFC', path), unicodedata.normalize('NFD', path))
        return next((form for form in forms if self.exists(form)), path)

    def to_integers(self, values: _Values, what: str) -> tuple[np.ndarray, list[str] | None]:
        texts, codes = list(values.texts), np.asarray(values.codes)
        whole = [_whole_number(text) for text in texts]
        mostly_whole = np.array([value is not None for value in whole])[codes].mean() >= 0.5
        for text, value, line in zip(texts, whole, values.first_lines):
            if value is not None and not -(2**63) <= value < 2**63:
                raise self.error(f'the {what} {text} does not fit in 64 bits.', line)
            if value is None and (mostly_whole or _NUMBER.fullmatch(text)):
                raise self.error(
                    f'the {what} "{text[:80]}" is not a whole number. Use whole numbers on every '
                    'row, or names on every row.',
                    line,
                )
        if mostly_whole:
            return np.array(whole, np.int64)[codes], None
        numbers, names = number_names(texts)
        return numbers[codes], names
