"""Turn the texts that name identities, classes and cameras into numbers."""

from __future__ import annotations

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from ..keys import make_key

NO_CAMERA = -1
CAMERA_NAME = re.compile(r'c(?:am(?:era)?)?[ _-]?([0-9]{1,9})', re.IGNORECASE)
PLAIN_INTEGER = re.compile(r'-?[0-9]{1,18}')
PLACEHOLDERS = (
    *('-1', '00-1', '?', 'junk', 'unknown', 'unidentified', 'unassigned', 'unlabeled'),
    *('unlabelled', 'no_id', 'new_id', 'new_individual', 'new_animal', 'new_whale', 'new_turtle'),
)
"""The default of ``placeholders`` for identities."""

_BETWEEN_NUMBERS = re.compile(r'(?<=\d)[\s_-]+(?=\d)|^-(?=\d)')
# What readers, datasets and transforms put in a table or a batch.
_TAKEN_NAMES = re.compile(
    r'path|label|(given_)?split|box|is_query|is_gallery|group|shard|camera|identity|class_index|'
    r'sample_idx|inputs|data_samples|orientation|channel_order|img(_\w+)?|gt_\w+|\w+_shape|'
    r'scale(_factor)?|pixel_range|flip\w*'
)


def free_name(name: str) -> str:
    """The name under which a column is kept. A list's own ``orientation`` must not turn pixels."""
    return f'{name}_column' if _TAKEN_NAMES.fullmatch(name) else name


def tidy(name: str) -> str:
    """Normalise accents and spaces."""
    return ' '.join(unicodedata.normalize('NFC', name).split())


def heading_key(heading: str) -> str:
    """Drop what makes no difference to a heading: case, spaces, underscores and "(units)"."""
    return re.sub(r'\([^()]*\)|[\W_]', '', heading).lower()


@functools.lru_cache(maxsize=2**16)
def plain_spelling(name: str) -> str:
    """Drop what differs between two typings of a name: case, spacing, accents, leading zeros."""
    if PLAIN_INTEGER.fullmatch(name):
        return str(int(name))
    if not name.isascii():
        name = re.sub('[\u0300-\u036f\u200b]', '', unicodedata.normalize('NFKD', name))
    if not name.isalnum():  # 1_12 is not 11_2
        name = re.sub(r'[\s_-]', '', _BETWEEN_NUMBERS.sub('\0', name.rstrip('.')))
    return name.casefold()


def spelled_alike(names: Iterable[str]) -> list[list[str]]:
    """The sets of names that have one plain spelling."""
    names = list(names)
    counts, alike = collections.Counter(map(plain_spelling, names)), collections.defaultdict(list)
    for name in names:
        if counts[plain_spelling(name)] > 1:  # a list for each would set off the garbage collector
            alike[plain_spelling(name)].append(name)
    return list(map(sorted, alike.values()))


def typed_alike(names: Iterable[str]) -> list[list[str]]:
    """The sets of names that are the same words, in another letter case or with other gaps.

    Codes such as ``aB`` and ``RGb`` are no words: their case may tell them apart.
    """
    alike = collections.defaultdict(list)
    for name in sorted(names):
        has_usual_case = name in (name.lower(), name.upper(), name.title(), name.capitalize())
        if has_usual_case and sum(map(str.isalpha, name)) > 2:
            words = unicodedata.normalize('NFKC', name).casefold().rstrip('.')
            alike[tidy(re.sub('[_-]', ' ', words))].append(name)
    return [own for own in alike.values() if len(own) > 1]


def number_names(names: list[str]) -> tuple[np.ndarray, list[str] | None]:
    """Number distinct names: by their own values if all have one, else in their sorted order.

    Returns the numbers, and the sorted names if those are needed to read them.
    """
    if all(re.fullmatch(r'-?[0-9]{1,19}', name) for name in names):
        values = [int(name) for name in names]
        if len(set(values)) == len(values) and all(-(2**63) <= v < 2**63 for v in values):
            return np.array(values, np.int64), None
    ordered = sorted(names)
    position = {name: index for index, name in enumerate(ordered)}
    return np.array([position[name] for name in names], np.int64), ordered


def camera_number(name: str) -> int:
    """Number a camera by its name alone, since two lists need not hold the same cameras."""
    if not name or PLAIN_INTEGER.fullmatch(name):
        return int(name or NO_CAMERA)
    numbered = CAMERA_NAME.fullmatch(name)
    return int(numbered[1]) if numbered else make_key(name) >> 33
