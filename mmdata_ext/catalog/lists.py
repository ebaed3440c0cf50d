"""Read a list of images: ``<path> <identity> [camera]``, or any table with a column of paths."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ..annotations.split_names import split_named
from ..detect.split_words import splits_mentioned
from ..errors import DataError
from .boxes import read_boxes
from .cells import EXPECTED, Cells
from .files import ListedFiles
from .labels import camera_number, number_names, placeholder_test, tidy, whole_number
from .locating import Locator, sample_of
from .names import MARKET_NAME, as_patterns, fields_in_paths
from .roles import Roles, truth_of
from .rows import Annotations, Coded, Reading, Request, free_name, select, some_of
from .shapes import read_cells

_SPOILT_NUMBER = re.compile(r'[+-]?[\d.,]*\d(?:[eE][+-]\d+)?|NA|None')
_NO_VALUE = re.compile(r'nan|NaN|(?i:null|#?n/a)|#[\w/]+[!?]')


class Unlabelled(DataError):
    """A list has paths, but nothing says what they show."""


class NotOnDisk(DataError):
    """A list names ``count`` images that are not where it says."""

    def __init__(self, cells: Cells) -> None:
        super().__init__(
            f'{cells.path} lists images that cannot be found, such as "{cells.paths[0]}". '
            'Set ann_file, and their folder as data_prefix=dict(img_path=...).'
        )
        self.count = len(cells.paths)


def read_annotations(path: str, image_root: str = '') -> Annotations:
    """Every row of one list. ``image_root`` settles the cases that only the files on disk can."""
    rows = read_list(path, Request(image_root)).rows
    numbers, names = number_names(rows.labels.texts)
    return Annotations(rows.paths, numbers[rows.identities], rows.cameras, names, rows.columns)


def split_of_list(path: str) -> str | None:
    """The split that a list's name says it holds, or else the name of its folder."""
    folder, _, name = path.rpartition('/')
    mentioned = splits_mentioned(name.rpartition('.')[0])
    if mentioned:
        return mentioned[0] if len(mentioned) == 1 else None
    return split_named(folder.rpartition('/')[2])


def read_list(path: str, request: Request, known: ListedFiles | None = None) -> Reading:
    """The rows of a list, with paths that start from ``request.folder``.

    Args:
        known: The images there. It is :class:`NotOnDisk` if the list names none of them.
    """
    files = known or ListedFiles(request.folder)
    cells = read_cells(path, files, request.columns)
    if known and not any(map(files.has, sample_of(cells.paths))):
        raise NotOnDisk(cells)
    return _Reader(cells, files, request).read(path)


