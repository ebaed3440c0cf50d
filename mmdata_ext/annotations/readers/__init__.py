"""Read the rows that a spec describes, with one reader for each format.

A reader takes a part, its spec and the index, and gives a table. It neither guesses nor logs. The
columns are categoricals of text, unless this says otherwise:

- ``path``, from the spec's folder;
- ``label`` for images, and ``song`` and ``source`` for audio;
- where the data has them: ``camera``; ``split``, by its standard name; ``is_query`` and
  ``is_gallery``, as booleans; ``box``, as float32 left, top, right and bottom; and for tracks,
  ``frame`` as int64, with what else :mod:`..tracks` names;
- the data's other columns, each under its ``free_name``.
"""

from __future__ import annotations

from collections.abc import Callable

from ...core.columns import Categorical
from ...core.table import Table
from ...errors import DataError, check_choice
from ..index import FileIndex
from ..spec import DatasetSpec, Part
from . import lists, mot, patterns, songs, stored
from .lists import is_placeholder

__all__ = ['READERS', 'is_placeholder', 'read']

READERS: dict[str, Callable[[Part, DatasetSpec, FileIndex], Table]] = {
    **patterns.READERS,
    **lists.READERS,
    **mot.READERS,
    **stored.READERS,
    **songs.READERS,
}


def read(spec: DatasetSpec, index: FileIndex) -> Table:
    """The rows of all splits."""
    tables = []
    for part in spec.parts:
        check_choice("A part's format", part.format, READERS)
        table = READERS[part.format](part, spec, index)
        if 'split' not in table.names:
            table = table.with_columns(split=Categorical.filled(part.split or 'train', len(table)))
        tables.append(table)
    if not sum(map(len, tables)):
        raise DataError(f'{index.whole(spec.folder)} holds none of the files that its spec names.')
    return Table.concatenate(tables)
