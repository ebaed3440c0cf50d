"""Boxes in a list: one column of four numbers, or four columns."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import ConfigError
from . import headings
from .cells import Cells

NO_BOXES = 'columns=dict(box=None) reads whole images.'

_PREFIX = '(?:b?box|boundingbox|crop|roi)'
_ONE_COLUMN = re.compile(f'{_PREFIX}(?:xywh|ltwh|coco|(xyxy|ltrb|x1y1x2y2|corners))?')
_LEFT, _TOP = 'x|x[01]|xmin|minx|left', 'y|y[01]|ymin|miny|top'
_FOUR_COLUMNS = (
    (True, ('x0', 'y0', 'x1', 'y1')),
    (True, (_LEFT, _TOP, 'x2|xmax|maxx|right', 'y2|ymax|maxy|bottom')),
    (False, (_LEFT, _TOP, 'w|width', 'h|height')),
)
_BOX_LIKE = re.compile(f'\\w*(bbox|boundingbox)\\w*|{_PREFIX}?(c[xy]|[xy](c|cent(er|re)|min|max))')
_EMPTY = re.compile(r'[\[\]()\s,;]*|(?i:nan|none|null|na|n/a)')


def find_box_columns(cells: Cells, given: Mapping[str, Any]) -> tuple[list[int], bool]:
    """The columns of the box, if any, and whether they are corners rather than a size."""
    for role in ('corners', 'box'):
        if role in given:
            names = given[role] if isinstance(given[role], list | tuple) else [given[role]]
            if len(names) not in (1, 4):
                raise ConfigError(f'The {role} in columns takes one column or four, not {names}.')
            width = len(cells.columns) + 1
            places = [
                headings.position(name, cells.headings, width, cells.path)
                for name in names
                if name is not None
            ]
            return places, role == 'corners'
    keys = {at: headings.key(cells.name_of(at)) for at in cells.columns}
    for at, name in keys.items():
        if found := _ONE_COLUMN.fullmatch(name):
            if name.startswith(('crop', 'roi', 'box')) and not _holds_boxes(cells, at):
                continue
            return [at], bool(found[1])
    for prefix in (_PREFIX, ''):  # beside bbox_width, a plain width is the image's
        for corners, forms in _FOUR_COLUMNS:
            each = [
                [at for at, name in keys.items() if re.fullmatch(f'{prefix}(?:{form})', name)]
                for form in forms
            ]
            if all(each):
                return [min(places, key=lambda at: len(keys[at])) for places in each], corners
    return [], False


def looks_like_box(heading: str) -> bool:
    return _BOX_LIKE.fullmatch(headings.key(heading)) is not None


def _holds_boxes(cells: Cells, at: int) -> bool:
    return any(len(re.findall(r'[\d.]+', text)) == 4 for text in cells.columns[at].texts[:10])


def _four_numbers(text: str) -> list[float]:
    if _EMPTY.fullmatch(text):
        return [np.nan] * 4
    bare = re.sub(r'np\.\w+|[\[\]()]', ' ', text)
    parts = bare.replace(',', ' ').replace(';', ' ').split()
    if len(parts) != 4:  # decimal commas
        parts = bare.replace(';', ' ').replace(',', '.').split()
    if len(parts) != 4:
        raise ValueError(text)
    return list(map(float, parts))


def _number(text: str) -> float:
    if re.fullmatch(r'[1-9]\d?,\d{3}', text):  # a thousand, or a decimal comma?
        raise ValueError(text)
    return np.nan if _EMPTY.fullmatch(text) else float(text.replace(',', '.'))


def read_boxes(cells: Cells, places: list[int], corners: bool) -> np.ndarray | None:
    """(N, 4) as left, top, right and bottom, with NaN where a row has none."""
    parse, parts = _four_numbers if len(places) == 1 else _number, []
    for at in places:
        column, values = cells.columns[at], []
        for code, text in enumerate(column.texts):
            try:
                values.append(parse(text))
            except ValueError:
                expected = 'four numbers' if len(places) == 1 else 'a plain number, like 1024.5'
                raise cells.error(
                    f'the {cells.name_of(at)} "{text[:80]}" is not {expected}. {NO_BOXES}',
                    np.argmax(column.codes == code),
                ) from None
        parts.append(np.array(values)[column.codes])
    boxes = np.column_stack(parts)
    is_given = ~np.isnan(boxes).all(1)
    if not is_given.any():
        return None
    if np.nanmax(boxes) <= 1:
        raise cells.error(
            f'the boxes are fractions of the image. Multiply them to pixels, or {NO_BOXES}'
        )
    if not corners:
        boxes[:, 2:] += boxes[:, :2]
    is_sound = (boxes[:, 2:] > boxes[:, :2]).all(1) & np.isfinite(boxes).all(1)
    if (bad := np.flatnonzero(is_given & ~is_sound)).size:
        form = 'left, top, right and bottom' if corners else 'left, top, width and height'
        raise cells.error(
            f'the box holds no pixels, read as {form}; {len(bad):,} row(s) are like that. '
            f'Correct them, or empty their boxes. {NO_BOXES}',
            bad[0],
        )
    return boxes.astype(np.float32)
