"""Check and convert what a list's columns hold: labels, cameras, flags and boxes."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from ...core.columns import Categorical
from ...errors import DataError, some_of
from ..labels import PLAIN_INTEGER, plain_spelling, tidy
from .list_files import EXPECTED, TextTable

NO_BOXES = 'columns=dict(box=None) reads whole images.'
TRUE = re.compile(r'1([.,]0+)?|true|t|yes|y|x|wahr|vrai|verdadero|vero', re.IGNORECASE)
FALSE = re.compile(r'|0([.,]0+)?|false|f|no|n|nan|none|falsch|faux|falso', re.IGNORECASE)

_INTEGER = re.compile(r'[+-]?\d{1,30}(?:\.0{1,2}|(?:\.\d{1,30})?[eE]\+\d\d?)?')
_SPOILT_NUMBER = re.compile(r'[+-]?[\d.,]*\d(?:[eE][+-]\d+|[,;].*)?|NA|None')
_NO_VALUE = re.compile(r'nan|NaN|(?i:null|#?n/a)|#[\w/]+[!?]')
_NO_BOX = re.compile(r'[\[\]()\s,;]*|(?i:nan|none|null|na|n/a)')


def whole_number(text: str) -> int | None:
    """The value, unless it has a fraction or a spreadsheet rounded digits away, as in 1.2E+11."""
    if PLAIN_INTEGER.fullmatch(text):
        return int(text)
    if not _INTEGER.fullmatch(text):
        return None
    value = Decimal(text)
    return int(value) if int(value.as_tuple().exponent) <= 0 and value == int(value) else None


def error_at(table: TextTable, column: Categorical, text: str, problem: str) -> DataError:
    return table.error(problem, column.is_in(text).argmax())


def read_flags(table: TextTable, at: int) -> np.ndarray:
    column = table.column(at)
    for text in column.texts:
        if not (TRUE.fullmatch(text) or FALSE.fullmatch(text)):
            raise error_at(table, column, text, f'"{text[:80]}" is not a flag. Write 1 or 0.')
    return column.mapped(lambda text: bool(TRUE.fullmatch(text)))


def read_one_hot(table: TextTable, places: Sequence[int]) -> Categorical:
    """The heading of the column that is set in each row, or else no label."""
    marks = np.column_stack([read_flags(table, at) for at in places])
    names = [*(table.headings[at] for at in places), '']
    if (counts := marks.sum(1)).max() > 1:
        row = np.argmax(counts > 1)
        several = [names[at] for at in np.flatnonzero(marks[row])]
        raise table.error(
            f'an image has several labels, {some_of(several)}, but it can have only one class. '
            f'For one of them against the rest, set columns=dict(label={several[0]!r}).',
            row,
        )
    return Categorical(np.where(counts, marks.argmax(1), len(places)), names).compact()


def refuse_odd_classes(table: TextTable, labels: Categorical, heading: str) -> None:
    """Refuse labels that seem to be lists of labels, or measurements."""
    words = {name: re.findall(r'[^\s,;\[\]\'"]+', name) for name in labels.texts}
    uses = collections.Counter(word for own in words.values() for word in set(own))
    is_plural = re.search(r'(?i)(tags|labels|classes|categories)$', heading)
    fix = f'If each text is one class, say so with columns=dict(label={heading or 1!r}).'
    for name, own in words.items():
        may_list = is_plural or ';' in name or name.startswith('[')
        is_shared = may_list and any(uses[word] > 1 for word in own)
        if len(own) > 1 and (is_shared or all(word in words or word.isdigit() for word in own)):
            problem = f'"{name[:80]}" seems to be several labels, but an image has one class.'
            raise error_at(table, labels, name, f'{problem} {fix}')
        if re.fullmatch(r'-?\d*\.\d{3,}', name):
            problem = f'labels such as "{name[:80]}" seem to be measurements, not classes.'
            raise error_at(table, labels, name, f'{problem} {fix}')


def read_names(
    table: TextTable, column: Categorical, what: str, placeholders: Iterable[str], may_mix: bool
) -> Categorical:
    """Whole numbers in one spelling, or names. Unless they ``may_mix``, a mixture is a slip.

    Args:
        what: ``'identity'``, ``'label'`` or ``'camera'``.
    """
    column = column.renamed(lambda text: '-1' if text in ('-1.0', '-1.00') else tidy(text))
    nobody, rows = set(map(plain_spelling, placeholders)), np.bincount(column.codes).tolist()
    counts = {text: n for text, n in zip(column.texts, rows) if plain_spelling(text) not in nobody}
    values = {text: whole_number(text) for text in counts}
    share = sum(counts[t] for t in counts if values[t] is not None) / (sum(counts.values()) or 1)
    for text, value in values.items():
        is_slip = share >= 0.9 or (
            what != 'label' and (share >= 0.5 or _SPOILT_NUMBER.fullmatch(text))
        )
        if value is not None and -(2**63) <= value < 2**63:
            continue
        if value is not None:
            problem = f'the {what} {text} does not fit in 64 bits.'
        elif not text and what == 'camera':
            problem = 'no camera. Give one on every row, or set columns=dict(camera=None).'
        elif not text:
            problem = f"no label. {EXPECTED} placeholders=[''] leaves such rows out."
        elif '|' in text and what != 'camera':
            problem = f'"{text[:80]}" is several labels, but an image has one. Keep one a row.'
        elif (is_slip and not may_mix) or _NO_VALUE.fullmatch(text):
            problem = f'the {what} "{text[:80]}" is not a whole number. ' + (
                'Use whole numbers on every row, or names on every row.'
                if what == 'camera'
                else f'placeholders=[{text[:80]!r}] leaves such rows out. Numbers and names may '
                f'mix in a column that columns=dict({what}=...) names.'
            )
        else:
            continue
        raise error_at(table, column, text, problem)
    return column if share < 1 else column.renamed(lambda text: str(values.get(text, text)))


def _numbers_in(text: str, count: int) -> list[float]:
    if _NO_BOX.fullmatch(text):
        return [np.nan] * count
    bare = re.sub(r'np\.\w+|[\[\]();|]', ' ', text)
    if len(numbers := bare.replace(',', ' ').split()) != count:  # decimal commas
        numbers = bare.replace(',', '.').split()
    if len(numbers) != count or re.fullmatch(r'[1-9]\d?,\d{3}', text):  # a thousand, or not?
        raise ValueError(text)
    return list(map(float, numbers))


def _refuse_thousands(table: TextTable, places: Sequence[int]) -> None:
    """Among whole numbers, 1.200 may be a spreadsheet's 1200."""
    dotted = [(at, text) for at in places for text in table.column(at).texts if '.' in text]
    if dotted and all(re.fullmatch(r'[1-9]\d?\.\d{3}', text) for _, text in dotted):
        at, text = dotted[0]
        problem = f'"{text}" in the box may be {text.replace(".", "")}. Write that, or {text}0.'
        raise error_at(table, table.column(at), text, problem)


