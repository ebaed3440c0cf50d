"""Read a list of images: any file that gives columns of text, of which the part names the uses.

Besides those of its format, a part has the options ``search`` (a path is only the end of its
image's, perhaps with no suffix), ``splits`` (what other texts in the split column stand for, with
``''`` for rows that are left out) and ``verbatim`` (each text is one label, however odd).
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...core.columns import Categorical
from ...core.table import Table
from ...errors import ConfigError, check_choice, some_of
from ...storage import paths
from ..index import FileIndex, as_folder
from ..labels import free_name, plain_spelling
from ..spec import DatasetSpec, Part
from ..split_names import split_named
from .list_files import TextTable
from .list_formats import FORMATS, read_texts
from .list_paths import listed_paths, require_paths, search_paths
from .list_values import (
    error_at,
    read_boxes,
    read_flags,
    read_names,
    read_one_hot,
    refuse_odd_classes,
)
from .patterns import fields_in_paths

_FLAGS = ('is_query', 'is_gallery', 'is_test', 'is_val', 'is_train')
_WIDTHS = {'box': (1, 4), 'corners': (1, 4), 'label': range(1, 2**16)}
_USES = ('path', 'camera', 'encounter', 'split', 'role', *_FLAGS, *_WIDTHS)

Places = dict[str, list[int]]
"""The positions of the columns that each use has."""


def places_of(table: TextTable, columns: Any) -> Places:
    places = {}
    for use, given in columns.items():
        check_choice('A key of columns', use, _USES)
        names = given if isinstance(given, list | tuple) else [given]
        if len(names) not in _WIDTHS.get(use, (1,)):
            raise ConfigError(f'The {use} in columns cannot be {len(names)} columns: {given}.')
        if None not in names:
            places[use] = list(map(table.position, names))
    if sum(own == places.get('path') for own in places.values()) > 1:
        raise ConfigError(f'{table.path}: columns gives the column of paths another use.')
    return places


def read_list(part: Part, spec: DatasetSpec, index: FileIndex) -> Table:
    """The rows of one list. Its patterns take fields from the ends of the paths."""
    start, folder = as_folder(part.folder), as_folder(spec.folder, part.folder)
    table = read_texts(part, index, folder)
    places = places_of(table, {'path': 0, **part.columns})
    columns = _read_splits(table, places, part)
    splits = columns.get('split') or Categorical.filled(part.split or 'train', len(table.lines))
    listed = listed_paths(table, places['path'][0], index, folder)
    if part.options.get('search'):
        listed = search_paths(table, listed, splits, index, folder)
    require_paths(table, listed)
    if 'label' in places:
        columns['label'] = _read_labels(table, places['label'], part, spec)
    for at in places.get('camera', ()):
        columns['camera'] = read_names(table, table.column(at), 'camera', (), False)
    for at in places.get('encounter', ()):
        columns['encounter'] = table.column(at)
    for use in places.keys() & {'box', 'corners'}:
        columns['box'] = read_boxes(table, places[use], use == 'corners')
    if part.patterns:
        matched, fields = fields_in_paths(listed, part.patterns, anywhere=True)
        if not matched[row := matched.argmin()]:
            problem = f'"{listed[row]}" is not like {some_of(part.patterns)}.'
            raise table.error(f'{problem} Correct it, or the layout.', row)
        columns = columns | fields | {name: columns[name] for name in columns.keys() & {'split'}}
    if 'label' in places:
        columns |= {name: own for name, own in table.arrays.items() if name != 'bbox'}
    used = {at for own in places.values() for at in own}
    for at, heading in enumerate(table.headings):
        is_declined = heading == 'encounter' and heading in part.columns
        if at not in used and not is_declined and table.column(at).texts != ['']:
            columns.setdefault(free_name(heading or f'column_{at}'), table.column(at))
    listed = [paths.join(start, path) for path in listed] if start else listed
    files = Categorical.of(listed) if len(set(listed)) < len(listed) else Categorical.each(listed)
    rows, is_read = Table({'path': files}).with_columns(**columns), ~splits.is_in('')
    if 'label' in places and spec.splitting.rule > 1 and len(files.texts) < len(listed):
        is_repeat = _repeats(table, rows, is_read & ~is_placeholder(rows, spec))
        is_read &= ~(is_repeat & bool(table.uses))  # one image, for several objects of one kind
    return rows if is_read.all() else rows.take(np.flatnonzero(is_read))


def is_placeholder(table: Table, spec: DatasetSpec) -> np.ndarray:
    """Which rows have a label that stands for nobody in particular."""
    if 'label' not in table.names or not spec.placeholders:
        return np.zeros(len(table), bool)
    known = set(map(plain_spelling, spec.placeholders))
    return table.stored('label').mapped(lambda name: plain_spelling(name) in known)


def _repeats(table: TextTable, rows: Table, counts: np.ndarray) -> np.ndarray:
    """Which rows that count list a whole image again. With another label, that is an error."""
    is_whole = np.isnan(rows.column('box')[:, 0]) if 'box' in rows.names else True
    own, labels, files = np.flatnonzero(counts & is_whole), *map(rows.stored, ('label', 'path'))
    _, firsts, file_of = np.unique(files.codes[own], return_index=True, return_inverse=True)
    first = np.arange(len(rows))
    first[own] = own[firsts][file_of]
    for row in np.flatnonzero(labels.codes != labels.codes[first])[:1]:
        names = some_of(labels.take(np.array([first[row], row])))
        problem = f'"{files.texts[files.codes[row]]}" has several labels, {names}, but an image has'
        raise table.error(f'{problem} one. Keep one of them, or give each a box.', row)
    return first != np.arange(len(rows))


def _read_labels(table: TextTable, at: list[int], part: Part, spec: DatasetSpec) -> Categorical:
    what, is_verbatim = 'identity' if spec.task == 'reid' else 'label', part.options.get('verbatim')
    column = table.column(at[0]) if len(at) == 1 else read_one_hot(table, at)
    if what == 'label' and len(at) == 1 and (names := table.classes.get(table.headings[at[0]])):
        named = column.renamed(lambda text: names.get(text, text))
        if set(named.texts) <= set(names.values()):
            return named
        column, is_verbatim = named, True
    if what == 'label' and len(at) == 1 and not is_verbatim:
        refuse_odd_classes(table, column, table.headings[at[0]])
    return read_names(table, column, what, spec.placeholders, bool(is_verbatim) or len(at) > 1)


def _read_splits(table: TextTable, places: Places, part: Part) -> dict[str, Any]:
    """The columns ``split``, ``is_query`` and ``is_gallery``, as far as the list has them."""
    flags = {use: read_flags(table, at) for use in _FLAGS for at in places.get(use, ())}
    for at in places.get('role', ()):
        roles = table.column(at).renamed(lambda text: split_named(text) or '')
        flags |= {'is_query': roles.is_in('query'), 'is_gallery': roles.is_in('gallery')}
    columns: dict[str, Any] = {}
    if flags.keys() & {'is_query', 'is_gallery'}:
        is_query = flags['is_query'] if 'is_query' in flags else ~flags['is_gallery']
        columns = {'is_query': is_query, 'is_gallery': flags.get('is_gallery', ~is_query)}
    sides = [side for side in ('test', 'val', 'train') if f'is_{side}' in flags]
    if 'split' in places:
        column, others = table.column(places['split'][0]), dict(part.options.get('splits', {}))
        for text in column.texts:
            if text not in others and not split_named(text):
                problem = f'the split "{text[:80]}" is not train, val, test, query or gallery.'
                raise error_at(table, column, text, f'{problem} Correct it, or the spec.')
        columns['split'] = column.renamed(lambda text: str(others.get(text, split_named(text))))
    elif sides:
        codes = np.select([flags[f'is_{side}'] for side in sides], range(len(sides)), len(sides))
        rest = next((side for side in ('train', 'test') if side not in sides), 'val')
        columns['split'] = Categorical(codes, [*sides, rest]).renamed(str).compact()
    elif columns and not part.split:
        is_evaluated = columns['is_query'] | columns['is_gallery']
        if not is_evaluated.all():
            columns['split'] = Categorical(is_evaluated.astype(np.int64), ['train', 'test'])
    return columns


READERS = dict.fromkeys(FORMATS, read_list)
