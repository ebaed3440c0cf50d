"""What the headings of a list mean. Case, spaces, underscores and "(units)" make no difference."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import ConfigError, suggest

ROLES = ('path', 'identity', 'label', 'camera', 'split', 'is_query', 'is_gallery', 'box', 'corners')

_PICTURE = '(im(g|age)|photo|picture|pic)'
_PATH = re.compile(f'(rel(ative)?)?{_PICTURE}?(file)?(path|name)?|fname|filepaths')
_PATH_ID = re.compile(f'({_PICTURE}|file)(id|no|number)|id(code)?')
_KIND = '(species|breed|category|diagnosis|dx|type|kind|genus|grade|product)(id|name)?'
_NOT_A_LABEL = re.compile(
    f'({_PICTURE}|file|frame|video|clip|seq(uence)?|track(let)?|annot(ation)?|row|record|sample|'
    'encounter|sighting|session|visit|event|site|location|station|trap|device|sensor|dataset|'
    'source|observer|photographer|keeper|owner|user|author|batch|group|k?fold|super\\w*|coarse\\w*)'
    '(id|uuid|name|no|number|location)?|\\w*(date|time|timestamp|url|width|height|size)|unnamed\\d*|'
    'index|idx|notes?|comments?|remarks?|view(point)?|orientation|position|side|pose|year|'
    'lat(itude)?|lon(gitude)?|segmentation|keypoints|licen[cs]e|'
)
CAMERA = re.compile(r'([ck][aá]m([eéa]ra)?|c)(id|name|no|number)?')
PLACE = re.compile(r'(trap|view|site|location|station|sensor|device|source)(id|no|number)?')
SPLIT = re.compile(r'\w*(split|partition)\w*|evaluationstatus')
FLAGS = {
    'is_query': re.compile(r'(is)?(query|probe)'),
    'is_gallery': re.compile(r'(is|in)?gallery'),
    'train': re.compile(r'(is|in|for)?train(ing)?(image|img|set)?'),
    'val': re.compile(r'(is|in|for)val(id|idation)?(image|img|set)?'),
    'test': re.compile(r'(is|in|for)?test(ing)?(image|img|set)?'),
}

# From the surest heading to the least sure. After them come any "<thing>_id", then any heading.
IDENTITY = (
    re.compile(r'identity'),
    re.compile(r'(gt)?((label|identity|person|vehicle|class|subject|individual)(id|name)?|[pv]id)'),
    re.compile(r'(gt)?(id|name)'),
)
CLASS = (
    re.compile(r'(gt|true)?(labels?|class|target)(id|name|idx|index)?'),
    re.compile(_KIND),
    re.compile(r'identity|name|y'),
)
NOT_AN_IDENTITY = re.compile(f'{_KIND}|sex|gender|age|colou?r(id)?')
NOT_A_CLASS = re.compile(r'(patient|slide|lesion|subject|case|study|scan|wsi)(id|no|number)?')


def key(heading: str) -> str:
    return re.sub(r'\([^()]*\)|[\W_]', '', heading).lower()


def is_path(heading: str) -> bool:
    return path_rank(heading) > 1


def path_rank(heading: str) -> int:
    name = key(heading)
    if name and _PATH.fullmatch(name):
        return 2 if name == 'name' else 3
    return int(bool(_PATH_ID.fullmatch(name)))


def is_id(heading: str) -> bool:
    """``whale_id`` or ``AnimalName``, but not ``valid``."""
    return re.search(r'(?i:[\W_](id|name)\W*$|^id[\W_]\w)|[a-z](ID|Id|Name)$', heading) is not None


def may_be_label(heading: str) -> bool:
    return not _NOT_A_LABEL.fullmatch(key(heading))


def count_known(cells: Sequence[str], columns: Mapping[str, Any]) -> int:
    """How many of the cells read as headings."""
    given = {key(name) for name in columns.values() if isinstance(name, str)}
    forms = (_PATH, _PATH_ID, CAMERA, SPLIT, *IDENTITY, *CLASS)
    return sum(
        key(cell) in given or is_id(cell) or any(form.fullmatch(key(cell)) for form in forms)
        for cell in cells
        if key(cell)
    )


def position(given: str | int, names: Sequence[str] | None, width: int, path: str) -> int:
    """Where the column is that ``columns`` names by its heading or its number."""
    if isinstance(given, int):
        if not -width <= given < width:
            raise ConfigError(f'{path} has no column {given}. They count from 0 to {width - 1}.')
        return given % width
    if not names:
        raise ConfigError(
            f'{path} has no header with "{given}". Without one, columns takes numbers from 0.'
        )
    if given in names:
        return names.index(given)
    if key(given) not in map(key, names):
        raise ConfigError(f'{path} has no column "{given}". {suggest(given, names)}')
    return list(map(key, names)).index(key(given))


def which_one(role: str, choices: Sequence[str | int]) -> str:
    arguments = ' or '.join(f'columns=dict({role}={choice!r})' for choice in choices[:8])
    return f'cannot tell which column is the {role}. Say which: {arguments}.'