class _Reader:
    def __init__(self, cells: Cells, files: ListedFiles, request: Request) -> None:
        self.cells, self.files, self.request = cells, files, request
        self.roles = Roles(cells, request)
        self.notes, self.warnings = cells.notes, self.roles.warnings
        self.uses: list[str] = []

    def _column(self, role: str) -> Coded | None:
        at = self.roles.at.get(role)
        if at is not None and self.cells.headings:
            name = self.request.label if role == 'label' else role
            self.uses.append(f'{name} from "{self.cells.name_of(at)}"')
        return None if at is None else self.cells.columns[at]

    def read(self, path: str) -> Reading:
        cells, roles = self.cells, self.roles
        columns: dict[str, Any] = {
            free_name(cells.name_of(at)): cells.columns[at] for at in roles.kept
        }
        labels, cameras = self._column('label'), self._column('camera')
        columns |= self._splits()
        locator = Locator(cells, self.files)
        named_for = Coded.filled(split_of_list(path) or '', len(cells.paths))
        locator.locate(columns.get('split', named_for))
        self.warnings += locator.warnings
        if locator.folders:
            self.notes.append(f'its images were found in {some_of(sorted(locator.folders), 3)}')
        if roles.box and (boxes := read_boxes(cells, roles.box, roles.has_corners)) is not None:
            form = 'corners' if roles.has_corners else 'left, top, width, height'
            self.uses.append(f'boxes ({form}) from {some_of(map(cells.name_of, roles.box))}')
            columns['box'] = boxes
        labels = None if labels is None else self._checked(labels, self.request.label)
        cameras = None if cameras is None else self._checked(cameras, 'camera')
        fields = self._fields_in_paths(labels is None)
        labels, cameras = fields.pop('label', labels), fields.pop('camera', cameras)
        if labels is None:
            labels = self._labels_from_folders()
        numbers = None if cameras is None else cameras.mapped(camera_number, np.int64)
        rows = Annotations.of(cells.paths, labels, numbers)
        rows.columns = fields | columns
        if 'split' in columns and (unsorted := columns['split'].is_in('')).any():
            rows = select(rows, ~unsorted)
        name = path.rpartition('/')[2]
        how = f'the list {name}' + (f' ({", ".join(self.uses)})' if self.uses else '')
        reading = Reading(self.request.folder, rows, how, {}, self.notes, self.warnings)
        reading.is_listed = True
        if cells.headings and (at := roles.at.get('label')) is not None:
            reading.label_heading = cells.headings[at]
        return reading

    def _fields_in_paths(self, needs_labels: bool) -> dict[str, Coded]:
        """What ``layout`` finds in the paths, or Market-1501's names where a list has no labels."""
        layout, listed = self.request.layout, self.cells.paths
        if not layout:
            is_market = self.request.of_identities and MARKET_NAME.search(listed[0])
            if is_market and not needs_labels and self.roles.at.get('camera') is None:
                self.notes.append(f'layout={MARKET_NAME.text!r} would take cameras from the names')
            if not (is_market and needs_labels):
                return {}
        patterns = as_patterns(layout) if layout else [MARKET_NAME]
        matched, fields = fields_in_paths(listed, patterns)
        if not matched.all():
            row = np.argmin(matched)
            raise self.cells.error(
                f'"{listed[row]}" is not like {patterns[0].text!r}. Correct it, or the layout.', row
            )
        self.uses.append(f'{", ".join(fields)} from the paths')
        return fields

    def _labels_from_folders(self) -> Coded:
        listed = self.cells.paths
        if not self.request.with_label:
            return Coded.filled('', len(listed))
        folders = Coded.of(path.rpartition('/')[0].rpartition('/')[2] for path in listed)
        if len(folders.texts) < 2 or '' in folders.texts or any(map(split_named, folders.texts)):
            hint = f'Name its column with columns=dict({self.request.label}=...).'
            raise Unlabelled(
                f'{self.cells.path}, line {self.cells.lines[0]}: no label after "{listed[0]}". '
                f'{hint if self.cells.headings else EXPECTED}'
            )
        self.uses.append(f"{self.request.label} from each image's folder")
        return folders

    def _splits(self) -> dict[str, Any]:
        """The columns ``split``, ``is_query`` and ``is_gallery``, as far as the list has them."""
        cells = self.cells
        flags = {
            flag: truth_of(cells.columns[at])
            for flag, at in self.roles.flags.items()
            if at is not None
        }
        self.uses += [
            f'"{cells.name_of(at)}"' for at in self.roles.flags.values() if at is not None
        ]
        found: dict[str, Any] = {}
        if (role := self._column('role')) is not None:
            flags['is_query'] = role.mapped(lambda text: split_named(text) == 'query')
            flags['is_gallery'] = role.mapped(lambda text: split_named(text) == 'gallery')
        if 'is_query' in flags or 'is_gallery' in flags:
            is_query = flags['is_query'] if 'is_query' in flags else ~flags['is_gallery']
            found = {'is_query': is_query, 'is_gallery': flags.get('is_gallery', ~is_query)}
        sides = [side for side in ('train', 'val', 'test') if side in flags]
        if (column := self._column('split')) is not None:
            found['split'] = self._named_splits(column)
        elif sides:
            codes = np.select([flags[side] for side in sides[::-1]], range(len(sides)), len(sides))
            rest = next((side for side in ('train', 'test') if side not in sides), 'val')
            found['split'] = Coded(codes, [*sides[::-1], rest]).renamed(str).compact()
        elif found and not (is_used := found['is_query'] | found['is_gallery']).all():
            found['split'] = Coded(is_used.astype(np.int64), ['train', 'test'])
        return found

    def _named_splits(self, column: Coded) -> Coded:
        splits = column.renamed(lambda text: split_named(text) or '')
        others = [text for text in column.texts if not split_named(text)]
        if splits.texts == ['']:
            raise self.cells.error(
                f'the split is {some_of(others)}, which does not say what it is for. Write train, '
                'val, test, query or gallery, or ignore the column with columns=dict(split=None).'
            )
        if others:
            rows = np.flatnonzero(splits.is_in(''))
            self.warnings.append(
                f'{self.cells.path}: left out {len(rows):,} row(s) whose split is '
                f'{some_of(others)}, the first on line {self.cells.lines[rows[0]]}.'
            )
        return splits

    def _checked(self, column: Coded, what: str) -> Coded:
        """Whole numbers in one spelling, or names. A mixture of the two is probably a slip."""
        column = column.renamed(tidy)
        is_label = what != 'camera'
        is_placeholder = placeholder_test(self.request.placeholders if is_label else ())
        column = column.renamed(lambda text: '-1' if text in ('-1.0', '-1.00') else text)
        counts = np.bincount(column.codes)
        whole = {text: whole_number(text) for text in column.texts if not is_placeholder(text)}
        rows_with = dict(zip(column.texts, counts.tolist()))
        in_all = sum(rows_with[text] for text in whole)
        in_numbers = sum(rows_with[text] for text, value in whole.items() if value is not None)
        may_mix = is_label and self.roles.label_is_given
        is_class = is_label and not self.request.of_identities
        needs_numbers = in_numbers >= in_all * (0.9 if is_class else 0.5) and not may_mix

        for text, value in whole.items():
            is_spoilt = not (may_mix or is_class) and _SPOILT_NUMBER.fullmatch(text)
            if value is None:
                is_bad = bool(not text or needs_numbers or is_spoilt or _NO_VALUE.fullmatch(text))
            else:
                is_bad = not -(2**63) <= value < 2**63
            if is_bad:
                row = np.argmax(column.codes == column.texts.index(text))
                raise self.cells.error(_what_is_wrong(what, text, self.cells.paths[row]), row)
        if in_numbers < in_all:
            return column
        return column.renamed(lambda text: str(whole[text]) if text in whole else text)


def _what_is_wrong(what: str, text: str, path: str) -> str:
    if whole_number(text) is not None:
        return f'the {what} {text} does not fit in 64 bits.'
    leave_out = f'placeholders=[{text[:80]!r}] leaves such rows out.'
    if not text and what == 'camera':
        return f'"{path}" has no camera. Give one on every row, or set columns=dict(camera=None).'
    if not text:
        return f'no label after "{path}". {EXPECTED} {leave_out}'
    problem = (
        f'the {what} "{text[:80]}" is not a whole number. Use whole numbers on every row, or '
        'names on every row.'
    )
    mix = f'Numbers and names may mix in a column that columns=dict({what}=...) names.'
    return problem if what == 'camera' else f'{problem} {leave_out} {mix}'
