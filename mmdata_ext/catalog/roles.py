"""Decide which column of a list holds what, from its headings and its values."""

from __future__ import annotations

import re

import numpy as np

from ..annotations.split_names import split_named
from ..codecs.images import is_image_name
from ..errors import ConfigError, DataError
from . import headings
from .boxes import find_box_columns, looks_like_box
from .cells import EXPECTED, Cells
from .labels import CAMERA_NAME, whole_number
from .rows import Coded, Request, determines, some_of

_TRUE = re.compile(r'1(\.0)?|true|t|yes|y|x|wahr|vrai|verdadero|vero', re.IGNORECASE)
_FALSE = re.compile(r'|0(\.0)?|false|f|no|n|nan|none|falsch|faux|falso', re.IGNORECASE)

# The ranks of a label's column. 0 and 1 are the sure headings, and "id" or "name" is vague.
_VAGUE, _THING_ID, _VAGUE_ALL_DIFFERENT, _ANY, _ALL_DIFFERENT, _LAST_RESORT = range(2, 8)


def truth_of(column: Coded) -> np.ndarray:
    return column.mapped(lambda text: bool(_TRUE.fullmatch(text)))


def _is_flag(column: Coded) -> bool:
    return all(_TRUE.fullmatch(text) or _FALSE.fullmatch(text) for text in column.texts)


def _names_splits(column: Coded) -> bool:
    """Whether most of the filled cells say train, test or the like."""
    if len(column.texts) > 20:
        return False
    named = column.mapped(lambda text: bool(split_named(text)))
    kinds = sum(bool(split_named(text)) for text in column.texts)
    return named.sum() * 2 > (~column.is_in('')).sum() and kinds * 2 >= len({*column.texts} - {''})


