"""Read folders of images: splits under their usual names, and labels in folders or file names."""

from __future__ import annotations

import collections
import re

import numpy as np

from ..annotations.split_names import split_named
from ..detect.split_words import needs_a_fellow, preference, splits_mentioned, with_split_field
from ..errors import DataError
from ..storage.stores import list_folder
from .known import misnamed
from .labels import camera_number
from .levels import CAMERA_FOLDER, OCCASION, WRAPPER, Choice, Levels, class_level, identity_level
from .names import MARKET_NAME, fields_in_paths
from .rows import Ambiguous, Annotations, Coded, Reading, Request, determines, select, some_of
from .tree import Tree

_MOST_OTHER_FOLDERS = 3
_CONTAINER = re.compile(rf'{WRAPPER.pattern}|.*(part|batch|fold)[ _-]?\d+', re.IGNORECASE)
_FULL_MARKET_NAME = re.compile(r'-?\d+_c\d+(s\d+_\d|_f\d|_\d{8}_)')


class NoLabels(DataError):
    """Neither the folders nor the file names say what the images show."""


def split_folders(names: list[str]) -> dict[str, str]:
    """The folder of each split. ``seg_train`` or ``test1`` counts only beside another split."""
    found = {split: own[0] for split, own in _candidates(names).items()}
    return {} if len(found) == 1 and needs_a_fellow(*found.values()) else found


def _candidates(names: list[str]) -> dict[str, list[str]]:
    """For each split, the one folder that is plainly it, or else all that may be."""
    by_split = collections.defaultdict(list)
    for name in sorted(filter(splits_mentioned, names), key=preference):
        if len(mentioned := splits_mentioned(name)) == 1:
            by_split[mentioned[0]].append(name)
    others = len(names) - sum(map(len, by_split.values()))
    takes_any = len(by_split) > 1 and others <= _MOST_OTHER_FOLDERS
    found = {
        split: list(filter(split_named, own))[:1] or own * takes_any
        for split, own in by_split.items()
    }
    return {split: own for split, own in found.items() if own}


def splits_at(tree: Tree, base: str) -> dict[str, str]:
    """As above, unless they are labels among others: the class "train", or someone called Dev."""
    names = tree.subfolders(base)
    found = split_folders(names)
    others = [f'{base}{name}/' for name in names if name not in found.values()] if found else []
    if not found.keys() & {'train', 'gallery'} and len(others) > len(found):
        return {}
    are_flat = all(
        2 * len(tree.images(folder)) > tree.count(folder)
        and not MARKET_NAME.match(tree.images(folder)[0])
        for folder in (f'{base}{name}/' for name in found.values())
    )
    return {} if are_flat and sum(map(bool, map(tree.images, others))) >= len(found) else found


def read_folders(tree: Tree, base: str, request: Request) -> Reading:
    return _Folders(tree, base, request).read()


