"""Read lines of text in the encodings that editors and spreadsheets write."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator

from ..errors import DataError, MissingFileError, inform

MAX_LINE_CHARS = 65_536

_MARKS = (
    (codecs.BOM_UTF32_LE, 'utf-32'),
    (codecs.BOM_UTF32_BE, 'utf-32'),
    (codecs.BOM_UTF8, 'utf-8-sig'),
    (codecs.BOM_UTF16_LE, 'utf-16'),
    (codecs.BOM_UTF16_BE, 'utf-16'),
)
_NOT_TEXT = re.compile('[\x00-\x08\udc80-\udcff\ufffd]')
_BAD_BYTE = re.compile('[\udc80-\udcff]')


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Numbered, stripped lines of a UTF-8, UTF-16, UTF-32 or Windows-1252 file."""
    if not os.path.isfile(path):
        raise MissingFileError(f'The list {path} does not exist. Check ann_file and data_root.')
    encoding = _declared_encoding(path) or _undeclared_encoding(path)
    for number, line in _numbered(path, encoding, 'replace'):
        line = line.strip()
        if not line.isprintable() or not line.isascii():
            if _NOT_TEXT.search(line):
                raise DataError(
                    f'{path}, line {number}: this is not {encoding} text. '
                    'Save the list as plain text or CSV, in UTF-8.'
                )
            line = line.replace('\ufeff', '').strip('\x1a').strip()
        yield number, line


def _numbered(path: str, encoding: str, errors: str) -> Iterator[tuple[int, str]]:
    with open(path, encoding=encoding, errors=errors) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 2), ''), 1):
            if len(line) > MAX_LINE_CHARS and len(line.rstrip('\n')) > MAX_LINE_CHARS:
                raise DataError(
                    f'{path}, line {number}: longer than the limit of {MAX_LINE_CHARS:,} '
                    'characters. Expected one image a line.'
                )
            yield number, line


def _declared_encoding(path: str) -> str | None:
    with open(path, 'rb') as file:
        head = file.read(512)
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even_zeros, odd_zeros = head[0::2].count(0), head[1::2].count(0)
    if max(even_zeros, odd_zeros) > len(head) // 8:
        return 'utf-16-be' if even_zeros > odd_zeros else 'utf-16-le'
    return None


def _undeclared_encoding(path: str) -> str:
    with open(path, 'rb') as file:
        # A block with no line break is past the limit, which the pass below reports at once.
        blocks = iter(lambda: file.read(2**20), b'')
        if all(block.isascii() and b'\n' in block for block in blocks):
            return 'utf-8'
    first_utf8 = first_other = 0
    for number, line in _numbered(path, 'utf-8', 'surrogateescape'):
        if line.isascii():
            continue
        if '\0' in line:
            return 'utf-8'  # binary data, which read_lines reports
        if _BAD_BYTE.search(line):
            first_other = first_other or number
        else:
            first_utf8 = first_utf8 or number
        if first_utf8 and first_other:
            raise DataError(
                f'{path}, line {first_other}: not UTF-8, though line {first_utf8} is. '
                'Save the whole list in one encoding.'
            )
    if first_other:
        inform(f'{path} is not UTF-8 (line {first_other}); reading it as Windows-1252.')
    return 'cp1252' if first_other else 'utf-8'
