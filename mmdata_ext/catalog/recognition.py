"""Say what a folder is. Two readings that fit equally are an error that shows both."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator

import numpy as np

from ..detect.split_words import splits_mentioned
from ..errors import ConfigError, DataError, suggest
from ..storage import paths
from ..storage.stores import is_file, list_folder, require_folder
from .cells import NotAList
from .families import declared_split, families_among, family_of, read_family
from .files import ListedFiles
from .folders import NoLabels, read_folders, splits_at
from .known import KNOWN, is_root_of, known_at, read_known
from .lists import NotOnDisk, read_list
from .names import MARKET_NAME, read_by_patterns
from .rows import Ambiguous, Coded, Reading, Request, as_arguments, determines, some_of
from .tree import Tree

_MOST_LISTS_IN_A_FOLDER = 30
_MOST_FOLDERS_SEARCHED = 8
_LIST = re.compile(r'(?!readme|licen[cs]e|.*submission).*\.(csv|tsv|txt|xml)', re.IGNORECASE)
_OTHER_TABLE = re.compile(r'.*\.(jsonl?|xlsx?|ods|parquet|mat)', re.IGNORECASE)
_FIRST_ROOTS = ('Market-1501', 'MSMT17', 'VeRi-776')


def recognise(request: Request) -> Reading:
    """The rows of all splits that the arguments select."""
    layout = request.layout
    name = layout if isinstance(layout, str) and not re.search(r'[{*]', layout) else None
    if name is not None and (name not in KNOWN or request.ann_file or not request.of_identities):
        choices = f' {suggest(name, KNOWN)}' * (request.of_identities and not request.ann_file)
        raise ConfigError(
            f"layout cannot be {name!r} here. It takes a pattern such as '{{split}}/"
            f"{{{request.label}}}/*', or for identities in a folder, a published set.{choices}"
        )
    if '{split}' in request.ann_file and not is_file(request.ann_file):
        return read_family(family_of(request.ann_file), request)
    if request.ann_file:
        return read_list(request.ann_file, request)
    require_folder(request.folder)
    if layout and not name:
        return read_by_patterns(Tree(request.folder), request)
    root, beside = _published_root(request.folder, name) if request.of_identities else ('', [])
    tree = Tree(root or request.folder)
    base, unread = _base(tree, request, name)
    if request.of_identities and (known := known_at(tree, base, name)):
        reading = read_known(known, tree, base, request)
    elif name:
        expected = some_of((KNOWN[name].lists or KNOWN[name].folders).values())
        raise DataError(f'{request.folder} is not laid out as {name} is, with {expected}.')
    else:
        reading = _Weighing(tree, base, request).choose()
    if unread := [*beside, *unread] if not reading.is_listed else []:
        reading.warnings.append(f'Reading {reading.folder}, and not {some_of(unread)} beside it.')
    return reading


def _published_root(folder: str, wanted: str | None) -> tuple[str, list[str]]:
    """A published set's own folder among others, which may be too large to list."""
    for _ in range(4):
        names = list_folder(folder)[0]
        for sets in [[wanted]] if wanted else [_FIRST_ROOTS, KNOWN]:
            roots = [KNOWN[own].root.partition('/')[0] for own in sets]
            found = [name for name in names if any(re.match(root, name) for root in roots)]
            if len(found) == 1 and (wanted or not any(map(splits_mentioned, names))):
                return paths.join(folder, found[0]), [n for n in names if n != found[0]]
        if len(names) != 1:
            break
        folder = paths.join(folder, names[0])
    return '', []


def _is_dataset(tree: Tree, folder: str, request: Request, wanted: str | None) -> bool:
    """Whether it is a published set, or has splits with labels in them."""
    if not tree.children(folder):
        return False
    if request.of_identities and known_at(tree, folder, wanted):
        return True
    own = [f'{folder}{name}/' for name in splits_at(tree, folder).values()]
    return (
        not wanted
        and len(own) > 1
        and any(tree.subfolders(split) or MARKET_NAME.match(tree.images(split)[0]) for split in own)
    )


def _base(tree: Tree, request: Request, wanted: str | None) -> tuple[str, list[str]]:
    """The folder that holds the data, and the folders of images beside it."""
    base = ''
    while not (_is_dataset(tree, base, request, wanted) or (splits_at(tree, base) and not wanted)):
        inside = [f'{base}{name}/' for name in tree.subfolders(base)]
        if len(inside) == 1 and tree.count(inside[0]) > len(tree.images(base)):
            base = inside[0]
            continue
        found: list[str] = []
        for folder in tree.walk(base):
            if not (found and folder.startswith(found[-1])) and _is_dataset(
                tree, folder, request, wanted
            ):
                found.append(folder)
        if wanted:
            found = [folder for folder in found if is_root_of(wanted, tree.whole(folder))] or found
        if len(found) > 1:
            raise _several_sets(tree, found, request)
        if not found:
            break
        return found[0], [tree.whole(other) for other in inside if not found[0].startswith(other)]
    return base, []