class _Folders:
    def __init__(self, tree: Tree, base: str, request: Request) -> None:
        self.tree, self.base, self.request = tree, base, request
        self.where, self.splits = tree.whole(base), splits_at(tree, base)
        self.reading = Reading(self.where, Annotations.of([], Coded.of([])), '')
        self.starts = self._starts()
        self.paths: list[str] = []
        self.holders: list[tuple[str, Levels]] = []
        sizes = []
        for split, start in self.starts.items():
            for holder in filter(tree.images, tree.walk(start)):
                self.holders.append((split, tuple(holder[len(start) :].split('/')[:-1])))
                self.paths += [holder[len(base) :] + name for name in tree.images(holder)]
                sizes.append(len(tree.images(holder)))
        self.sizes, self.holder_of = sizes, np.repeat(np.arange(len(sizes)), sizes)
        self.split = Coded.of(split for split, _ in self.holders)[self.holder_of]
        self.is_nested = np.array([bool(levels) for _, levels in self.holders], bool)[
            self.holder_of
        ]
        forms = [with_split_field(start[len(base) :]) for start in self.starts.values()]
        self.prefix = base + (forms[0] if len(set(forms)) == 1 else '{split}/')

    def _refuse_rival_folders(self) -> None:
        for split, names in _candidates(self.tree.subfolders(self.base)).items():
            if self.splits and len(names) > 1:
                choices = []
                for name in names[:6]:
                    folders = {**self.splits, split: name}
                    end = f'{{{self.request.label}}}/**'
                    layout = [f'{self.base}{own}{{split={s}}}/{end}' for s, own in folders.items()]
                    choices.append((f'"{name}" as {split}', {'layout': layout}))
                raise Ambiguous.between(self.where, choices)

    def _starts(self) -> dict[str, str]:
        """Each split's folder, or the lone one inside it that unzipping may have left."""
        tree, starts = self.tree, {}
        wrappers: set[str] = set()
        for split, name in self.splits.items():
            start = f'{self.base}{name}/'
            while len(inside := tree.subfolders(start)) == 1 and not tree.images(start):
                lone = inside[0]
                wraps_more = split == 'train' and not tree.images(f'{start}{lone}/')
                if not (
                    wraps_more
                    or lone in {*wrappers, name}
                    or split_named(lone) == split
                    or WRAPPER.fullmatch(lone)
                ):
                    break
                wrappers.add(lone)
                start += f'{lone}/'
            starts[split] = start
        return starts or {'train': self.base}

    def _warn(self, message: str) -> None:
        self.reading.warnings.append(f'{self.where}: {message}')

    def read(self) -> Reading:
        self._refuse_rival_folders()
        reading, by_names = self.reading, self.request.of_identities and self._market_fields()
        if not self.request.with_label:
            reading.rows = Annotations.of(self.paths, Coded.filled('', len(self.paths)))
            reading.rows.columns['split'], pattern = self.split, '**'
        elif by_names and not self._folders_come_first(*by_names):
            pattern = self._label_by_names(*by_names)
        else:
            pattern = self._label_by_folders(by_names or None)
        if not self.splits and reading.rows.columns['split'].texts == ['train']:
            del reading.rows.columns['split']
        reading.how = f'folders like {self.prefix[len(self.base) :] + pattern!r}'
        reading.arguments = {'layout': self.prefix + pattern}
        self._note_what_is_unread()
        return reading

    def _market_fields(self) -> tuple[np.ndarray, dict[str, Coded]] | None:
        names = [path.rpartition('/')[2] for path in self.paths]
        if not any(map(MARKET_NAME.match, names[:: max(len(names) // 50, 1)])):
            return None
        matched, fields = fields_in_paths(names, [MARKET_NAME])
        counted = np.isin(self.split.codes, self.split.codes[matched])
        return (matched, fields) if matched[counted].mean() > 0.5 else None

    def _folders_come_first(self, matched: np.ndarray, fields: dict[str, Coded]) -> bool:
        """Whether the folders, rather than the numbers in the names, are the identities."""
        if 2 * (~self.is_nested[matched]).sum() > matched.sum() or any(
            not self.is_nested[self.split.codes == code].any()
            for code in set(self.split.codes[matched])
        ):
            return False
        tops = Coded.of(''.join(levels[:1]) for _, levels in self.holders)[self.holder_of][matched]
        nested = self.is_nested[matched]
        folders, numbers = tops.codes[nested], fields['label'].codes[nested]
        if determines(folders, numbers):
            return True
        if all(CAMERA_FOLDER.fullmatch(t) or OCCASION.fullmatch(t) for t in tops.texts if t):
            return False
        if not _FULL_MARKET_NAME.match(self.paths[np.argmax(matched)].rpartition('/')[2]):
            return True
        if not determines(numbers, folders):
            return False
        in_names = {'layout': f'{self.prefix}**/{MARKET_NAME.text}'}
        in_folders = {'layout': self.prefix + '{identity}/**'}
        choices = [('identities in the file names', in_names), ('one in each folder', in_folders)]
        raise Ambiguous.between(self.where, choices)

    def _label_by_names(self, matched: np.ndarray, fields: dict[str, Coded]) -> str:
        for split in self.split[~matched].compact().texts:
            own = self.split.is_in(split)
            first = self.tree.whole(self.base + self.paths[np.argmax(own & ~matched)])
            if matched[own].any() or split not in ('val', 'test'):
                self.reading.problems[split] = misnamed(first)
            else:
                self.reading.unlabelled[split] = f'names such as {first} hold no identity'
        listed = [path for path, is_named in zip(self.paths, matched) if is_named]
        cameras = fields['camera'].mapped(camera_number, np.int64)
        self.reading.rows = Annotations.of(
            listed, fields['label'], cameras, split=self.split[matched]
        )
        return ('**/' if self.is_nested.any() else '') + MARKET_NAME.text

    def _choose_level(self) -> Choice:
        by_split: dict[str, dict[Levels, int]] = collections.defaultdict(dict)
        counts: collections.Counter[Levels] = collections.Counter()
        for (split, levels), size in zip(self.holders, self.sizes):
            if levels:
                by_split[split][levels] = size
                counts[levels] += size
        if not counts or (not self.splits and len({levels[0] for levels in counts}) < 2):
            label = self.request.label
            raise NoLabels(
                f'{self.where} holds no layout that is known. Expected one folder for each '
                f'{label if self.request.of_identities else "class"} (at least two), on its own or '
                'below train/ and test/. For a list, set ann_file. For labels in file names, set '
                f"a pattern such as layout='{self.prefix}{{{label}}}_*'."
            )
        if self.request.of_identities:
            return identity_level(counts, self.where, self.prefix, len(self.splits) > 1)
        return class_level(by_split, self.where, self.prefix)

    def _label_by_folders(self, by_names: tuple[np.ndarray, dict[str, Coded]] | None) -> str:
        choice, reading = self._choose_level(), self.reading
        each = [choice.fields(levels) if levels else {} for _, levels in self.holders]
        fields = {
            role: Coded.of(own.get(role, '') for own in each)[self.holder_of]
            for role in next(filter(None, each))
        }
        split = (
            fields['split'].renamed(lambda name: split_named(name) or '')
            if 'split' in fields
            else self.split
        )
        cameras = fields['camera'].mapped(camera_number, np.int64) if 'camera' in fields else None
        pattern = choice.pattern
        if by_names and cameras is None:
            matched, in_names = by_names
            if not determines(fields['label'].codes[matched], in_names['label'].codes):
                reading.notes.append('the numbers in the file names are not used')
            elif matched[self.is_nested].all():
                cameras = np.zeros(len(matched), np.int64)
                cameras[matched] = in_names['camera'].mapped(camera_number, np.int64)
                pattern += '/*_c{camera:d}*'
            else:
                odd = self.paths[np.argmax(self.is_nested & ~matched)]
                self._warn(f'no cameras are read, because the name of {odd} has none.')
        rows = Annotations.of(self.paths, fields['label'], cameras, split=split)
        reading.rows = select(rows, self._labelled_rows(rows))
        reading.notes += filter(None, [choice.note])
        if containers := list(filter(_CONTAINER.fullmatch, fields['label'].texts)):
            self._warn(
                f'the folder(s) {some_of(containers)} are taken for labels. '
                'If a list or the file names hold the labels, set ann_file or layout.'
            )
        if choice.warning:
            self._warn(choice.warning)
        return pattern

    def _labelled_rows(self, rows: Annotations) -> np.ndarray:
        is_used, what = self.is_nested.copy(), 'identity' if self.request.of_identities else 'class'
        in_train = rows.identities[self.split.is_in('train') & is_used]
        for split, start in self.starts.items():
            own, folder = self.split.is_in(split), self.tree.whole(start)
            names = rows.labels[own & is_used].compact().texts
            is_foreign = len(in_train) and not np.isin(rows.identities[own], in_train).any()
            if not names or (len(names) == 1 and is_foreign and not self.request.of_identities):
                is_used &= ~own
                problem = f'{folder} has no images in {what} folders'
                if split in ('val', 'test'):
                    self.reading.unlabelled[split] = problem
                else:
                    self.reading.problems[split] = NoLabels(
                        f'{problem}. Expected <{what}>/<image>.'
                    )
            elif loose := self.tree.images(start):
                self.reading.warnings.append(
                    f'{folder}: left out {len(loose):,} image(s) in no {what} folder, '
                    f'such as {loose[0]}.'
                )
        return is_used

    def _note_what_is_unread(self) -> None:
        tree, reading = self.tree, self.reading
        with_images = set(tree.subfolders(self.base))
        if self.splits:
            if unread := sorted(with_images - set(self.splits.values())):
                self._warn(f'the images in {some_of(unread)} are in no split, and are not read.')
            if loose := tree.images(self.base):
                self._warn(f'left out {len(loose):,} image(s) in no split, such as {loose[0]}.')
            for split, name in split_folders(list_folder(self.where)[0]).items():
                if split not in self.splits:
                    reading.unlabelled[split] = f'{tree.whole(self.base + name)} holds no images'
        for start in self.starts.values():
            inside = set(tree.subfolders(start))
            if inside and (
                empty := [n for n in list_folder(tree.whole(start))[0] if n not in inside]
            ):
                reading.warnings.append(f'{tree.whole(start)}: no images are in {some_of(empty)}.')
            notes = [
                note
                for name in tree.subfolders(start)
                for note in tree.note_on_others(f'{start}{name}/')
            ]
            more = f' {len(notes) - 1:,} more folder(s) have such files.' * (len(notes) > 1)
            reading.warnings += [note + more for note in notes[:1]]
