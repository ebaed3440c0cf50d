"""The splits of classification data, which all share one list of classes."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from ..detect.split_words import splits_mentioned
from ..errors import ConfigError, DataError
from ..storage import paths
from ..storage.stores import list_folder
from .families import family_of
from .folders import split_folders
from .labels import number_names, tidy
from .lists import read_list
from .recognition import recognise
from .rows import EVALUATION_SPLITS, Annotations, Reading, Request, select, some_of
from .sides import Sides

MOST_NUMBERED_CLASSES = 100_000
"""Larger numbers in a list are taken for names, so that the model has no output for each gap."""


class ClassSplits:
    """The rows of each split.

    Args:
        split: None takes all rows of data that has no splits, or else ``fallback``.
        classes: The names in the order of their labels, if the user gives them.
    """

    def __init__(
        self,
        reading: Reading,
        request: Request,
        split: str | None,
        fallback: str = 'train',
        classes: Sequence[str] | None = None,
    ) -> None:
        self.request, classes = request, classes or reading.classes
        stands_alone = not request.ann_file and 'split' not in reading.rows.columns
        self._folders = self._sibling_folders() if stands_alone else {}
        own = next(iter(splits_mentioned(paths.absolute(request.folder).rpartition('/')[2])), None)
        is_declared = self._folders and (request.has_prefix or split == own != 'train')
        self.sides = sides = Sides(reading, request, own if is_declared else None)
        if split is None and sides.is_undivided and not request.plan.is_asked_for:
            sides.is_whole = True
        sides.divide()
        self.folder, self.split = reading.folder, split or fallback
        self._is_named = split is not None
        self.classes: list[str] = []
        self._labels = sides.rows.identities
        if request.with_label:
            self.classes, self._labels = self._number(classes)

    def _sibling_folders(self) -> dict[str, str]:
        """The other splits, when the dataset is pointed at the folder of one."""
        name = paths.absolute(self.request.folder).rpartition('/')[2]
        if not splits_mentioned(name):
            return {}
        above = paths.parent(self.request.folder)
        found = split_folders(list_folder(above)[0])
        if name not in found.values():
            return {}
        return {split: paths.join(above, other) for split, other in found.items() if other != name}

    def _names_elsewhere(self) -> set[str]:
        """The classes in the folders or lists of the other splits."""
        request, sides = self.request, self.sides
        lists = family_of(request.ann_file) if sides.declared and request.ann_file else {}
        names: set[str] = set()
        for split, path in {**self._folders, **lists}.items():
            if path == request.ann_file:
                continue
            with contextlib.suppress(DataError, ConfigError):  # named when that split is read
                if lists:
                    other = read_list(path, self._request_for(split))
                else:
                    other = recognise(dataclasses.replace(request, folder=path))
                names.update(
                    Sides(other, dataclasses.replace(request, group_by=())).rows.labels.texts
                )
        if names - set(sides.rows.labels.texts):
            sides.notes.append('more classes are taken from the other splits beside it')
        return names

    def _request_for(self, split: str) -> Request:
        """With a ``data_prefix`` of its own, another split's list has its images elsewhere."""
        folder = self.request.folder
        if self.request.has_prefix and splits_mentioned(folder.rstrip('/').rpartition('/')[2]):
            above = paths.parent(folder)
            folder = paths.join(above, split_folders(list_folder(above)[0]).get(split, ''))
        return dataclasses.replace(self.request, folder=folder)

    def _number(self, given: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
        sides, own = self.sides, self.sides.rows.labels
        position = {tidy(str(name)): at for at, name in enumerate(given or ())}
        if given and all(tidy(name) in position for name in own.texts):
            return list(given), own.mapped(lambda name: position[tidy(name)], np.int64)
        elsewhere = self._names_elsewhere()
        names = sorted({*own.texts, *elsewhere})
        numbers, as_names = number_names(names)
        are_numbers = sides.reading.is_listed and not as_names and bool(names)
        if (
            are_numbers
            and numbers.min() >= 0
            and numbers.max() < len(given or range(MOST_NUMBERED_CLASSES))
        ):
            classes = list(given or map(str, range(numbers.max() + 1)))
            return classes, own.mapped(int, np.int64)
        if are_numbers:
            names.sort(key=int)
        if given and (len(given) != len(names) or position.keys() & set(map(tidy, names))):
            unknown = [name for name in names if tidy(name) not in position]
            raise ConfigError(
                f'{sides.where} has {len(names):,} labels, and classes has {len(given):,} names. '
                f'It lacks {some_of(unknown)}. Name every class, or leave the others out with '
                'placeholders=[...].'
            )
        if given:
            sides.notes.append(
                f'classes renames {some_of(names, 3)} to {some_of(map(str, given), 3)}'
            )
        elif self.request.ann_file and sides.is_whole and not elsewhere:
            remarks = sides.notes if self.split == 'train' else sides.warnings
            remarks.append(
                f'{sides.where} is the only list that the classes come from: if another split has '
                'other classes, give each dataset the same classes=[...]'
            )
        position = {name: at for at, name in enumerate(names)}
        return list(given or names), own.mapped(position.__getitem__, np.int64)

    def _chosen(self) -> np.ndarray:
        sides, split = self.sides, self.split
        if sides.is_whole:
            if self._is_named and (sides.declared == 'train') != (split == 'train'):
                raise sides.missing(split)
            return np.ones(len(sides.rows.paths), bool)
        tests = [name for name in EVALUATION_SPLITS if name in sides.present]
        wanted = tests if split == 'test' else [split] * (split in sides.present)
        if not wanted and split != 'train':
            wanted = tests if split == 'val' else ['val'] * ('val' in sides.present)
            if wanted:
                sides.stand_in(split, wanted[0])
        if not wanted:
            raise sides.missing(split)
        if split == 'train' and sides.merges_val and 'val' not in sides.made:
            wanted.append('val')
        return np.any([sides.rows_of(name) for name in wanted], axis=0)

    def _warn_of_odd_labels(self) -> None:
        sides, names = self.sides, set(self.sides.rows.labels.texts)
        if not sides.reading.is_listed:
            return
        parts = {name: re.split(r'\s*[|;,]\s*| ', name) for name in sorted(names)}
        if joined := [name for name, own in parts.items() if len(own) > 1 and names >= {*own}]:
            sides.warnings.append(
                f'{sides.where}: {some_of(joined, 3)} may be several labels, but an image has '
                'one class, so each such text is a class of its own.'
            )
        if fractions := [name for name in parts if re.fullmatch(r'-?\d*\.\d{3,}', name)]:
            sides.warnings.append(
                f'{sides.where}: {some_of(fractions, 3)} look like measurements, but each is taken '
                'for a class. If the labels are in another column, set columns=dict(label=...).'
            )

    def read(self) -> Annotations:
        """The rows of the split, whose ``names`` are the classes."""
        sides, rows, chosen = self.sides, self.sides.rows, self._chosen()
        trained = rows.identities[sides.side.is_in('train')]
        if len(trained) and (untrained := np.setdiff1d(rows.identities, trained)).size:
            names = some_of(rows.labels.texts[code] for code in untrained)
            sides.warnings.append(f'{sides.where}: train has no image of {names}.')
        if (
            self.split != 'train'
            and (absent := np.setdiff1d(trained, rows.identities[chosen])).size
        ):
            sides.notes.append(f'{self.split} lacks {len(absent):,} of the classes')
        self._warn_of_odd_labels()
        sides.report()
        columns = {
            name: own
            for name, own in rows.columns.items()
            if name not in ('is_query', 'is_gallery')
        }
        if sides.groups is not None:
            columns['group'] = sides.groups
        return select(
            Annotations(rows.paths, self._labels, rows.cameras, self.classes, columns), chosen
        )
