"""The splits of re-identification data: who trains, who is a query, and who is in the gallery."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..storage.paths import is_url
from .labels import PLACEHOLDERS, number_names
from .recognition import recognise
from .rows import Annotations, Reading, Request, select
from .sides import Sides

IMAGES_PER_QUERY = 5

Layout = Callable[[str], Annotations]
"""Lists one of train, query and gallery, with paths relative to the layout's folder."""
Masks = tuple[np.ndarray, np.ndarray]
"""Which of all the rows are queries, and which are gallery."""


def find_layout(data_root: str) -> tuple[os.PathLike | str, Layout]:
    """The folder that holds the data, which unzipping may have nested, and its reader."""
    request = Request(os.fspath(data_root), placeholders=PLACEHOLDERS)
    return IdentitySplits(recognise(request), request).with_folder()


class IdentitySplits:
    """A :data:`Layout` that also lists val and test, with ``is_query`` and ``is_gallery``."""

    def __init__(self, reading: Reading, request: Request) -> None:
        self.sides = sides = Sides(reading, request)
        sides.divide()
        self.folder, self.rows = sides.reading.folder, sides.rows
        self._flags = [self.rows.columns.pop(flag, None) for flag in ('is_query', 'is_gallery')]
        if sides.groups is not None:
            self.rows.columns['group'] = sides.groups
        self._has_reported = False

    def with_folder(self) -> tuple[os.PathLike | str, Layout]:
        """As ``find_layout`` gives it. Subclasses of the dataset expect a ``Path``."""
        return self.folder if is_url(self.folder) else Path(self.folder), self

    def __call__(self, split: str) -> Annotations:
        is_query, is_gallery = self.roles(split)
        if not self._has_reported:
            self._has_reported = True
            self.sides.report()
        rows = np.concatenate([np.flatnonzero(is_query), np.flatnonzero(is_gallery & ~is_query)])
        numbered = self._numbered(rows)
        if split in ('query', 'gallery'):
            rows = np.flatnonzero(is_query if split == 'query' else is_gallery)
            is_query = np.full(len(is_query), split == 'query')
            is_gallery = ~is_query
        numbered.columns = {**numbered.columns, 'is_query': is_query, 'is_gallery': is_gallery}
        return (
            numbered if np.array_equal(rows, np.arange(len(is_query))) else select(numbered, rows)
        )

    def _numbered(self, used: np.ndarray) -> Annotations:
        """Names are numbered among the splits that the data itself puts these rows in."""
        given, rows = self.sides.given, self.rows
        codes = np.unique(rows.identities[np.isin(given.codes, np.unique(given.codes[used]))])
        numbers = np.zeros(len(rows.labels.texts), np.int64)
        numbers[codes], names = number_names([rows.labels.texts[code] for code in codes.tolist()])
        return Annotations(rows.paths, numbers[rows.identities], rows.cameras, names, rows.columns)

    def roles(self, split: str) -> Masks:
        """Training rows have both roles."""
        sides, present = self.sides, self.sides.present
        if sides.is_whole:
            return self._whole_list(split)
        if split == 'train':
            rows = sides.rows_of('train')
            if 'train' not in present:
                raise sides.missing('train')
            if sides.merges_val and 'val' not in sides.made:
                rows = rows | sides.rows_of('val')
            return rows, rows
        if split == 'val' and 'val' in present:
            if sides.merges_val and 'val' not in sides.made:
                sides.warnings.append(
                    f"{sides.where}: split='train' holds the val images too, unless it is given "
                    'merge_val=False.'
                )
            return self._within('val', split)
        queries = next((name for name in ('query', 'test') if name in present), None)
        others = [
            name for name in ('gallery', 'test', 'val') if name in present and name != queries
        ]
        if split == 'val' and (queries or others):
            sides.stand_in('val', 'test')
        if queries == 'query' or (queries and 'gallery' in present):
            return self._across(queries, others, split)
        if not (queries or others):
            raise sides.missing('val' if split == 'val' else 'test')
        if not queries and others[0] == 'val':
            sides.stand_in('test', 'val')
        return self._within(queries or others[0], split)

    def _whole_list(self, split: str) -> Masks:
        sides, everything = self.sides, np.ones(len(self.rows.paths), bool)
        divide = 'test_share=0.25 on the dataset of each split divides it'
        if split == 'train' and sides.declared not in (None, 'train'):
            if sides.request.plan.is_asked_for:
                raise sides.missing('train')
            sides.warnings.append(
                f'{sides.where} is named for {sides.declared}, but is trained on.'
            )
        elif split in ('val', 'test') and sides.declared in (None, 'train'):
            if self._flags[0] is None:
                sides.warnings.append(
                    f'{sides.where} has no split, so all of it is used for {split}. If it is the '
                    f'training list too, {divide}.'
                )
        elif split == 'train' and not sides.declared:
            sides.notes.append(f'it has no split, so all of it is used ({divide})')
        if self._flags[0] is None or split == 'train':
            return everything, everything
        return self._flags[0], self._flags[1]

    def _across(self, queries: str, others: Sequence[str], split: str) -> Masks:
        sides = self.sides
        is_query = sides.side.is_in(queries) if split == 'gallery' else sides.rows_of(queries)
        if 'test' in others[1:]:
            sides.warnings.append(
                f'{sides.where} has a query and a gallery, so its test is unused.'
            )
        if others:
            return is_query, sides.side.is_in(others[0]) if split == 'query' else sides.rows_of(
                others[0]
            )
        if 'gallery' in sides.reading.unlabelled or not self._are_trained_on(is_query).any():
            raise sides.missing('gallery')
        sides.notes.append('there is no gallery, so the queries are sought in train')
        return is_query, sides.rows_of('train')

    def _are_trained_on(self, rows: np.ndarray) -> np.ndarray:
        """For each identity in ``rows``, in the order of their codes."""
        trained = self.rows.identities[self.sides.side.is_in('train')]
        return np.isin(np.unique(self.rows.identities[rows]), trained)

    def _within(self, side: str, split: str) -> Masks:
        """Queries and a gallery from one split."""
        sides = self.sides
        pool = sides.rows_of(side)
        if self._flags[0] is not None and self._flags[0][pool].any():
            return self._flags[0] & pool, self._flags[1] & pool
        sizes = np.unique(self.rows.identities[pool], return_counts=True)[1]
        if ((sizes == 1) & self._are_trained_on(pool)).mean() > 0.5:
            sides.notes.append(f'{side} has one image of most identities, so train is its gallery')
            return pool, sides.rows_of('train')
        if sides.reading.is_listed and sides.groups is None and split in ('val', 'test'):
            return pool, pool
        rows, is_query = np.flatnonzero(pool), np.zeros(len(pool), bool)
        if sides.groups is not None:
            is_query[rows] = _draw_queries(self.rows.identities[rows], sides.groups.codes[rows])
        if not is_query.any():
            is_query[rows] = _draw_queries(self.rows.identities[rows], rows)
        return is_query, pool & ~is_query


def _draw_queries(identities: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Every fifth image or group of an identity is a query, unless it is the only one."""
    pairs, pair_of = np.unique(identities * (units.max() + 1) + units, return_inverse=True)
    _, first, owner, counts = np.unique(
        pairs // (units.max() + 1), return_index=True, return_inverse=True, return_counts=True
    )
    place = np.arange(len(pairs)) - first[owner]
    return ((place % IMAGES_PER_QUERY == 0) & (counts[owner] > 1))[pair_of]
