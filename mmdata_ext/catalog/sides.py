"""Put each row of a reading on its side: the one that the data gives it, or a made one."""

from __future__ import annotations

import itertools

import numpy as np

from ..annotations.patterns import Pattern
from ..annotations.split_names import SPLIT_NAMES
from ..errors import ConfigError, DataError, inform, suggest, warn
from .families import declared_split
from .headings import key
from .labels import near_names, number_names, placeholder_test
from .names import fields_in_paths
from .rows import EVALUATION_SPLITS, Coded, Reading, Request, free_name, select, some_of
from .splits import hold_out, linked

HELD_OUT_SHARE = 0.25


class Sides:
    """The rows of all splits, less placeholders.

    Attributes:
        given: Each row's split in the data, or ``'train'``.
        side: The same after any split has been made.
        made: The splits that were made.
        is_whole: One list with no splits, which is all of whichever split is asked for.
    """

    def __init__(self, reading: Reading, request: Request, declared: str | None = None) -> None:
        """``declared`` is the split that the name of the folder or list stands for."""
        self.reading, self.request = reading, request
        self.rows, self.notes = reading.rows, list(reading.notes)
        self.warnings = list(reading.warnings)
        is_one_file = bool(request.ann_file) and '{split}' not in request.ann_file
        in_column = self.rows.columns.get('split')
        if is_one_file and in_column and len(named := in_column.compact().texts) == 1:
            declared = named[0]
            del self.rows.columns['split']
        self._leave_out_placeholders()
        self.groups = self._groups()
        has_splits = 'split' in self.rows.columns
        self.declared = None if has_splits else declared or declared_split(request.ann_file)
        self.given = self.rows.columns.pop('split', Coded.filled('train', len(self.rows.paths)))
        self.side = self.given
        self.made: list[str] = []
        plan, is_one_list = request.plan, is_one_file and not has_splits
        self.is_whole = self.declared not in (None, 'train')
        if self.declared == 'train' or (is_one_list and request.of_identities):
            self.is_whole |= not (plan.is_asked_for or (request.group_by and not self.declared))
        self.merges_val = reading.merges_val if request.merge_val is None else request.merge_val
        self.is_undivided = not has_splits

    def _leave_out_placeholders(self) -> None:
        rows = self.rows
        is_placeholder = rows.labels.mapped(placeholder_test(self.request.placeholders))
        if is_placeholder.any():
            names = rows.labels[is_placeholder].compact().texts
            self.notes.append(
                f'{is_placeholder.sum():,} image(s) of {some_of(names)} left out as placeholders '
                '(placeholders=[] keeps them)'
            )
            self.rows = rows = select(rows, ~is_placeholder)
        labels = rows.labels.compact()
        rows.identities, rows.names = labels.codes, labels.texts
        if alike := near_names(labels):
            self.warnings.append(
                f'{self.where}: {len(alike):,} name(s) come in several spellings, which count as '
                f'different labels: {"; ".join(map(some_of, alike[:5]))}. Spell each one way, '
                'and save a list in one encoding.'
            )

    @property
    def where(self) -> str:
        return self.request.ann_file or self.reading.folder

    @property
    def present(self) -> set[str]:
        return {*self.side.compact().texts, *self.reading.problems}

    def _groups(self) -> Coded | None:
        parts = [self._group_column(name) for name in self.request.group_by]
        if len(parts) > 1:
            return Coded.of(map('/'.join, zip(*(part.tolist() for part in parts))))
        return parts[0].compact() if parts else None

    def _group_column(self, name: str) -> Coded:
        rows = self.rows
        if '{' in name:
            matched, fields = fields_in_paths(rows.paths, [Pattern(name)])
            if not (matched.all() and fields):
                odd = rows.paths[np.argmin(matched)]
                raise DataError(f'{self.where}: group_by={name!r} finds no group in "{odd}".')
            return Coded.of(map('/'.join, zip(*(field.tolist() for field in fields.values()))))
        columns = {name: own for name, own in rows.columns.items() if isinstance(own, Coded)}
        if name == 'camera' and (rows.cameras >= 0).all():
            return Coded.of(map(str, rows.cameras.tolist()))
        alike_names = (own for own in columns if key(own) in (key(name), key(free_name(name))))
        heading = name if name in columns else next(alike_names, None)
        if heading is None:
            known = suggest(name, columns) if columns else 'It has no other columns.'
            raise ConfigError(
                f'{self.where} has no column "{name}" for group_by. {known} For a part of the '
                "paths, give a pattern, as in group_by='{patient}_*'."
            )
        column = columns[heading].renamed(lambda text: ' '.join(text.split()))
        if (empty := np.flatnonzero(column.is_in(''))).size:
            raise DataError(
                f'{self.where}: {len(empty):,} row(s) have no {name}, such as '
                f'"{rows.paths[empty[0]]}". group_by needs one in each row.'
            )
        if alike := near_names(column):
            self.warnings.append(
                f'{self.where}: the groups {some_of(alike[0])} count as different.'
            )
        return column

    def divide(self) -> None:
        """Make the splits that the data lacks."""
        plan, present = self.request.plan, self.present
        has_test = bool(present & {*EVALUATION_SPLITS})
        if self.is_whole or 'train' not in self.side.compact().texts:
            return
        if self.merges_val and 'val' in present and not (has_test or plan.test_share):
            raise ConfigError(
                f'{self.where} has no test split, so merge_val=True would leave nothing to test '
                'on. Set test_share as well.'
            )
        makes_any = plan.val_share or plan.fold or not has_test
        if (plan.fold and has_test) or (self.merges_val and makes_any):
            self.side = self.given = self.side.renamed(lambda s: 'train' if s == 'val' else s)
        elif plan.fold and 'val' in present and not plan.test_share:
            self.side = self.given = self.side.renamed(lambda s: 'test' if s == 'val' else s)
        is_kept_whole = self.declared or (
            self.reading.unlabelled and self.request.of_identities and not self.reading.is_listed
        )
        by_default = present == {'train'} and not is_kept_whole
        if not has_test and (by_default if plan.test_share is None else plan.test_share):
            self.made.append('test')
        val_by_default = by_default and not self.request.of_identities
        lacks_val = 'val' not in self.present
        if plan.fold or (
            lacks_val and (val_by_default if plan.val_share is None else plan.val_share)
        ):
            self.made.insert(0, 'val')
        if self.made:
            pool = np.flatnonzero(self.side.is_in('train', *['val'] * bool(plan.fold)))
            sides = (
                self._divide_identities if self.request.of_identities else self._divide_images
            )(pool)
            order = list(SPLIT_NAMES)
            codes = self.side.mapped(order.index, np.int64)
            codes[pool] = sides.mapped(order.index, np.int64)
            self.side = Coded(codes, order)

    def _divide_images(self, pool: np.ndarray) -> Coded:
        if self.groups is None:
            paths = Coded.of(self.rows.paths[row].rpartition('.')[0] for row in pool.tolist())
        units = paths if self.groups is None else self.groups[pool].compact()
        classes = np.zeros(len(units.texts), np.int64)
        rank = np.argsort(np.argsort(self.rows.labels.texts))
        np.maximum.at(classes, units.codes, rank[self.rows.identities[pool]])
        what = f'{"images" if self.groups is None else "groups"} of {self.where}'
        sides = self.request.plan.sides(units.texts, self.made, classes, what)
        return Coded.of(sides.tolist())[units.codes]

    def _divide_identities(self, pool: np.ndarray) -> Coded:
        labels = self.rows.labels[pool].compact()
        numbers, names = number_names(labels.texts)
        values, owners = np.unique(numbers[labels.codes], return_inverse=True)
        if self.groups is not None:
            leaders, owners = np.unique(
                linked(owners, self.groups.codes[pool]), return_inverse=True
            )
            values = values[leaders]
        units: list = [names[value] for value in values] if names else values.tolist()
        what = 'identities' if self.groups is None else 'sets of identities that share no group'
        sides, make = np.full(len(units), 'train'), self.made
        if 'test' in make and self.request.plan.test_share is None:
            eligible = {units[at]: at for at in np.flatnonzero(np.bincount(owners) > 1)}
            if len(units) < 4 or not eligible:
                raise DataError(
                    f'{self.where} has {len(units)} {what}, {len(eligible)} of them with two '
                    'images or more. Splitting needs at least 4, and one with two images. If '
                    'the identities are elsewhere in the paths, say where with layout=.'
                )
            chosen = hold_out(eligible, max(2, int(len(units) * HELD_OUT_SHARE)))
            sides[[eligible[name] for name in chosen]], make = 'test', make[:-1]
        if make:
            rest = np.flatnonzero(sides == 'train')
            texts = [str(units[at]) for at in rest]
            sides[rest] = self.request.plan.sides(texts, make, what=f'{what} of {self.where}')
        return Coded.of(sides.tolist())[owners]

    def rows_of(self, split: str) -> np.ndarray:
        """A mask. It is an error if that split could not be read."""
        if split in self.reading.problems:
            raise self.reading.problems[split]
        return self.side.is_in(split)

    def missing(self, split: str) -> DataError:
        why = f': {self.reading.unlabelled[split]}' if split in self.reading.unlabelled else ''
        has = some_of(sorted(self.present if not self.is_whole else [self.declared or 'train']))
        fix = f'Add one, or make it from train with {split}_share=0.2 on the dataset of each split.'
        if self.declared not in (None, 'train'):
            fix = 'If it holds all the data, take the split out of its name.'
        elif split not in ('val', 'test') or 'train' not in self.present:
            fix = 'Add one, or choose another split.'
        return DataError(f'{self.where} has no {split} split{why}. It has {has}. {fix}')

    def stand_in(self, split: str, other: str) -> None:
        message = f'{self.where} has no {split} split, so its {other} images are used as {split}.'
        if split == 'val':
            self.warnings.append(
                f'{message} A checkpoint that is chosen on them flatters the test figures. '
                'val_share=0.1, on the datasets of train and val, makes a val split of its own.'
            )
        else:
            self.notes.append(f'there is no {split}, so {other} is used for it')

    def counts(self) -> dict[str, int]:
        found = dict(zip(self.side.texts, np.bincount(self.side.codes).tolist()))
        if self.is_whole:
            return {self.declared or 'all': len(self.rows.paths)}
        return {split: found[split] for split in SPLIT_NAMES if found.get(split)}

    def report(self) -> None:
        """One line that says what was recognised, and a warning for each thing left unread."""
        request, plural = self.request, 'identities' if self.request.of_identities else 'classes'
        counts = ', '.join(f'{split} {count:,}' for split, count in self.counts().items())
        parts = [f'{len(self.rows.labels.texts):,} {plural}'] * request.with_label
        if (cameras := np.unique(self.rows.cameras))[:1].tolist() not in ([], [-1]):
            parts.append(f'{len(cameras):,} cameras')
        parts = [', '.join([f'images: {counts}', *parts])]
        if self.made:
            unit = 'group' if self.groups else request.label if request.of_identities else 'image'
            lack = 'split' if self.given.compact().texts == ['train'] else ' or '.join(self.made)
            parts.append(
                f'fold {request.plan.fold[0]} of 0 to {request.plan.fold[1] - 1} is val, by {unit}'
                if request.plan.fold
                else f'it has no {lack}, so a reproducible one is made by {unit}'
            )
        if self.merges_val and 'val' in self.given.compact().texts:
            parts.append('train includes val (merge_val=False keeps it out)')
        if kept := [name for name, own in self.rows.columns.items() if isinstance(own, Coded)]:
            parts.append(f'also kept: {some_of(kept)}')
        overrule = 'columns=' if self.reading.is_listed else 'layout= or ann_file='
        inform(
            f'{self.reading.folder or "."}: read as {self.reading.how}; '
            f'{"; ".join([*parts, *self.notes])}. To overrule that, set {overrule}.'
        )
        for why in self.reading.unlabelled.values():
            warn(f'{why}, so it is not used.')
        for message in dict.fromkeys(
            [*self.warnings, *self._images_on_both_sides(), *self._groups_on_both_sides()]
        ):
            warn(message)

    def _images_on_both_sides(self) -> list[str]:
        trains, listed = self.side.is_in('train'), self.rows.paths
        if not self.reading.is_listed or 'box' in self.rows.columns or trains.all():
            return []
        held_out = set(itertools.compress(listed, ~trains))
        shared = sorted(held_out.intersection(itertools.compress(listed, trains)))
        return [
            f'{self.where}: {len(shared):,} image(s) are listed for both training and evaluation, '
            f'such as {first}.'
            for first in shared[:1]
        ]

    def _groups_on_both_sides(self) -> list[str]:
        if self.groups is None:
            return []
        trains = self.side.is_in('train')
        shared = np.intersect1d(self.groups.codes[trains], self.groups.codes[~trains])
        names = some_of(self.groups.texts[code] for code in shared)
        return [
            f"{self.where}: the data's own split has {len(shared):,} group(s) in both training and "
            f'evaluation: {names}.'
        ] * bool(len(shared))
