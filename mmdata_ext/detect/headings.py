"""What the headings of columns mean. Each pattern is matched in full against a ``heading_key``."""

from __future__ import annotations

import re

from ..annotations.labels import heading_key

_PICTURE = '(im(g|age)|photo|picture|pic)'
_KIND = '(species|breed|category|diagnosis|dx|type|kind|genus|grade|product)(id|name)?'

PATH = re.compile(f'(?=.)(rel(ative)?)?{_PICTURE}?(file)?(path|name)?|fname|filepaths')
PATH_ID = re.compile(f'({_PICTURE}|file)(id|no|number)|id(code)?')
CAMERA = re.compile(r'([ck][aá]m([eéa]ra)?|c)(id|name|no|number)?')
ENCOUNTER = re.compile(r'(encounter|sighting)(id|uuid|no|number)?')
SPLIT = re.compile(r'\w*(split|partition)\w*|evaluationstatus')
MAY_DIVIDE = re.compile(r'(sub|eval)?set|usage|phase|(k|cv)?fold(s|id)?')
FLAGS = {
    'is_query': re.compile(r'(is)?(query|probe)'),
    'is_gallery': re.compile(r'(is|in)?gallery'),
    'is_train': re.compile(r'(is|in|for)?train(ing)?(image|img|set)?'),
    'is_val': re.compile(r'(is|in|for)val(id|idation)?(image|img|set)?'),
    'is_test': re.compile(r'(is|in|for)?(test(ing)?|h[oe]ldout|eval)(image|img|set)?'),
}

# From the surest heading to the least sure.
IDENTITY = (
    re.compile(r'identity'),
    re.compile(r'(gt)?((label|identity|person|vehicle|class|subject|individual)(id|name)?|[pv]id)'),
    re.compile(r'(gt)?(id|name)'),
)
CLASS = (
    re.compile(r'(gt|true|im(g|age))?(labels?|class|target)(id|name|idx|index)?'),
    re.compile(_KIND),
    re.compile(r'identity|name|y'),
)
NOT_AN_IDENTITY = re.compile(f'{_KIND}|sex|gender|age|colou?r(id)?')
NOT_A_CLASS = re.compile(r'(patient|slide|lesion|subject|case|study|scan|wsi)(id|no|number)?')
NOT_A_LABEL = re.compile(
    f'({_PICTURE}|file|frame|video|clip|seq(uence)?|track(let)?|annot(ation)?|row|record|sample|'
    'encounter|sighting|session|visit|event|site|location|station|trap|device|sensor|dataset|'
    'source|observer|photographer|keeper|owner|user|author|batch|group|k?fold|super\\w*|coarse\\w*)'
    '(id|uuid|name|no|number|location)?|\\w*(date|time|timestamp|url|width|height|size)|unnamed\\d*|'
    'index|idx|notes?|comments?|remarks?|view(point)?|orientation|position|side|pose|year|'
    'lat(itude)?|lon(gitude)?|segmentation|keypoints|licen[cs]e|'
)


def is_id(heading: str) -> bool:
    """Whether it is like ``whale_id`` or ``AnimalName``, which ``valid`` is not."""
    return re.search(r'(?i:[\W_](id|name)\W*$|^id[\W_]\w)|[a-z](ID|Id|Name)$', heading) is not None


def label_rank(heading: str, of_identities: bool) -> int | None:
    """How surely a heading names the label, from 0 for the surest. None if it is no usual one."""
    forms, key = IDENTITY if of_identities else CLASS, heading_key(heading)
    return next((rank for rank, form in enumerate(forms) if form.fullmatch(key)), None)


def is_known(text: str) -> bool:
    """Whether a text reads as a heading."""
    forms, key = (PATH, PATH_ID, CAMERA, SPLIT, *IDENTITY, *CLASS), heading_key(text)
    return is_id(text) or any(form.fullmatch(key) for form in forms)