def _several_sets(tree: Tree, found: list[str], request: Request) -> Ambiguous:
    names = [request.of_identities and known_at(tree, folder) for folder in found[:6]]
    if all(names) and len(set(names)) == len(names):
        choices = [(tree.whole(own), {'layout': name}) for own, name in zip(found, names)]
    else:
        choices = [('that folder alone', {'data_root': tree.whole(own)}) for own in found[:6]]
    if not any(names):
        label = f'{{{request.label}}}'
        above = found[0][:-1].rpartition('/')
        choices += [
            ('all of them together', {'layout': f'**/{{split}}/{label}/**'}),
            (
                f'one {request.label} in each',
                {'layout': f'{above[0]}{above[1]}{label}/{{split}}/**'},
            ),
        ]
    return Ambiguous.between(tree.root, choices)


class _Weighing:
    """Weighs the folders against the lists that lie beside them."""

    def __init__(self, tree: Tree, base: str, request: Request) -> None:
        self.tree, self.base, self.request = tree, base, request
        self.failures: list[tuple[bool, Exception]] = []
        self.other_tables: list[str] = []

    def choose(self) -> Reading:
        lists = list(self._read_lists()) if self.request.with_label else []
        try:
            if self.request.columns:
                raise ConfigError(
                    f'columns needs a list, but {self.tree.root} has none. Set ann_file.'
                )
            reading = read_folders(self.tree, self.base, self.request)
            if 'train' in reading.problems and lists:
                raise reading.problems['train']
        except (NoLabels, Ambiguous, ConfigError) as error:
            if not lists:
                raise self.failures[0][1] if self.failures else error from None
            reading = self._only(lists)
        else:
            reading = self._between(reading, lists)
        for names_split, failure in self.failures:
            if names_split and not _is_divided(reading):
                own = as_arguments(reading.arguments)
                raise DataError(f'{failure} To read the folder without that list, set {own}.')
            reading.warnings.append(f'A list is not used, since it cannot be read. {failure}')
        if self.other_tables and not reading.is_listed:
            reading.warnings.append(
                f'{self.tree.root}: {some_of(self.other_tables)} is not read. If it holds labels '
                'or splits, save them as CSV with a column of image paths, and set ann_file.'
            )
        return reading

    def _levels(self) -> list[str]:
        """The root, the base, and the folders between them."""
        return ['', *itertools.accumulate(f'{name}/' for name in self.base.split('/')[:-1])]

    def _lists_at(self, level: str) -> list[str]:
        """The files in it and in its children that may be lists. A level's own count only there."""
        tree, found, with_images = self.tree, [], set(self.tree.subfolders(level))
        of_labels = with_images if len(with_images) > _MOST_FOLDERS_SEARCHED else ()
        children = [f'{name}/' for name in tree.children(level) if name not in of_labels]
        for inner in ['', *(name for name in children if not self.base.startswith(level + name))]:
            names = tree.others(level + inner)
            if len(names) > _MOST_LISTS_IN_A_FOLDER:  # one for each image, as captions are
                names = [
                    name
                    for name in names
                    if name.lower().endswith(('.csv', '.tsv')) or splits_mentioned(name)
                ]
            names = names[:_MOST_LISTS_IN_A_FOLDER]
            found += [inner + name for name in names if _LIST.fullmatch(name)]
            self.other_tables += [level + inner + n for n in names if _OTHER_TABLE.fullmatch(n)]
        return found

    def _read_lists(self) -> Iterator[Reading]:
        for level in self._levels():
            folder, lists = self.tree.whole(level), self._lists_at(level)
            request = dataclasses.replace(self.request, folder=folder)
            files = ListedFiles(folder, functools.partial(self.tree.images_below, level, level))
            families = {form: own for form, own in families_among(lists).items() if len(own) > 1}
            in_families = {path for own in families.values() for path in own.values()}
            for name in [*families, *(path for path in lists if path not in in_families)]:
                if reading := self._try(name, families.get(name), request, files):
                    reading.arguments = {'ann_file': name}
                    if folder != self.request.folder:
                        reading.arguments = {'data_root': folder, **reading.arguments}
                    yield reading

    def _try(
        self, name: str, family: dict[str, str] | None, request: Request, files: ListedFiles
    ) -> Reading | None:
        try:
            if family:
                members = {split: paths.join(request.folder, own) for split, own in family.items()}
                return read_family(members, request, files)
            reading = read_list(path := paths.join(request.folder, name), request, files)
            if (split := declared_split(path)) and split != 'train':
                reading.rows.columns.setdefault(
                    'split', Coded.filled(split, len(reading.rows.paths))
                )
            return reading
        except NotAList:
            if family or splits_mentioned(name) or re.search('(?i)split|partition', name):
                self.other_tables.append(next(iter(family.values())) if family else name)
        except NotOnDisk as error:
            if 5 * error.count >= self.tree.count(''):  # not a table of classes, with an icon each
                self.failures.append((False, error))
        except (DataError, ConfigError) as error:
            names_split = bool(family or splits_mentioned(name.rpartition('/')[2]))
            if names_split or name.lower().endswith(('.csv', '.tsv')):
                self.failures.append((names_split, error))
        return None

    def _only(self, lists: list[Reading]) -> Reading:
        """A list that gives the split comes before those that do not."""
        best = [own for own in lists if _is_divided(own) and _has_train(own)] or lists
        if len(best) > 1:
            raise self._ambiguous(best)
        if others := [reading.arguments['ann_file'] for reading in lists if reading is not best[0]]:
            best[0].notes.append(f'{some_of(others)} not used')
        return best[0]

    def _ambiguous(self, readings: list[Reading]) -> Ambiguous:
        return Ambiguous.between(
            self.request.folder,
            [
                (
                    f'{own.how}: {len(own.rows.paths):,} images, '
                    f'{len(own.rows.labels.compact().texts):,} labels',
                    own.arguments,
                )
                for own in readings[:8]
            ],
        )

    def _between(self, folders: Reading, lists: list[Reading]) -> Reading:
        if not _is_divided(folders) and any(
            _is_divided(own) or 'box' in own.rows.columns for own in lists
        ):
            return self._only(
                [own for own in lists if _is_divided(own) or 'box' in own.rows.columns]
            )
        row_of = {path: row for row, path in enumerate(folders.rows.paths)} if lists else {}
        for listed in lists:
            above = paths.join(folders.folder, '').removeprefix(paths.join(listed.folder, ''))
            rows = np.array(
                [
                    row_of.get(path.removeprefix('./').removeprefix(above), -1)
                    for path in listed.rows.paths
                ]
            )
            known = rows >= 0
            ours, theirs = folders.rows.identities[rows[known]], listed.rows.identities[known]
            if len(set(ours.tolist())) < 2 <= len(set(listed.rows.identities.tolist())):
                if not _is_divided(folders):  # such as images/ and masks/
                    return self._only(lists)
                differs = 'other images'
            elif not determines(ours, theirs):
                raise self._ambiguous([folders, listed])
            elif not determines(theirs, ours):
                if not self.request.of_identities:
                    raise self._ambiguous([folders, listed])
                differs = 'coarser labels'
            else:
                differs = _difference(folders, listed, rows)
            name, arguments = listed.arguments['ann_file'], as_arguments(listed.arguments)
            if differs:
                folders.warnings.append(
                    f'{listed.folder}: {name} has {differs}, but the folders are read. '
                    f'Set {arguments} to use it, or {as_arguments(folders.arguments)} to end '
                    'this warning.'
                )
            else:
                folders.notes.append(f'{name} agrees with the folders')
        return folders


def _is_divided(reading: Reading) -> bool:
    split = reading.rows.columns.get('split')
    return bool(({*split.compact().texts} if split else set()) - {'train'} or reading.problems)


def _has_train(reading: Reading) -> bool:
    return 'train' in {*reading.rows.columns['split'].compact().texts, *reading.problems}


def _difference(folders: Reading, listed: Reading, rows: np.ndarray) -> str:
    if 'box' in listed.rows.columns:
        return 'boxes'
    if (rows < 0).any():
        return 'other images'
    if (
        _is_divided(listed)
        and folders.rows.columns['split'][rows].tolist() != listed.rows.columns['split'].tolist()
    ):
        return 'another split'
    if (
        (listed.rows.cameras >= 0).any()
        and (folders.rows.cameras < 0).all()
        and not _is_divided(listed)
    ):
        return 'cameras'
    return '' if len(set(rows.tolist())) == len(folders.rows.paths) else 'only some of the images'
