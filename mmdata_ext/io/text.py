"""Read lines of text in the encodings that editors and spreadsheets write."""

from __future__ import annotations

import re
from collections.abc import Iterator

import charset_normalizer

from ..errors import DataError, inform
from .stores import read_bytes

MAX_LINE_CHARS = 65_536
MAX_TEXT_BYTES = 2**31

_ENCODINGS = ['utf_8', 'utf_16', 'utf_16_le', 'utf_16_be', 'utf_32', 'cp1252']
_LINE = re.compile(r'(?=[\s\S])([^\r\n]*)(?:\r\n?|\n)?')
_CONTROL = re.compile('[\x00-\x08]')
_NOT_TEXT = 'this is not text. Save the list as plain text or CSV, in UTF-8.'


def read_text(path: str) -> str:
    """The content of a UTF-8, UTF-16, UTF-32 or Windows-1252 file."""
    data = read_bytes(path, 'list', MAX_TEXT_BYTES, 'Check ann_file and data_root.')
    # The default threshold turns down text that is not prose, as a list of paths is not.
    found = charset_normalizer.from_bytes(data, threshold=1.0, cp_isolation=_ENCODINGS).best()
    if found is None:
        raise DataError(f'{path}, line 1: {_NOT_TEXT}')
    if not found.encoding.startswith('utf'):
        inform(f'{path} is not UTF-8; reading it as Windows-1252.')
    return str(found)


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Numbered, stripped lines."""
    for number, found in enumerate(_LINE.finditer(read_text(path)), 1):
        if found.end(1) - found.start() > MAX_LINE_CHARS:
            raise DataError(
                f'{path}, line {number}: longer than the limit of {MAX_LINE_CHARS:,} '
                'characters. Expected one image a line.'
            )
        line = found[1].strip()
        if not line.isprintable():
            if _CONTROL.search(line):
                raise DataError(f'{path}, line {number}: {_NOT_TEXT}')
            line = line.replace('\ufeff', '').strip('\x1a').strip()
        yield number, line
