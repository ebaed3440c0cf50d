"""Find the columns of a list's boxes, and check their form against the images."""

from __future__ import annotations

import contextlib
import re

import numpy as np

from ..annotations.index import FileIndex
from ..annotations.labels import heading_key
from ..annotations.readers.list_files import TextTable
from ..annotations.readers.list_values import NO_BOXES
from ..codecs.images import is_image_name, read_image
from ..core.table import Table
from ..errors import DataError, MissingFileError

_PREFIX = '(?:b?box|boundingbox|crop|roi)'
BOX_LIKE = re.compile(f'\\w*(bbox|boundingbox)\\w*|{_PREFIX}?(c[xy]|[xy](c|cent(er|re)|min|max))')
_ONE_COLUMN = re.compile(f'{_PREFIX}(?:xywh|ltwh|coco|(xyxy|ltrb|x1y1x2y2|corners))?')
_LEFT, _TOP = 'x|x[01]|xmin|minx|left', 'y|y[01]|ymin|miny|top'
_FOUR_COLUMNS = (
    ('corners', ('x0', 'y0', 'x1', 'y1')),
    ('corners', (_LEFT, _TOP, 'x2|xmax|maxx|right', 'y2|ymax|maxy|bottom')),
    ('box', (_LEFT, _TOP, 'w|width', 'h|height')),
)
_BOXES_CHECKED = 8


def find_boxes(table: TextTable, places: list[int]) -> tuple[str, list[int]] | None:
    """``'box'`` or ``'corners'``, and its one column or four."""
    keys = {at: heading_key(table.headings[at]) for at in places}
    for at, key in keys.items():
        fours = (len(re.findall(r'[\d.]+', text)) == 4 for text in table.column(at).texts[:10])
        if (found := _ONE_COLUMN.fullmatch(key)) and (key.startswith(('bb', 'bou')) or any(fours)):
            return 'corners' if found[1] else 'box', [at]
    for prefix in (_PREFIX, ''):  # beside bbox_width, a plain width is the image's
        for use, forms in _FOUR_COLUMNS:
            each = [[at for at in keys if re.fullmatch(f'{prefix}({f})', keys[at])] for f in forms]
            if all(each):
                return use, [min(own, key=lambda at: len(keys[at])) for own in each]
    return None


def check_boxes(rows: Table, index: FileIndex, folder: str, where: str, name: object) -> None:
    """Refuse boxes that a few of their images show to be in another form than ``name`` says."""
    every = rows.column('box')[is_given := ~np.isnan(rows.column('box')[:, 0])]
    given = np.flatnonzero(is_given)[np.argsort(every[:, 2], kind='stable')]
    given = given[np.linspace(0, len(given) - 1, min(len(given), _BOXES_CHECKED)).astype(int)]
    files = [index.whole(folder + path) for path in rows.take(given).column('path')]
    boxes = index.storage.scaled_boxes(Table({'img_path': files}), rows.column('box')[given])
    sizes = {}
    for row in (row for row, file in enumerate(files) if is_image_name(file)):
        with contextlib.suppress(DataError, MissingFileError):  # named when it is loaded
            sizes[row] = read_image(files[row], gray=True).shape[::-1]
    if not sizes:
        return
    own, size = boxes[list(sizes)], np.array(list(sizes.values()))
    extent, spills = own[:, 2:] - own[:, :2], (own[:, 2:] > 1.1 * size).any(1)
    inside = (np.minimum(own[:, 2:], size) - own[:, :2]).clip(0).prod(1)
    if (
        spills.mean() >= 0.25
        and (every[:, 2:] > 2 * every[:, :2]).all()
        and (extent <= size + 1).all()
    ):
        fix = f'If they are corners, set columns=dict(corners={name!r}).'
    elif (2 * inside < extent.prod(1)).mean() > 0.5:
        fix = f'If the images are cropped or resized already, {NO_BOXES}'
    else:
        return
    row = list(sizes)[spills.argmax()]
    raise DataError(
        f'{where}: the boxes reach outside their images, as {boxes[row].tolist()} (left, top, '
        f'right, bottom) does in {files[row]}, which is {sizes[row][0]} × {sizes[row][1]}. {fix} '
        'If they are right, name them in columns, as box or corners.'
    )
