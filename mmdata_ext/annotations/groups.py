"""The argument ``group_by``: columns, or patterns of the paths or of the songs' names."""

from __future__ import annotations

import functools

import numpy as np

from ..core.columns import Categorical
from ..core.table import Table
from ..errors import ConfigError, DataError, suggest
from .labels import free_name, heading_key
from .patterns import Pattern


def groups_of(table: Table, group_by: tuple[str, ...], where: str) -> Categorical:
    """Each row's group. ``where`` names the data in errors."""
    parts = [_group_column(table, name, where) for name in group_by]
    if len(parts) == 1:
        return parts[0]
    return Categorical.of(map('/'.join, zip(*(part.tolist() for part in parts))))


def _group_column(table: Table, name: str, where: str) -> Categorical:
    if '{' in name:
        of_songs = 'song' in table.names
        find = functools.partial(_group_in_name, Pattern(name), '.' * of_songs, where)
        return table.stored('song' if of_songs else 'path').compact().renamed(find)
    known = [own for own in table.names if isinstance(table.stored(own), Categorical)]
    known = [own for own in known if own not in ('path', 'label', 'split')]
    keys = heading_key(name), heading_key(free_name(name))
    found = sorted((own for own in known if heading_key(own) in keys), key=name.__ne__)
    if not found:
        raise ConfigError(
            f'{where} has no column "{name}" for group_by. '
            f'{suggest(name, known) if known else "It has no other columns."} '
            "For a part of the paths, give a pattern, as in group_by='{patient}_*'."
        )
    column = table.stored(found[0]).renamed(lambda text: ' '.join(text.split()))
    if (empty := np.flatnonzero(column.is_in(''))).size:
        raise DataError(
            f'{where}: {len(empty):,} row(s) have no {name}, such as '
            f'"{table[int(empty[0])]["path"]}". group_by needs one in each row.'
        )
    return column


def _group_in_name(pattern: Pattern, ending: str, where: str, name: str) -> str:
    """``ending`` stands in for a suffix, so that a song's name keeps what follows its last dot."""
    if not (found := pattern.search(name + ending)) or not found[1]:
        raise DataError(f'{where}: group_by={pattern.text!r} finds no group in "{name}".')
    return '/'.join(found[1].values())