class Roles:
    """``at`` has each role's column, ``flags`` the true-or-false ones, and ``kept`` the others."""

    def __init__(self, cells: Cells, request: Request) -> None:
        self.cells, self.request = cells, request
        self.warnings: list[str] = []
        self.kept = [at for at, column in cells.columns.items() if column.texts != ['']]
        self.at: dict[str, int | None] = {}
        self.flags: dict[str, int | None] = {}
        given = dict(request.columns)
        self.box, self.has_corners = find_box_columns(cells, given)
        for role, name in given.items():
            if role not in ('path', 'box', 'corners'):
                at = None if name is None else self._position(name)
                role = 'label' if role == 'identity' else role
                (self.flags if role.startswith('is_') else self.at)[role] = at
        self.label_is_given = self.at.get('label') is not None
        if cells.path_at in (taken := [*self.box, *self.at.values(), *self.flags.values()]):
            raise ConfigError(f'{cells.path}: columns gives the column of paths another role.')
        self.kept = [at for at in self.kept if at not in taken]
        self._find_flags()
        self._find_splits()
        if not request.with_label:
            self.at['label'] = None
        elif cells.headings:
            self._find_by_heading()
        else:
            self._find_by_position()
        unread = [name for name in map(cells.name_of, self.kept) if looks_like_box(name)]
        if unread and not self.box and not {'box', 'corners'} & {*given}:
            self._warn(
                f'{some_of(unread)} may describe boxes, but whole images are read. Name the left, '
                'top, width and height with columns=dict(box=[...]), or set box=None.'
            )

    def _position(self, name: str | int) -> int:
        cells = self.cells
        return headings.position(name, cells.headings, len(cells.columns) + 1, cells.path)

    def _warn(self, message: str) -> None:
        self.warnings.append(f'{self.cells.path}: {message}')

    def _key(self, at: int) -> str:
        return headings.key(self.cells.headings[at]) if self.cells.headings else ''

    def _take(self, role: str, at: int | None) -> None:
        self.at[role] = at
        self.kept = [other for other in self.kept if other != at]

    def _only(self, role: str, places: list[int]) -> int:
        """One of columns that all say the same, by preference the one in words."""
        columns = [self.cells.columns[at] for at in places]
        first = columns[0]
        numbered = {tuple(column.texts) for column in columns if column.texts[0].isdigit()}
        if len(numbered) > 1:  # as the two columns "cat" and "dog" of zeros and ones
            raise self._ambiguous(role, places)
        if len(places) > 1 and not all(
            len(other.texts) == len(first.texts) < len(first) and (other.codes == first.codes).all()
            for other in columns
        ):
            raise self._ambiguous(role, places)
        return min(places, key=lambda at: self.cells.columns[at].texts[0].isdigit())

    def _ambiguous(self, role: str, places: list[int]) -> DataError:
        names = self.cells.headings
        choices = [names[at] if names and names[at] else at for at in places]
        return DataError(f'{self.cells.path}: {headings.which_one(role, choices)}')

    def _find_flags(self) -> None:
        for flag, form in headings.FLAGS.items():
            if flag in self.flags or ('split' in self.at and not flag.startswith('is_')):
                continue
            for at in self.kept:
                column = self.cells.columns[at]
                if not (form.fullmatch(self._key(at)) and _is_flag(column)):
                    continue
                if self._key(at) == 'isvalid' and truth_of(column).mean() > 0.5:
                    self._warn('most rows have is_valid set, so it is not taken for a split.')
                else:
                    self.flags[flag] = at
                    self.kept.remove(at)
                break

    def _find_splits(self) -> None:
        columns = self.cells.columns
        label_forms = (*headings.IDENTITY, *headings.CLASS)
        places = [
            at
            for at in self.kept
            if _names_splits(columns[at])
            and not any(f.fullmatch(self._key(at)) for f in label_forms)
        ]
        for at in places:
            named = set(map(split_named, columns[at].texts))
            if (len(places) > 1 or 'split' in self.at) and named <= {'query', 'gallery', None}:
                self._take('role', at)
        places = [at for at in places if at in self.kept]
        if 'split' in self.at:
            return
        if places:
            plain = [at for at in places if self._key(at) == 'split']
            first = columns[places[0]].renamed(lambda text: split_named(text) or '').tolist()
            if not plain and any(
                columns[at].renamed(lambda text: split_named(text) or '').tolist() != first
                for at in places[1:]
            ):
                raise self._ambiguous('split', places)
            self._take('split', (plain or places)[0])
            if plain and (others := [at for at in places if at in self.kept]):
                self._passed_over('split', others)
        elif not self.flags:
            named_so = (at for at in self.kept if headings.SPLIT.fullmatch(self._key(at)))
            self._take('split', next(named_so, None))

    def _passed_over(self, role: str, others: list[int]) -> None:
        name, chosen = self.cells.name_of, self.at['label' if role == 'identity' else role]
        assert chosen is not None
        self._warn(
            f'the {role} is taken from "{name(chosen)}", not {some_of(map(name, others))}. '
            f'columns=dict({role}={name(others[0])!r}) changes that, and naming "{name(chosen)}" '
            'there ends this warning.'
        )

    def _repeats(self, at: int) -> bool:
        column = self.cells.columns[at]
        return len(column.texts) < len(column) or len(column) < 3

    def _could_be_cameras(self, at: int) -> bool:
        texts = self.cells.columns[at].texts
        return all(whole_number(text) is not None or CAMERA_NAME.fullmatch(text) for text in texts)

    def _rank(self, at: int) -> int | None:
        """How surely a column is the label, from 0 on. None if it is something else."""
        name, column = self._key(at), self.cells.columns[at]
        of_identities = self.request.of_identities
        forms = headings.IDENTITY if of_identities else headings.CLASS
        rank = next((rank for rank, form in enumerate(forms) if form.fullmatch(name)), None)
        if rank is not None and (rank < _VAGUE or self._repeats(at)):
            return rank
        if rank is None and (is_image_name(column.texts[0]) or not headings.may_be_label(name)):
            return None
        other_things = headings.NOT_AN_IDENTITY if of_identities else headings.NOT_A_CLASS
        if rank is None and other_things.fullmatch(name):
            return _LAST_RESORT if len(self.kept) == 1 and of_identities else None
        is_id = of_identities and headings.is_id(self.cells.name_of(at))
        if self._repeats(at):
            return _THING_ID if is_id else _ANY
        if not of_identities:
            return _ALL_DIFFERENT if len(self.kept) == 1 else None
        # A list of queries may have each identity once.
        if at < self.cells.path_at and _counts_rows(column):
            return _LAST_RESORT
        return _VAGUE_ALL_DIFFERENT if rank else _ANY if is_id else _ALL_DIFFERENT

    def _find_by_heading(self) -> None:
        of_identities, role = self.request.of_identities, self.request.label
        cameras = [at for at in self.kept if headings.CAMERA.fullmatch(self._key(at))]
        if of_identities and 'camera' not in self.at and cameras:
            self._take('camera', self._only('camera', cameras))
        if 'label' in self.at:
            return
        ranks = {at: rank for at in self.kept if (rank := self._rank(at)) is not None}
        for at, column in self.cells.columns.items():
            rank = self._rank(at) if column.texts == [''] else None
            if rank is not None and rank < min([_ANY, *ranks.values()]):
                return self._take('label', at)  # no other column may quietly take its place
        if of_identities and self._is_in_plain_order(ranks):
            self._take('label', 1)
            self._take('camera', 2)
            return self._warn(
                f'"{self.cells.name_of(1)}" is taken for the identity and '
                f'"{self.cells.name_of(2)}" for the camera, from their places. Confirm or '
                'change that with columns=dict(identity=..., camera=...).'
            )
        if not ranks:
            return self._take('label', None)
        best = min(ranks.values())
        chosen = self._only(role, [at for at, rank in ranks.items() if rank == best])
        self._take('label', chosen)
        if best == _LAST_RESORT:
            name = self.cells.name_of(chosen)
            self._warn(
                f'"{name}" is taken for the identity, for want of another column. '
                f'columns=dict(identity={name!r}) ends this warning.'
            )
        codes, limit = self.cells.columns[chosen].codes, _THING_ID if best < _VAGUE else _ANY
        doubtful = [
            at
            for at, rank in ranks.items()
            if at != chosen
            and rank <= (_ALL_DIFFERENT if best == _ANY else limit)
            and not (self._repeats(chosen) and determines(codes, self.cells.columns[at].codes))
        ]
        if doubtful:
            self._passed_over(role, doubtful)

    def _is_in_plain_order(self, ranks: dict[int, int]) -> bool:
        """Whether it is path, identity and camera, under headings that are not known."""
        if self.cells.path_at or self.kept != [1, 2] or 'camera' in self.at:
            return False
        is_known = ranks.get(1, _ANY) <= _THING_ID and headings.is_path(self.cells.name_of(0))
        is_free = ranks.get(2) in (_ANY, _ALL_DIFFERENT) or headings.PLACE.fullmatch(self._key(2))
        return bool(1 in ranks and not is_known and is_free and self._could_be_cameras(2))

    def _find_by_position(self) -> None:
        cells = self.cells
        if 'label' in self.at:
            return
        self.kept = [at for at in self.kept if not is_image_name(cells.columns[at].texts[0])]
        if cells.path_at:
            self.kept = [at for at in self.kept if not _counts_rows(cells.columns[at])]
            if len(self.kept) > 1:
                raise self._ambiguous(self.request.label, self.kept)
        spaced = cells.delimiter == ' ' and [
            np.argmax(cells.columns[at].codes == code)
            for at in self.kept[1:]
            for code, text in enumerate(cells.columns[at].texts)
            if text and not re.search(r'\d', text)
        ]
        if len(self.kept) > 2 or spaced:
            row = spaced[0] if spaced else 0
            raise cells.error(
                f'too many fields after "{cells.paths[row]}". {EXPECTED} Quote a name that holds a '
                f'space or a delimiter, or count from 0 in columns=dict({self.request.label}=1).',
                row,
            )
        is_empty = not cells.path_at and self.kept and cells.columns[1].texts == ['']
        self._take('label', 1 if is_empty else next(iter(self.kept), None))
        if self.request.of_identities and self.kept and 'camera' not in self.at:
            self._take('camera', self.kept[0])


def _counts_rows(column: Coded) -> bool:
    if len(column.texts) < max(len(column), 3) or column.texts[0] not in ('0', '1'):
        return False
    return all(text == str(n) for n, text in enumerate(column.texts, int(column.texts[0])))
