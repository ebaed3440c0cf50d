"""Give the rows of a spreadsheet as lines, so that they are read as those of any list are."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections.abc import Iterator

from ...codecs.images import is_image_name
from ...errors import DataError, MMDataError, import_extra, some_of
from ...storage.stores import read_bytes
from ...storage.text import read_lines

MAX_SHEET_BYTES = 2**28
_MOST_ROWS, _MOST_CELLS, _MOST_PACKING = 2**20, 2**25, 100


def lines_of(path: str) -> Iterator[str]:
    """The lines of a text file, or the rows of the one sheet that names images, with tabs."""
    if not path.lower().endswith('.xlsx'):
        return read_lines(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # of styles and extensions that are not read
            sheets = _sheets(path)
    except MMDataError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise DataError(f'{path} is not a whole workbook ({error!s:.80}). Save it again.') from None
    filled = {title: rows for title, rows in sheets.items() if any(rows)}
    named = [t for t, rows in filled.items() if any(any(map(is_image_name, r)) for r in rows)]
    if len(titles := named or list(filled)) > 1:
        raise DataError(f'{path} has the sheets {some_of(titles)}. Save each as a file of its own.')
    return ('\t'.join(map(_quoted, row)).rstrip() for title in titles for row in filled[title])


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""')) if '"' in text else text


def _sheets(path: str) -> dict[str, list[tuple[str, ...]]]:
    data = io.BytesIO(read_bytes(path, 'list', MAX_SHEET_BYTES, 'Check ann_file and data_root.'))
    limit = min(2**22 + _MOST_PACKING * len(data.getbuffer()), MAX_SHEET_BYTES)
    if sum(own.file_size for own in zipfile.ZipFile(data).infolist()) > limit:
        raise DataError(f'{path} unpacks to over the limit of {limit >> 20} MiB. Save it as CSV.')
    import_extra('defusedxml', 'xlsx')  # with which openpyxl refuses entities
    book = import_extra('openpyxl', 'xlsx').load_workbook(data, read_only=True, data_only=True)
    sheets: dict[str, list[tuple[str, ...]]] = {}
    cells = 0
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # what a file says of its size is often wrong
        rows = sheets[sheet.title] = []
        for row in sheet.iter_rows(values_only=True):
            if (cells := cells + len(row) + 8) > _MOST_CELLS or len(rows) >= _MOST_ROWS:
                raise DataError(f'{path} has more cells than the limit. Save it as CSV.')
            rows.append(tuple(map(_text_of, row)))
    return sheets


def _text_of(value: object) -> str:
    return '' if value is None else re.sub(r'[\t\n\r]', ' ', str(value))
