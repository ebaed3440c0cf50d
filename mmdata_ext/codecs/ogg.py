"""How an Ogg file ends, which its decoders do not tell."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ..storage.stores import open_file

_LONGEST_PAGE = 65307
_PAGE_HEAD = re.compile(rb'OggS\0([\0-\7]).{8}(.{4}).{8}(.)', re.DOTALL)
_ENDS_STREAM = 4


class Ending(NamedTuple):
    """``is_chained``: the last page is of another stream than the first, as in joined files."""

    is_chained: bool
    is_complete: bool


def read_ending(path: str) -> Ending:
    with open_file(path) as file:
        first_serial = file.read(18)[14:]
        file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_PAGE, 0))
        tail = file.read()
    if not (pages := list(_PAGE_HEAD.finditer(tail))):
        return Ending(False, False)
    (flags,), serial, (segments,) = pages[-1].groups()
    rest = tail[pages[-1].end() :]
    is_whole = len(rest) >= segments + sum(rest[:segments])
    return Ending(serial != first_serial, is_whole and bool(flags & _ENDS_STREAM))
