"""Decide which level of nested folders holds the label, or refuse to guess."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..annotations.split_names import split_named
from .rows import Ambiguous, some_of

Levels = tuple[str, ...]
"""The names of the folders above an image, from below its split's folder."""

CAMERA_FOLDER = re.compile(r'cam(era)?[ _-]?(\d+|[a-z])|(c|view)[ _-]?\d+', re.IGNORECASE)
WRAPPER = re.compile(
    r'(jpeg|all)?[ _-]?(images?|imgs?|photos|pictures|pics|data|files)', re.IGNORECASE
)
OCCASION = re.compile(
    r'(day|session|visit|encounter|seq(uence)?|video|clip|track(let)?|batch|part|site|trip|week|'
    r'shot|take|set|view|cam(era)?|c)[ _-]?(\d+|(?<=[ _-])[a-z])|'
    r'(19|20)\d\d([ _.-]?\d\d){2}.*|(19|20)\d\d[_.-]\d\d|'
    r'left|right|front(al)?|back|rear|top|side|profile|day|night|indoors?|outdoors?|raw|crops?|'
    + WRAPPER.pattern,
    re.IGNORECASE,
)


@dataclass
class Choice:
    """``fields`` gives the label, and any camera or split, of the images in one folder."""

    pattern: str
    fields: Callable[[Levels], dict[str, str]]
    note: str = ''
    warning: str = ''


def _by_position(*roles: str, label: str = 'identity', **remarks: str) -> Choice:
    pattern = ''.join(f'{{{label if role == "label" else role}}}/' for role in roles) + '**'
    return Choice(pattern, lambda levels: dict(zip(roles, levels)), **remarks)


def _splits_inside(counts: Mapping[Levels, int], label: str) -> Choice | None:
    if all(len(levels) > 1 and split_named(levels[1]) for levels in counts):
        return _by_position('label', 'split', label=label)
    inside = [levels for levels in counts if any(map(split_named, levels[1:]))]
    if 2 * len(inside) > len(counts):
        choice = _by_position('label', label=label)
        choice.warning = (
            f'"{"/".join(inside[0])}" seems to name a split, which is not used. '
            'Say where the split is with a layout that has {split}.'
        )
        return choice
    return None


def identity_level(counts: Mapping[Levels, int], where: str, prefix: str, is_split: bool) -> Choice:
    """``counts`` has the images in each folder. ``prefix`` starts any pattern that is offered."""
    if choice := _splits_inside(counts, 'identity'):
        return choice
    tops = {levels[0] for levels in counts}
    pairs = {levels[:2] for levels in counts if len(levels) > 1}
    seconds = collections.Counter(second for _, second in pairs)
    all_nested = all(len(levels) > 1 for levels in counts)
    is_crossed = 2 * sum(count for count in seconds.values() if count > 1) > len(pairs)
    top_first = ('identities in the first level of folders', {'layout': prefix + '{identity}/**'})

    def are_cameras(names: set[str]) -> bool:
        return all(map(CAMERA_FOLDER.fullmatch, names))

    def say_camera(names: set[str]) -> bool:
        return are_cameras(names) and all(name.lower().startswith('cam') for name in names)

    are_people = is_crossed and not all(map(OCCASION.fullmatch, seconds))
    if all_nested and (say_camera(tops) or (are_cameras(tops) and are_people)):
        return _by_position('camera', 'label')
    if say_camera(tops):
        in_names = {'layout': prefix + '{camera}/{identity}_*'}
        raise Ambiguous.between(
            where, [('identities that start the file names', in_names), top_first]
        )
    if all_nested and say_camera(set(seconds)) and len(seconds) > 1:
        return _by_position('label', 'camera')
    nested = sum(count for levels, count in counts.items() if len(levels) > 1)
    says_no_more = all(
        OCCASION.fullmatch(second) or second.lower().startswith(top.lower())
        for top, second in pairs
    )
    if 2 * nested < sum(counts.values()) or says_no_more or len(pairs) <= len(tops):
        return _by_position('label')
    other = prefix + '*/{identity}/**'
    is_occasion = all(map(OCCASION.fullmatch, tops))
    if (
        (is_crossed and len(seconds) >= len(tops))
        or is_occasion
        or (len(tops) < 4 and not is_split)
    ):
        choices = [
            (f'{len(tops)} identities: {some_of(sorted(tops), 3)}', top_first[1]),
            (f'{len(seconds)} identities: {some_of(sorted(seconds), 3)}', {'layout': other}),
        ]
        if is_crossed:
            cameras = {'layout': prefix + '{camera}/{identity}/**'}
            choices.append(('the same, with the first level as cameras', cameras))
        raise Ambiguous.between(where, choices)
    return _by_position(
        'label',
        warning=f'the identities are taken to be {some_of(sorted(tops), 3)}. If they are the '
        f'folders inside those ({some_of(sorted(seconds), 3)}), set layout={other!r}. '
        f'layout={top_first[1]["layout"]!r} ends this warning.',
    )


def class_level(by_split: Mapping[str, Mapping[Levels, int]], where: str, prefix: str) -> Choice:
    """The innermost folder, unless that tells no classes apart."""
    counts: collections.Counter[Levels] = collections.Counter()
    for own in by_split.values():
        counts.update(own)
    if choice := _splits_inside(counts, 'label'):
        return choice
    if all(len(levels) == 1 for levels in counts):
        return _by_position('label', label='label')
    outer, inner, whole = (prefix + end for end in ('{label}/**', '**/{label}/*', '{label:path}/*'))
    ambiguous = Ambiguous.between(
        where,
        [
            (
                f'{len({levels[0] for levels in counts})} classes, the outer folders',
                {'layout': outer},
            ),
            (
                f'{len({levels[-1] for levels in counts})} classes, the inner folders',
                {'layout': inner},
            ),
            (f'{len(counts)} classes, one for each folder', {'layout': whole}),
        ],
    )
    holder = {
        levels: next(levels[:n] for n in range(1, len(levels) + 1) if levels[:n] in counts)
        for levels in counts
    }
    below: collections.Counter[Levels] = collections.Counter()
    for levels, own_folder in holder.items():
        below[own_folder] += counts[levels] * (levels != own_folder)
        while len(holder[levels]) > 1 and OCCASION.fullmatch(holder[levels][-1]):
            holder[levels] = holder[levels][:-1]
    if any(count > counts[levels] for levels, count in below.items()):
        raise ambiguous
    shared: set[str] = set()
    for own in by_split.values():
        names = collections.Counter(levels[-1] for levels in {holder[levels] for levels in own})
        shared |= {name for name, count in names.items() if count > 1}
    classes = set(holder.values())
    # Numbered folders inside named ones are as often patients or slides as they are classes.
    are_numbered = all(
        len(levels) > 1 and re.search(r'\d', levels[-1]) for levels in classes
    ) and 1 < len({levels[0] for levels in classes}) < len(classes)
    if are_numbered or 2 * sum(levels[-1] in shared for levels in classes) > len(classes):
        raise ambiguous

    def fields(levels: Levels) -> dict[str, str]:
        own = holder[levels]
        return {'label': '/'.join(own) if own[-1] in shared else own[-1]}

    if all(len(levels) == 1 for levels in classes):
        return Choice('{label}/**', fields, f'layout={whole!r} would make each subfolder a class')
    return Choice('**/{label}/*', fields, f'layout={outer!r} would take the outer folders')
