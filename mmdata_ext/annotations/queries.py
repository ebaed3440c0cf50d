"""The rows of one split of identities, and which of them are queries and which the gallery."""

from __future__ import annotations

import numpy as np

from ..core.table import Table
from .labels import number_names
from .splitter import rows_of, splits_in

IMAGES_PER_QUERY = 5

Masks = tuple[np.ndarray, np.ndarray]
"""Which of all the rows are queries, and which are gallery."""


def identity_rows(
    table: Table, split: str, is_listed: bool, where: str
) -> tuple[Table, list[str] | None]:
    """The rows of a split, queries first, with ``gt_label``, ``is_query`` and ``is_gallery``.

    Also returns the name of each ``gt_label``, unless the identities are numbers.
    """
    is_query, is_gallery = _queries_and_gallery(table, split, is_listed, where)
    rows = np.concatenate([np.flatnonzero(is_query), np.flatnonzero(is_gallery & ~is_query)])
    # Names are numbered among the splits that the data itself puts these rows in.
    labels, given = table.stored('label'), table.stored('given_split').codes
    codes = np.unique(labels.codes[np.isin(given, np.unique(given[rows]))])
    numbers = np.zeros(len(labels.texts), np.int64)
    numbers[codes], names = number_names([labels.texts[code] for code in codes.tolist()])
    if split in ('query', 'gallery'):
        rows = np.flatnonzero(is_query if split == 'query' else is_gallery)
        is_query = np.full(len(table), split == 'query')
        is_gallery = ~is_query
    columns = dict(gt_label=numbers[labels.codes], is_query=is_query, is_gallery=is_gallery)
    return table.with_columns(**columns).take(rows), names


def counts_anew(table: Table) -> bool:
    """Whether the data's own train and evaluation rows each number their identities from 0."""
    labels, trains = table.stored('label'), table.stored('given_split').is_in('train')
    sides = (set(labels[rows].compact().texts) for rows in (~trains, trains))
    return all(own and own == set(map(str, range(len(own)))) for own in sides)


def _queries_and_gallery(table: Table, split: str, is_listed: bool, where: str) -> Masks:
    """Training rows are both."""
    sides = table.stored('split')
    present = splits_in(sides)
    if split in ('train', 'val'):
        rows = rows_of(table, split, where)
        return (rows, rows) if split == 'train' else _within(table, rows, is_listed)
    pool = rows_of(table, 'test', where)
    if len(present) == 1 and is_listed and 'is_query' not in table.names:  # one list, one split
        if present | {split} == {'query', 'gallery'}:
            pool = rows_of(table, split, where)
        return pool, pool
    if 'query' in present:
        is_query = sides.is_in('query')
        if others := [name for name in ('gallery', 'test', 'val') if name in present]:
            return is_query, sides.is_in(others[0])
        is_known = _are_trained_on(table, is_query).any()
        return is_query, rows_of(table, 'train' if is_known else 'gallery', where)
    if {'test', 'gallery'} <= present:
        return sides.is_in('test'), sides.is_in('gallery')
    return _within(table, pool, is_listed and split == 'test')


def _are_trained_on(table: Table, rows: np.ndarray) -> np.ndarray:
    """For each identity in ``rows``, in the order of their codes."""
    identities = table.stored('label').codes
    return np.isin(np.unique(identities[rows]), identities[table.stored('split').is_in('train')])


def _within(table: Table, pool: np.ndarray, each_against_all: bool) -> Masks:
    """Take queries and a gallery from one split."""
    if 'is_query' in table.names and (is_query := table.column('is_query') & pool).any():
        return is_query, table.column('is_gallery') & pool
    identities = table.stored('label').codes[pool]
    is_alone = np.unique(identities, return_counts=True)[1] == 1
    if (is_alone & _are_trained_on(table, pool)).mean() > 0.5:
        return pool, table.stored('split').is_in('train')
    is_query = np.zeros(len(pool), bool)
    if 'group' in table.names:
        is_query[pool] = _every_fifth(identities, table.stored('group').codes[pool])
    elif each_against_all or 'encounter' in table.names:
        return pool, pool
    if not is_query.any():
        is_query[pool] = _every_fifth(identities, np.flatnonzero(pool))
    return is_query, pool & ~is_query


def _every_fifth(identities: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Mark every fifth image or group of an identity, unless it is the only one."""
    pairs, pair_of = np.unique(identities * (units.max() + 1) + units, return_inverse=True)
    _, first, owner, counts = np.unique(
        pairs // (units.max() + 1), return_index=True, return_inverse=True, return_counts=True
    )
    place = np.arange(len(pairs)) - first[owner]
    return ((place % IMAGES_PER_QUERY == 0) & (counts[owner] > 1))[pair_of]
