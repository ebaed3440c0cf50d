"""Decide which column of a list holds what, from its headings and its values."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..annotations.labels import CAMERA_NAME, heading_key
from ..annotations.readers.list_files import EXPECTED, TextTable, unquoted
from ..annotations.readers.list_values import FALSE, TRUE, read_flags
from ..annotations.readers.lists import places_of
from ..annotations.request import Request
from ..annotations.split_names import split_named
from ..codecs.images import is_image_name
from ..core.columns import Categorical
from ..errors import DataError, some_of
from ..storage.paths import is_url
from . import headings
from .list_boxes import BOX_LIKE, find_boxes
from .list_syntax import Exists
from .split_words import splits_mentioned

# The ranks of a label's column. 0 and 1 are the sure headings, and "id" or "name" is vague.
_VAGUE, _THING_ID, _VAGUE_ALL_DIFFERENT, _ANY, _ALL_DIFFERENT = range(2, 7)
_CAMERA_LIKE = re.compile(rf'-?\d+|{CAMERA_NAME.pattern}', re.IGNORECASE)


class TooManyFields(DataError):
    """A list with no header has more columns than their places explain."""


class ColumnUses:
    """Finds ``columns`` for a part. ``doubts`` are the choices that the user should confirm."""

    def __init__(self, table: TextTable, request: Request, exists: Exists) -> None:
        self.table, self.request = table, request
        unsaid = {'label' * request.of_identities, 'box' * ('corners' in request.columns)}
        self.columns: dict[str, Any] = {u: n for u, n in table.uses.items() if u not in unsaid}
        self.columns |= request.columns
        self.keys = list(map(heading_key, table.headings))
        self.doubts: list[str] = []
        taken = {at for own in places_of(table, self.columns).values() for at in own}
        self.free = [at for at in range(len(self.keys)) if at not in taken]
        if self.columns.get('path') is None:
            self._take('path', self._find_path(exists))
        self.path_at = table.position(self.columns['path'])
        self.empty = [at for at in self.free if table.column(at).texts == ['']]
        if not self.columns.keys() & {'box', 'corners'}:
            if boxes := find_boxes(table, self.free):
                self._take(boxes[0], *boxes[1])
            elif like := [table.headings[at] for at in self._headed(BOX_LIKE)]:
                self.doubts.append(
                    f'{some_of(like)} may describe boxes, but whole images are read. Name the '
                    'left, top, width and height with columns=dict(box=[...]), or set box=None.'
                )
        self.free = [at for at in self.free if at not in self.empty]
        self._find_flags()
        self._find_splits()
        cameras = self._headed(headings.CAMERA)
        if request.of_identities and cameras and 'camera' not in self.columns:
            self._take('camera', self._only('camera', cameras))
        encounters = self._headed(headings.ENCOUNTER)
        if request.of_identities and encounters and 'encounter' not in self.columns:
            self._take('encounter', self._only('encounter', encounters))
        if not request.with_label:
            self.columns.pop('label', None)
        elif 'label' not in self.columns:
            find = self._find_label_by_heading if any(self.keys) else self._find_label_by_position
            find()

    def _name(self, at: int) -> str | int:
        heading = self.table.headings[at]
        return heading if heading and self.table.headings.index(heading) == at else at

    def _take(self, use: str, *places: int) -> None:
        names = list(map(self._name, places))
        self.columns[use] = names if len(names) > 1 else names[0]
        self.free = [at for at in self.free if at not in places]

    def _headed(self, form: re.Pattern) -> list[int]:
        return [at for at in self.free if form.fullmatch(self.keys[at])]

    def _which(self, use: str, places: Sequence[int]) -> DataError:
        choices = ' or '.join(f'columns=dict({use}={self._name(at)!r})' for at in places[:8])
        return DataError(
            f'{self.table.path}: cannot tell which column is the {use}. Set {choices}.'
        )

    def _doubt(self, use: str, chosen: int, others: list[int]) -> None:
        if others:
            self.doubts.append(
                f'the {use} is taken from "{self._name(chosen)}", not '
                f'{some_of(map(self._name, others))}. Confirm or change that with '
                f'columns=dict({use}={self._name(chosen)!r}).'
            )

    def _only(self, use: str, places: list[int]) -> int:
        """One of columns that all say the same, by preference the one in words."""
        first, *others = columns = list(map(self.table.column, places))
        numbered = {tuple(column.texts) for column in columns if column.texts[0].isdigit()}
        agree = all(len(o.texts) < len(o) and (o.codes == first.codes).all() for o in others)
        if len(numbered) > 1 or not agree:
            raise self._which(use, places)
        return min(places, key=lambda at: self.table.column(at).texts[0].isdigit())

    def _find_path(self, exists: Exists) -> int:
        heads = {at: unquoted(self.table.texts[at][:50]) for at in self.free}

        def mostly(test: Callable[[str], bool], places: list[int]) -> list[int]:
            return [
                at for at in places if 2 * sum(map(test, heads[at][:10])) >= len(heads[at][:10])
            ]

        def merit(at: int) -> tuple[int, int]:
            key = self.keys[at]
            rank = 3 - (key == 'name') if headings.PATH.fullmatch(key) else 0
            return rank or bool(headings.PATH_ID.fullmatch(key)), len(set(heads[at]))

        images = mostly(is_image_name, self.free)
        if len(images) == 1 and not is_url(heads[images[0]][0]):
            return images[0]
        places = mostly(exists, images) or mostly(exists, self.free[:100]) or images
        places = places or [at for at in self.free if any(map(is_image_name, heads[at]))]
        places = places or [at for at in self.free[:100] if any(map(exists, heads[at]))]
        if not places:
            raise self.table.error(f'no column holds image paths. {EXPECTED}')
        best = max(map(merit, places))
        if len(places := [at for at in places if merit(at) == best]) > 1 and (
            images or any(self.keys)
        ):
            raise self._which('path', places)
        return places[0]

    def _is_flag(self, at: int) -> bool:
        return all(TRUE.fullmatch(t) or FALSE.fullmatch(t) for t in self.table.column(at).texts)

    def _find_flags(self) -> None:
        for use, form in headings.FLAGS.items():
            is_said = 'split' in self.columns and use not in ('is_query', 'is_gallery')
            at = next(filter(self._is_flag, self._headed(form)), None)
            if at is None or is_said or use in self.columns:
                continue
            if self.keys[at] == 'isvalid' and read_flags(self.table, at).mean() > 0.5:
                self.doubts.append('most rows have is_valid set, so it is not taken for a split.')
            else:
                self._take(use, at)

    def _find_splits(self) -> None:
        named = {
            at: splits
            for at in self.free
            if all(headings.label_rank(self.keys[at], own) is None for own in (True, False))
            and (splits := _as_splits(self.table.column(at)))
        }
        for at, splits in list(named.items()):
            has_other = len(named) > 1 or 'split' in self.columns
            if has_other and set(splits.texts) <= {'query', 'gallery', ''}:
                self._take('role', at)
                del named[at]
        if 'split' in self.columns:
            return
        if named:
            chosen = min(named, key=lambda at: self.keys[at] != 'split')
            others = [at for at in named if at != chosen]
            others = [at for at in others if named[at].tolist() != named[chosen].tolist()]
            if others and self.keys[chosen] != 'split':
                raise self._which('split', list(named))
            self._take('split', chosen)
            self._doubt('split', chosen, others)
        elif not self.columns.keys() & headings.FLAGS.keys() and self._headed(headings.SPLIT):
            self._take('split', self._headed(headings.SPLIT)[0])

    def _repeats(self, at: int) -> bool:
        return len(self.table.column(at).texts) < len(self.table.lines) or len(self.table.lines) < 3

    def _counts_rows(self, at: int) -> bool:
        texts, count = self.table.column(at).texts, len(self.table.lines)
        starts_so = at < self.path_at and len(texts) == count >= 3 and texts[0] in ('0', '1')
        return starts_so and texts == [str(n + int(texts[0])) for n in range(count)]

    def _rank(self, at: int) -> int | None:
        """How surely a column is the label, from 0 on. None if it is something else."""
        key, of_identities = self.keys[at], self.request.of_identities
        rank = headings.label_rank(key, of_identities)
        if rank is not None and (rank < _VAGUE or self._repeats(at)):
            return rank
        other_things = headings.NOT_AN_IDENTITY if of_identities else headings.NOT_A_CLASS
        is_other = other_things.fullmatch(key) or headings.NOT_A_LABEL.fullmatch(key)
        if rank is None and (is_other or is_image_name(self.table.column(at).texts[0])):
            return None
        is_id = of_identities and headings.is_id(self.table.headings[at])
        if self._repeats(at):
            return _THING_ID if is_id else _ANY
        if not of_identities:
            return _ALL_DIFFERENT if len(self.free) == 1 and len(self.table.lines) < 8 else None
        if self._counts_rows(at):  # but a list of queries may have each identity once
            return None
        return _VAGUE_ALL_DIFFERENT if rank else _ANY if is_id else _ALL_DIFFERENT

    def _find_label_by_heading(self) -> None:
        use, column = self.request.label, self.table.column
        ranks = {at: rank for at in self.free + self.empty if (rank := self._rank(at)) is not None}
        # An empty column with a sure heading stays, so that no other quietly takes its place.
        ranks = {at: rank for at, rank in ranks.items() if at in self.free or rank < _ANY}
        if self.table.uses:  # most of its columns are the format's own, and say something else
            ranks = self._among_objects(ranks)
        if not ranks:
            return
        best = min(ranks.values())
        places = [at for at, rank in ranks.items() if rank == best]
        flags = list(filter(self._is_flag, self.free))
        if use == 'label' and best >= _ANY and len(flags) > 1 and set(places) <= set(flags):
            self._take('label', *flags)
            return
        self._take('label', chosen := self._only(use, places))
        limit = _ALL_DIFFERENT if best == _ANY else _THING_ID if best < _VAGUE else _ANY
        others = [at for at, rank in ranks.items() if at != chosen and rank <= limit]
        if self._repeats(chosen):
            others = [at for at in others if not column(chosen).determines(column(at))]
        self._doubt(use, chosen, others)

    def _among_objects(self, ranks: dict[int, int]) -> dict[int, int]:
        """A sure heading, or else the track, unless one of its attributes names individuals."""
        named = [
            self.table.headings.index(n) for n in self.table.tracks if n in self.table.headings
        ]
        likely = {at: rank for at, rank in ranks.items() if rank < _ANY}
        if not (named and self.request.of_identities) or min(ranks.values(), default=_ANY) < _VAGUE:
            return likely
        return dict.fromkeys((at for at in named if at in likely or at == named[0]), _VAGUE)

    def _find_label_by_position(self) -> None:
        table, use = self.table, self.request.label
        free = [at for at in self.free if not is_image_name(table.column(at).texts[0])]
        free = [at for at in free if not self._counts_rows(at)]
        if self.path_at and len(free) > 1:
            raise self._which(use, free)
        is_cut = table.is_spaced and any(
            text and not re.search(r'\d', text)
            for at in free[1:]
            for text in table.column(at).texts
        )
        if len(free) > 2 or is_cut:
            label = min(free, key=lambda at: not re.search(r'[^\d.-]', table.column(at).texts[0]))
            rest = [at for at in free if at != label]
            forms = [f', {form}={rest}' for form in ('corners', 'box') if len(rest) == 4]
            choices = ' or '.join(f'columns=dict({use}={label}{form})' for form in (*forms, ''))
            raise TooManyFields(
                f'{table.path}, line {table.lines[0]}: '
                f'too many fields. {EXPECTED} Quote a name that holds a space or a separator, or '
                f'count the columns from 0, as in {choices}.'
            )
        if free:
            self._take('label', 1 if not self.path_at and 1 in self.empty else free.pop(0))
        if free and use == 'identity' and 'camera' not in self.columns:
            self._take('camera', free[0])
            if not all(map(_CAMERA_LIKE.fullmatch, texts := table.column(free[0]).texts)):
                self.doubts.append(
                    f'{some_of(texts, 3)} are taken for cameras. Confirm that with '
                    f'columns=dict(camera={free[0]}), or set columns=dict(camera=None).'
                )


def split_meanings(texts: Sequence[str]) -> dict[str, Any]:
    """The split that each text stands for, or ``''``. ``PublicTest`` does only for want of test."""
    plain = {text: split_named(text) for text in texts}
    lacking = [[split] for split in ('val', 'test') if split not in plain.values()]
    near = {text: own[0] for text in texts if (own := splits_mentioned(text)) in lacking}
    return {text: plain[text] or near.get(text, '') for text in texts}


def _as_splits(column: Categorical) -> Categorical | None:
    """The column by standard names, if most of what it holds says train, test or the like."""
    if len(column.texts) > 20 or not any(map(split_named, column.texts)):
        return None
    meanings = split_meanings(column.texts)
    splits, kinds = column.renamed(meanings.__getitem__), sum(map(bool, meanings.values()))
    is_most = 2 * (~splits.is_in('')).sum() > (~column.is_in('')).sum()
    return splits if is_most and 2 * kinds >= len({*column.texts} - {''}) else None
