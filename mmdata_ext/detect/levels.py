"""Say which levels of nested folders could hold the label. More than one is a question."""

from __future__ import annotations

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from ..annotations.split_names import split_named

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
"""The name of a folder that divides one label's images, and is no label itself."""


def label_patterns(by_split: Sequence[Sequence[str]], field: str) -> list[str]:
    """The patterns that may be meant.

    Args:
        by_split: The paths of each split's images, from its own folder.
        field: ``'identity'`` or ``'label'``.
    """
    each = [[tuple(path.split('/')[:-1]) for path in own if '/' in path] for own in by_split]
    counts = collections.Counter(itertools.chain.from_iterable(each))
    if all(len(levels) > 1 and split_named(levels[1]) for levels in counts):
        found = ['{label}/{split}/**']
    elif field == 'identity':
        found = _of_identities(counts)
    else:
        found = _of_classes(counts, any(map(_share_a_name, each)))
    return [pattern.replace('{label', '{' + field) for pattern in found]


def _at_depth(depth: int) -> str:
    return '*/' * depth + '{label}/**'


def _all_are(form: re.Pattern, names: Iterable[str]) -> bool:
    return all(map(form.fullmatch, names))


def _say_camera(names: set[str]) -> bool:
    return _all_are(CAMERA_FOLDER, names) and all(name.lower().startswith('cam') for name in names)


def _of_identities(counts: Mapping[Levels, int]) -> list[str]:
    """The outer folder, where the inner ones are only cameras, days or the like."""
    tops = {levels[0] for levels in counts}
    pairs = {levels[:2] for levels in counts if len(levels) > 1}
    seconds = {second for _, second in pairs}
    depth, recur = min(map(len, counts)), 2 * len(seconds) <= len(pairs)
    are_people = recur and not _all_are(OCCASION, seconds)
    if depth > 1 and (_say_camera(tops) or (_all_are(CAMERA_FOLDER, tops) and are_people)):
        return ['{camera}/{label}/**']
    if _say_camera(tops):
        return ['{camera}/{label}_*', _at_depth(0)]
    if depth > 1 and _say_camera(seconds) and len(seconds) > 1:
        return ['{label}/{camera}/**']
    adds_nothing = len(pairs) == len({top for top, _ in pairs}) and not _all_are(OCCASION, tops)
    if adds_nothing or all(
        (top,) in counts or OCCASION.fullmatch(second) or second.lower().startswith(top.lower())
        for top, second in pairs
    ):
        return [_at_depth(0)]
    if depth == 1:
        return [_at_depth(0), '**/{label}/*']
    return [*map(_at_depth, range(depth)), *['{camera}/{label}/**'] * (len(seconds) < len(pairs))]


def _without_occasions(levels: Levels) -> Levels:
    while len(levels) > 1 and OCCASION.fullmatch(levels[-1]):
        levels = levels[:-1]
    return levels


def _share_a_name(folders: Iterable[Levels]) -> bool:
    """Whether two of one split's folders, such as apple/healthy and grape/healthy, end alike."""
    holders = set(map(_without_occasions, set(folders)))
    return len({levels[-1] for levels in holders}) < len(holders)


def _of_classes(counts: Mapping[Levels, int], share_a_name: bool) -> list[str]:
    """The innermost folder, unless that tells no classes apart."""
    holders = set(map(_without_occasions, counts))
    depths = set(map(len, holders))
    if depths == {1}:
        return [_at_depth(0)]
    has_both = any(levels[:n] in holders for levels in holders for n in range(1, len(levels)))
    # Numbered folders inside named ones are as often patients or slides as they are classes.
    are_numbered = all(len(own) > 1 and re.search(r'\d', own[-1]) for own in holders)
    if not (has_both or are_numbered or share_a_name or max(counts.values()) == 1):
        if holders == set(counts):
            return ['**/{label}/*']
        if len(depths) == 1:
            return [_at_depth(depths.pop() - 1)]
    tops = {levels[0] for levels in counts}
    inner = collections.Counter(levels[1] for levels in counts if len(levels) == 2)
    in_each = [name for name, count in inner.items() if count == len(tops) and name.isalnum()]
    only_one = [f'{{label}}/{name}/**' for name in in_each[:3]]
    if inner and set(inner.values()) == {len(tops)}:  # as images/ and masks/ are
        only_one = only_one[:2] + [f'{name}/{{label}}/**' for name in sorted(tops)[:3]]
    return [_at_depth(0), '**/{label}/*', '{label:path}/*', *only_one]
