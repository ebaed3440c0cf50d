"""Read labels, cameras, splits and other fields from the paths of images."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ...core.columns import Categorical
from ...core.table import Table
from ...errors import ConfigError, DataError, some_of
from ..index import FileIndex, as_folder
from ..labels import free_name
from ..patterns import Pattern
from ..spec import DatasetSpec, Part

_COLUMN_OF_FIELD = {
    **dict.fromkeys(('identity', 'label', 'class', 'id'), 'label'),
    **dict.fromkeys(('camera', 'cam'), 'camera'),
    'split': 'split',
}


def _column_of(field: str) -> str:
    return _COLUMN_OF_FIELD.get(field) or free_name(field)


def fields_in_paths(
    paths: Sequence[str], texts: Sequence[str], anywhere: bool = False
) -> tuple[np.ndarray, dict[str, Categorical]]:
    """Which paths fit one of the patterns, and the columns of those that do.

    A pattern that starts with ``!`` leaves out the paths that it fits.

    Args:
        anywhere: A pattern may describe only the end of a path.
    """
    patterns = [Pattern(text) for text in texts if not text.startswith('!')]
    exceptions = [Pattern(text[1:]) for text in texts if text.startswith('!')]
    names = [sorted(map(_column_of, pattern.fields)) for pattern in patterns]
    if not patterns or any(own != sorted(set(names[0])) for own in names):
        raise ConfigError(f'The patterns {list(texts)} must have the same fields, and one label.')
    matched = np.zeros(len(paths), bool)
    columns: dict[str, list[str]] = {_column_of(name): [] for name in patterns[0].fields}
    of_field = {name: columns[_column_of(name)] for own in patterns for name in own.fields}
    for row, path in enumerate(paths):
        if exceptions and any(pattern.match(path) is not None for pattern in exceptions):
            continue
        for pattern in patterns:
            fields = (pattern.search(path) or (None, None))[1] if anywhere else pattern.match(path)
            if fields is not None:
                matched[row] = True
                for name, text in fields.items():
                    of_field[name].append(str(int(text)) if name in pattern.numbers else text)
                break
    return matched, {name: Categorical.of(values) for name, values in columns.items()}


def read_patterns(part: Part, spec: DatasetSpec, index: FileIndex) -> Table:
    """The images below the part's folder that fit its patterns."""
    start = as_folder(part.folder)
    folder = as_folder(spec.folder, start)
    images = index.images_below(folder)
    matched, columns = fields_in_paths(images, part.patterns)
    if not matched.any():
        examples = f'It has {some_of(images, 3)}' if images else 'It is missing, or holds no images'
        raise DataError(
            f'No image in {index.whole(folder)} is like {some_of(part.patterns)}. {examples}. '
            'Correct data_root, the layout or the spec.'
        )
    paths = [start + path for path in itertools.compress(images, matched)]
    return Table({'path': Categorical.each(paths), **columns})


READERS = {'pattern': read_patterns}
