"""Propose readings of folders: splits under their usual names, and labels in the paths."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from ..annotations.index import FileIndex
from ..annotations.patterns import Pattern
from ..annotations.readers.patterns import fields_in_paths
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec, Part
from ..annotations.split_names import split_named
from ..annotations.splitter import LEAST_IDENTITIES
from ..errors import DataError, some_of
from ..storage.stores import ARCHIVES
from .choose import Proposal
from .known import MARKET_NAME, misnamed
from .levels import CAMERA_FOLDER, OCCASION, WRAPPER, label_patterns
from .list_parts import follows_rule_2
from .split_words import folders_of_splits, needs_a_fellow
from .twins import twin_patterns

NO_LABELS = 'its images have no labels'

Starts = dict[str, str]
"""The folder of each split, from the base. With no splits, it is ``{'': ''}``."""

Choice = tuple[tuple[str, ...], list[str]]
"""The patterns of a reading below each split's folder, and what it does not explain."""

_BY_NAMES = f'**/{MARKET_NAME.text}'
_FULL_MARKET_NAME = re.compile(r'-?\d+_c\d+(s\d+_\d|_f\d|_\d{8}_)')
_TRACKLETS = (  # as in MARS, in one folder or in each identity's; and as in DukeMTMC-VideoReID
    '**/{identity}C{camera:d}T{tracklet:d}F{frame:d}',
    '{identity}/{tracklet}/*C{camera:d}*F{frame:d}*X*',
)
_MOST_CHOICES = 8


class NoLabels(DataError):
    """Nothing in a folder tells its images apart by label."""


def split_folders(index: FileIndex, base: str) -> dict[str, list[str]]:
    """The folders that may be each split, unless they are labels, as the class "train" is."""
    names = index.image_folders(base)
    found = folders_of_splits(names)
    taken = [name for own in found.values() for name in own]
    others = [f'{base}{name}/' for name in names if name not in taken]
    if not found.keys() & {'train', 'gallery'} and len(others) > len(found):
        return {}
    are_flat = not any(_has_labels(index, f'{base}{name}/') for name in taken)
    return {} if are_flat and sum(map(bool, map(index.images, others))) >= len(found) else found


def _has_labels(index: FileIndex, folder: str) -> bool:
    return bool(index.image_folders(folder) or MARKET_NAME.match(index.images(folder)[0]))


def holds_splits(index: FileIndex, folder: str) -> bool:
    """Whether it has several splits, with labels in them."""
    found = split_folders(index, folder)
    return len(found) > 1 and any(_has_labels(index, f'{folder}{o[0]}/') for o in found.values())


def propose_folders(index: FileIndex, base: str, request: Request) -> list[Proposal]:
    """The readings that take labels from the names of folders or files."""
    proposals = []
    twins = twin_patterns(index, base) if request.with_label and follows_rule_2(request) else ()
    for starts in _choices_of_starts(index, base):
        images = {split: index.images_below(base + start) for split, start in starts.items()}
        choices = _choices_of_patterns(images, request)
        without_twins = [((*own, *twins), odd) for own, odd in choices if twins]
        for patterns, unexplained in without_twins + choices:
            if proposal := _proposal(index, base, request, starts, patterns):
                proposal.unexplained += unexplained
                proposals.append(proposal)
    return proposals


def _choices_of_starts(index: FileIndex, base: str) -> Iterator[Starts]:
    found = split_folders(index, base)
    for names in itertools.islice(itertools.product(*found.values()), _MOST_CHOICES):
        starts: Starts = {}
        wrappers: set[str] = set()
        for split, name in zip(found, names):
            start = _unwrapped(index, base, split, name, wrappers)
            inside = {split_named(own): own for own in index.image_folders(base + start)}
            if split == 'test' and inside.keys() == {'query', 'gallery'}:
                starts |= {str(role): f'{start}{own}/' for role, own in inside.items()}
            else:
                starts[split] = start
        yield starts or {'': ''}


def _unwrapped(index: FileIndex, base: str, split: str, name: str, wrappers: set[str]) -> str:
    """A split's folder, or the lone one inside it that unzipping has left."""
    start = f'{name}/'
    while len(inside := index.image_folders(base + start)) == 1 and not index.images(base + start):
        lone = inside[0]
        wraps_more = split == 'train' and not index.images(f'{base}{start}{lone}/')
        is_named_so = lone in {*wrappers, name} or split_named(lone) == split
        if not (wraps_more or is_named_so or WRAPPER.fullmatch(lone)):
            break
        wrappers.add(lone)
        start += f'{lone}/'
    return start


def _choices_of_patterns(images: dict[str, list[str]], request: Request) -> list[Choice]:
    if not request.with_label:
        return [(('**',), [])]
    nested = [path for own in images.values() for path in own if '/' in path]
    for pattern in _TRACKLETS if request.of_identities and follows_rule_2(request) else ():
        if _are_mostly_like(Pattern(pattern), images):
            return [((pattern,), [])]
    tops = {path.partition('/')[0] for path in nested}
    has_folders = len(tops) > ('' in images)
    by_folders = label_patterns([*images.values()], request.label) if has_folders else []
    if request.of_identities and _are_mostly_like(MARKET_NAME, images):
        return _with_market_names(images, nested, by_folders)
    choices: list[Choice] = [((pattern,), []) for pattern in by_folders]
    for name in sorted(tops) if '' in images and len(by_folders) == 1 else ():
        # "train" may be a class, and Dev or Val a person. A folder "test" seldom is a label.
        is_odd = split_named(name) not in (None, 'train') and not needs_a_fellow(name)
        if is_odd and name not in ('Val', *(request.placeholders or ())):
            choices.append(((by_folders[0], f'!{name}/**'), []))
    return choices


