"""Read labels, cameras, splits and other fields from the paths of images."""

from __future__ import annotations

import functools
import itertools
import re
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


@functools.cache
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
    tests = [(own, own.whole.fullmatch) for own in exceptions]
    tests += [(own, (own.ending if anywhere else own.whole).fullmatch) for own in patterns]
    code_of: dict[tuple, int] = {}
    readings: list[dict[str, str] | None] = [None]

    def number(path: str) -> int:
        """Its place in ``readings``. Paths with the same fields share one."""
        for pattern, test in tests:
            if found := test(path):
                if (code := code_of.get(key := (pattern, found.groups()))) is None:
                    code = code_of[key] = len(readings)
                    readings.append(None if pattern in exceptions else _read_fields(pattern, found))
                return code
        return 0

    codes = np.fromiter(map(number, paths), np.int64)
    matched = np.array([own is not None for own in readings])[codes]
    used, codes = np.unique(codes[matched], return_inverse=True)
    rows = [readings[code] or {} for code in used.tolist()]
    columns = map(_column_of, patterns[0].fields)
    return matched, {name: Categorical.of(row[name] for row in rows)[codes] for name in columns}


def _read_fields(pattern: Pattern, found: re.Match) -> dict[str, str] | None:
    fields = pattern.fields_of(found)
    return fields and {
        _column_of(name): str(int(text)) if name in pattern.numbers else text
        for name, text in fields.items()
    }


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
