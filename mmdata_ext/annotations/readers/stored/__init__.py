"""Read files that hold images together with their labels: Parquet, HDF5 and WebDataset.

A part's ``file`` starts from the spec's folder, and may be a pattern with ``*`` or ``{000..012}``.
Its ``columns`` name the ``path`` (the images), ``label``, ``camera`` and ``split``. Its options:

- ``splits``: the split that each file's name gives, by its :func:`name_form`;
- ``without``: splits that are not read;
- ``arrays``: for HDF5, the file and the key of each column.
"""

from __future__ import annotations

import dataclasses
import re

import numpy as np

from ....core.columns import Categorical
from ....core.table import Table
from ....errors import ConfigError, DataError, some_of
from ....storage import paths
from ...index import FileIndex
from ...labels import free_name
from ...spec import DatasetSpec, Part
from ...split_names import split_named
from .hdf5 import read_hdf5
from .parquet import read_parquet
from .rows import StoredRows
from .webdataset import read_webdataset

_FORMATS = {'parquet': read_parquet, 'hdf5': read_hdf5, 'webdataset': read_webdataset}


def name_form(file: str) -> str:
    """What the numbered files of one series share, as in ``train-#.tar``."""
    return re.sub(r'\d+', '#', file)


def stored_rows(part: Part, folder: str, index: FileIndex) -> list[StoredRows]:
    """The rows of each of a part's files. From here on, the index's storage has their images."""
    key = part.format, folder, part.file, part.columns.get('path'), str(part.options.get('arrays'))
    if key not in index.parsed:
        root = paths.absolute(index.whole(folder))
        index.parsed[key] = _FORMATS[part.format](part, root, index)
    return index.parsed[key]


def splits_of(rows: StoredRows, part: Part) -> Categorical:
    """Each row's split: by the part's column, or else by the file's name."""
    if (heading := part.columns.get('split')) is not None:
        column = rows.column(heading)
        if odd := [text for text in column.texts if not split_named(text)]:
            raise DataError(
                f'{rows.file}: "{heading}" has {some_of(odd)}, not train, val, test, query or '
                'gallery. Correct it, or pass over it with columns=dict(split=None).'
            )
        return column.renamed(lambda text: str(split_named(text)))
    named = part.options.get('splits')
    if named and name_form(rows.file) not in named:
        raise DataError(
            f'The spec gives no split for {rows.file}, which was added after it was written. Move '
            'the file away, or write the spec again with "mmdata check DIR --save".'
        )
    split = named[name_form(rows.file)] if named else part.split
    return Categorical.filled(split or 'train', len(rows.paths))


def lacks_label(labels: Categorical, task: str) -> np.ndarray:
    """Which rows have no label. For identities, -1 is one of the placeholders."""
    return labels.is_in('', *['-1'] * (task != 'reid'))


def read_stored(part: Part, spec: DatasetSpec, index: FileIndex) -> Table:
    """The rows of a part, with its other columns under their own names."""
    if others := part.columns.keys() - {'path', 'label', 'camera', 'split'}:
        raise ConfigError(
            f'columns cannot name {some_of(others)} here, only image, label, camera and split.'
        )
    if spec.splitting.rule == 1:  # which went by the names of the files alone
        part = dataclasses.replace(part, columns={**part.columns, 'split': None})
    files = stored_rows(part, spec.folder, index)
    return Table.concatenate([_as_table(rows, part, spec, index) for rows in files])


def _as_table(rows: StoredRows, part: Part, spec: DatasetSpec, index: FileIndex) -> Table:
    used = {key: name for key, name in part.columns.items() if name is not None and key != 'path'}
    columns = {free_name(n): own for n, own in rows.fields.items() if n not in used.values()}
    columns |= {key: rows.column(name) for key, name in used.items()}
    columns['split'] = splits_of(rows, part)
    is_read = ~columns['split'].is_in(*part.options.get('without', ()))
    if 'label' in columns:
        if names := rows.classes.get(used['label']):
            columns['label'] = columns['label'].renamed(lambda text: names.get(text, ''))
        labels = columns['label']
        lacks = lacks_label(labels, spec.task) & is_read & ~labels.is_in(*spec.placeholders)
        if lacks.any():
            raise DataError(
                f'{index.whole(spec.folder)}: {lacks.sum():,} of the {len(lacks):,} images in '
                f'{rows.file} have no "{used["label"]}", such as {rows.paths[lacks.argmax()]}. '
                'Choose another label with columns=, or leave them out with '
                f'placeholders={labels[lacks].compact().texts}.'
            )
    table = Table({'path': Categorical.each(rows.paths), **columns})
    if is_read.all():
        return table
    return Table({name: table.stored(name)[is_read].compact() for name in table.names})


READERS = dict.fromkeys(_FORMATS, read_stored)