def _are_mostly_like(pattern: Pattern, images: dict[str, list[str]]) -> bool:
    samples = (own[:: len(own) // 100 + 1] for own in images.values())
    return any(2 * sum(bool(pattern.search(p)) for p in own) > len(own) for own in samples)


def _with_market_names(
    images: dict[str, list[str]], nested: list[str], by_folders: list[str]
) -> list[Choice]:
    """Weigh the numbers in names such as ``0002_c1s1_000451_03.jpg`` against the folders."""
    by_names: Choice = (_BY_NAMES,), []
    is_flat = (own for own in images.values() if not any('/' in path for path in own))
    if not by_folders or any(MARKET_NAME.search(own[0]) for own in is_flat):
        return [by_names]
    matched, fields = fields_in_paths(nested, [f'{{folder}}/{_BY_NAMES}'])
    folders, numbers = fields['folder'], fields['label']
    plain: list[Choice] = [((pattern,), []) for pattern in by_folders]
    if folders.determines(numbers):
        if by_folders != ['{identity}/**']:
            return plain
        with_cameras = ('{identity}/**/*_c{camera:d}*',)
        if matched.all():
            return [(with_cameras, [])]
        odd = list(itertools.compress(nested, ~matched))
        return [(with_cameras, odd), (plain[0][0], ['the cameras in the names'])]
    if all(CAMERA_FOLDER.fullmatch(name) or OCCASION.fullmatch(name) for name in folders.texts):
        return [by_names]
    if not _FULL_MARKET_NAME.match(nested[matched.argmax()].rpartition('/')[2]):
        return plain
    return [by_names, *plain] if numbers.determines(folders) else [by_names]


def _proposal(
    index: FileIndex, base: str, request: Request, starts: Starts, patterns: tuple[str, ...]
) -> Proposal | None:
    """None if a split that needs labels has none."""
    labels: dict[str, set[str]] = {}
    unlabelled, loose = [], []
    for split, start in starts.items():
        images = index.images_below(base + start)
        matched, fields = fields_in_paths(images, patterns)
        own = set(fields['label'].texts) if 'label' in fields else {''}
        # Contests keep the test images in one folder, such as test/unknown, for loaders' sake.
        is_dummy = (
            len(own) == 1 and not request.of_identities and not own & labels.get('train', own)
        )
        if split in ('val', 'test') and (not matched.any() or is_dummy):
            unlabelled.append(base + start)
            continue
        if not matched.any():
            return None
        if patterns == (_BY_NAMES,) and not matched.all():
            raise misnamed(index.whole(base + start + images[matched.argmin()]))
        labels[split] = own
        loose += [base + start + name for name in itertools.compress(images, ~matched)]
    if not labels:
        return None
    parts = tuple(Part('pattern', '', starts[own].rstrip('/'), patterns, own) for own in labels)
    names = sorted(set().union(*labels.values()))
    summary = f'{len(names):,} {"identities" if request.of_identities else "classes"}'
    proposal = Proposal(
        DatasetSpec(request.task, parts, base.rstrip('/')),
        f'{summary}: {some_of(names, 3)}',
        {'layout': _as_layout(index, base, request, parts)},
    )
    is_divided_later = request.of_identities and len(labels) == 1 and 'split' not in fields
    proposal.works = not is_divided_later or len(names) >= 2 * LEAST_IDENTITIES
    proposal.leave_out(unlabelled, NO_LABELS)
    proposal.leave_out(loose, f'in no {request.label} folder')
    if '' not in starts:
        used = {start.partition('/')[0] for start in starts.values()}
        outside = [f'{name}/' for name in index.image_folders(base) if name not in used]
        proposal.leave_out([base + name for name in (*outside, *index.images(base))], 'in no split')
    return proposal


def _as_layout(
    index: FileIndex, base: str, request: Request, parts: tuple[Part, ...]
) -> str | list[str]:
    """The argument that reads these parts."""
    inside = base.removeprefix(request.folder).lstrip('/')
    named = {name: split_named(name) for name in index.image_folders(base) if split_named(name)}
    if named == {part.folder: part.split for part in parts}:
        folders = ['{split}/']
    else:
        folders = [f'{part.folder}{{split={part.split}}}/' * bool(part.split) for part in parts]
    layout = [
        '!' * text.startswith('!') + inside + folder + text.removeprefix('!')
        for folder in folders
        for text in parts[0].patterns
    ]
    return layout[0] if len(layout) == 1 else layout


def no_labels(index: FileIndex, base: str, request: Request) -> DataError:
    """The error for a folder with no reading, which names what might hold the labels."""
    where, images = index.whole(base), index.images_below(base)
    if request.columns:
        return DataError(f'columns needs a list, but {where} has none. Set ann_file.')
    archives = [name for name in index.files(base) if name.lower().endswith(ARCHIVES)]
    if archives and not images:
        inside = index.whole(base + archives[0])
        return DataError(f'{where} holds no images, but an archive. Set data_root={inside!r}.')
    hint = ''
    for pattern in (f'**/{{{request.label}}}{mark}*' for mark in '_.- '):
        matched, fields = fields_in_paths(images, [pattern])
        if matched.all() and 1 < len(names := fields['label'].texts) <= len(images) / 2:
            hint = f' For labels in the file names ({some_of(names, 3)}), set layout={pattern!r}.'
            break
    return NoLabels(
        f'{where} holds no layout that is known. Expected one folder for each '
        f'{"identity" if request.of_identities else "class"} (at least two), on its own or below '
        f'train/ and test/. For a list, set ann_file.{hint}'
    )
