"""From the texts that name identities, classes and cameras to numbers."""

from __future__ import annotations

import collections
import contextlib
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal

import numpy as np

from ..keys import make_key
from .rows import Coded

PLACEHOLDERS = (
    *(
        '-1',
        '00-1',
        '?',
        'junk',
        'unknown',
        'unidentified',
        'unassigned',
        'unlabeled',
        'unlabelled',
    ),
    *('no_id', 'new_id', 'new_individual', 'new_animal', 'new_whale', 'new_turtle'),
)
CAMERA_NAME = re.compile(r'c(?:am(?:era)?)?[ _-]?([0-9]{1,9})', re.IGNORECASE)

_INTEGER = re.compile(r'[+-]?\d{1,30}(?:\.0{1,2}|(?:\.\d{1,30})?[eE]\+\d\d?)?')
_PLAIN_INTEGER = re.compile(r'-?[0-9]{1,18}')
_BETWEEN_NUMBERS = re.compile(r'(?<=\d)[\s_-]+(?=\d)|^-(?=\d)')


def tidy(name: str) -> str:
    return ' '.join(unicodedata.normalize('NFC', name).split())


def whole_number(text: str) -> int | None:
    """The value, unless it has a fraction or a spreadsheet rounded digits away, as in 1.2E+11."""
    if _PLAIN_INTEGER.fullmatch(text):
        return int(text)
    if not _INTEGER.fullmatch(text):
        return None
    value = Decimal(text)
    return int(value) if int(value.as_tuple().exponent) <= 0 and value == int(value) else None


def number_names(names: list[str]) -> tuple[np.ndarray, list[str] | None]:
    """Distinct names as integers: their own values if all have one, else their sorted order."""
    if all(re.fullmatch(r'-?[0-9]{1,19}', name) for name in names):
        values = [int(name) for name in names]
        if len(set(values)) == len(values) and all(-(2**63) <= v < 2**63 for v in values):
            return np.array(values, np.int64), None
    ordered = sorted(names)
    position = {name: index for index, name in enumerate(ordered)}
    return np.array([position[name] for name in names], np.int64), ordered


def camera_number(name: str) -> int:
    """Depends on the name alone, since query and gallery lists need not hold the same cameras."""
    if _PLAIN_INTEGER.fullmatch(name):
        return int(name)
    numbered = CAMERA_NAME.fullmatch(name)
    return int(numbered[1]) if numbered else make_key(name) >> 33


@functools.lru_cache(maxsize=2**16)
def _loosely(name: str) -> str:
    """The name without what differs between two typings of it: case, spacing, accents."""
    if not name.isascii():
        with contextlib.suppress(UnicodeError):  # UTF-8 in a list that is read as Windows-1252
            name = name.encode('cp1252').decode()
        name = re.sub('[\u0300-\u036f\u200b]', '', unicodedata.normalize('NFKD', name))
    if not name.isalnum():  # 1_12 is not 11_2
        name = re.sub(r'[\s_-]', '', _BETWEEN_NUMBERS.sub('\0', name))
    return name.casefold()


def placeholder_test(placeholders: Iterable[str]) -> Callable[[str], bool]:
    known = set(map(_loosely, placeholders))
    if not known:
        return lambda name: False
    return lambda name: _loosely(name) in known


def near_names(labels: Coded) -> list[list[str]]:
    """Sets of names that are probably one name."""
    alike = collections.defaultdict(list)
    for name in labels.texts:
        alike[_loosely(name)].append(name)
    return [sorted(names) for names in alike.values() if len(names) > 1]