def read_boxes(table: TextTable, places: Sequence[int], are_corners: bool) -> np.ndarray | None:
    """(N, 4) as left, top, right and bottom, with NaN where a row has none. None if all do."""
    parts, count = [], 4 // len(places)
    for at, column in zip(places, map(table.column, places)):
        if table.headings[at] == 'bbox' and 'bbox' in table.arrays:
            parts.append(table.arrays['bbox'].clip(-1e9, 1e9))
            continue
        values = []
        for text in column.texts:
            try:
                values.append(_numbers_in(text, count))
            except ValueError:
                expected = 'four numbers' if count == 4 else 'a plain number, like 1024.5'
                problem = f'"{text[:80]}" in the box is not {expected}. {NO_BOXES}'
                raise error_at(table, column, text, problem) from None
        parts.append(np.array(values).clip(-1e9, 1e9)[column.codes])
    boxes = np.hstack(parts)
    _refuse_thousands(table, places)
    if not (is_given := ~np.isnan(boxes).all(1)).any():
        return None
    if np.nanmax(boxes) <= 1:
        raise table.error(f'the boxes are fractions. Multiply them to pixels, or {NO_BOXES}')
    if not are_corners:
        boxes[:, 2:] += boxes[:, :2]
    is_sound = (boxes[:, 2:] > boxes[:, :2]).all(1) & (abs(boxes) < 1e9).all(1)
    if (bad := np.flatnonzero(is_given & ~is_sound)).size:
        form = 'left, top, right and bottom' if are_corners else 'left, top, width and height'
        raise table.error(
            f'the box holds no pixels, read as {form}; {len(bad):,} row(s) are like that. '
            f'Correct them, or empty their boxes. {NO_BOXES}',
            bad[0],
        )
    return boxes.astype(np.float32)
