"""Tables for a terminal and for a spreadsheet. A user's names stay text in both."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..errors import with_bare_urls
from ..storage.files import StrPath, write_text

_UNPRINTABLE = re.compile('[\x00-\x1f\x7f-\x9f\ud800-\udfff]')
_FORMULA = re.compile(r'\s*[=+\-@\uff1d\uff0b\uff0d\uff20]')


def printable(text: object) -> str:
    """The text, with control characters and undecodable bytes as escapes, and with bare URLs."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], with_bare_urls(str(text)))


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]], blank: str = '') -> str:
    """Aligned columns for a terminal, with no markup, wrapping or cuts. None shows as ``blank``."""
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        cells = (f'{cell:.4f}' if isinstance(cell, float) else cell for cell in row)
        table.add_row(*(Text(blank if cell is None else printable(cell)) for cell in cells))
    lines = Console(width=2**20).render_lines(table, pad=False)
    return '\n'.join(''.join(part.text for part in line).rstrip() for line in lines)


def write_csv(path: StrPath, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return ("'" if _FORMULA.match(value) else '') + printable(value)

    text = io.StringIO()
    # Unquoted, "a;=1+1" would be two cells where the list separator is a semicolon.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([cell(value) for value in line] for line in (header, *rows))
    write_text(path, text.getvalue())
