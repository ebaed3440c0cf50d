"""Read lines of text in the encodings that editors and spreadsheets write."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator

import charset_normalizer

from ..errors import DataError, inform
from .stores import read_bytes

MAX_LINE_CHARS = 65_536
MAX_TEXT_BYTES = 2**31

_ENCODINGS = ['utf_8', 'utf_16', 'utf_32', 'cp1252']
_BLOCK_CHARS = 2**18
_CONTROL = re.compile('[\x00-\x08]')
_NOT_TEXT = 'this is not text. Save the list as plain text or CSV, in UTF-8.'


def read_text(path: str, limit: int = MAX_TEXT_BYTES) -> str:
    """The content of a UTF-8 or Windows-1252 file, or of UTF-16 or UTF-32 with a BOM."""
    data = read_bytes(path, 'list', limit, 'Check ann_file and data_root.')
    # A list of paths is not prose, so only whether the bytes are valid counts, not how they look.
    found = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS
    ).best()
    if found is None:
        raise DataError(f'{path}, line 1: {_NOT_TEXT}')
    if not found.encoding.startswith('utf'):
        inform(f'{path} is not UTF-8; reading it as Windows-1252.')
    return str(found)


def read_lines(path: str, limit: int = MAX_TEXT_BYTES) -> Iterator[str]:
    """Trimmed lines. Leading tabs stay, since they may stand for empty cells."""
    return itertools.chain.from_iterable(_blocks(path, limit))


def _blocks(path: str, limit: int) -> Iterator[list[str]]:
    text = read_text(path, limit).replace('\r\n', '\n').replace('\r', '\n')
    start, number = 0, 1
    while start < len(text):
        end = text.find('\n', start + _BLOCK_CHARS)
        block = text[start : end if end >= 0 else None]
        start += len(block) + 1
        lines = block.replace('\ufeff', '').replace('\x1a', '').split('\n')
        if max(map(len, lines)) > MAX_LINE_CHARS:
            at = next(at for at, line in enumerate(lines) if len(line) > MAX_LINE_CHARS)
            raise DataError(
                f'{path}, line {number + at}: longer than the limit of {MAX_LINE_CHARS:,} '
                'characters. Expected one image a line.'
            )
        if control := _CONTROL.search(block):
            at = block.count('\n', 0, control.start())
            raise DataError(f'{path}, line {number + at}: {_NOT_TEXT}')
        number += len(lines)
        is_indented = block[:1] == ' ' or '\n ' in block or '\xa0' in block or '\ufeff' in block
        lines = [line.lstrip(' \xa0') for line in lines] if is_indented else lines
        yield list(map(str.rstrip, lines))
