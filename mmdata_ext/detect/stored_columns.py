"""Tell the image, label, camera and split among the columns of Parquet, HDF5 and WebDataset."""

from __future__ import annotations

from collections.abc import Sequence

from ..annotations.labels import heading_key
from ..annotations.readers.stored.rows import StoredRows
from ..annotations.request import Request
from ..annotations.split_names import split_named
from ..errors import ConfigError, DataError, some_of, suggest
from .choose import Ambiguous
from .headings import CAMERA, SPLIT, label_rank
from .split_words import splits_mentioned

_IMAGE_NAMES = ('image', 'images', 'img', 'imgs', 'x', 'data', 'photo', 'photos')


def split_in_name(name: str) -> str:
    """The split that the innermost name on a path mentions, or ``''``."""
    mentioned = map(splits_mentioned, reversed(name.split('/')))
    return next((splits[0] for splits in mentioned if len(splits) == 1), '')


def choose_heading(key: str, headings: Sequence[str], request: Request, where: str) -> str | None:
    """The one that ``columns`` gives, else the only one that fits. A camera or split may lack."""
    if key == 'label' and not request.with_label:
        return None
    is_optional = key in ('camera', 'split')
    if key in request.columns:
        if (given := request.columns[key]) in headings or (given is None and is_optional):
            return given
        raise ConfigError(f'{where} has no "{given}". {suggest(str(given), headings)}')
    found = _likely(key, {name: heading_key(name) for name in headings}, request.of_identities)
    if len(found) == 1 or (is_optional and not found):
        return found[0] if found else None
    said = {'label': request.label, 'path': 'image'}.get(key, key)
    if not headings:
        raise DataError(
            f'{where} has no {said} beside its images. with_label=False reads it without. If it '
            'is an archive of folders, give it alone as data_root.'
        )
    choices = ' or '.join(f'columns=dict({said}={name!r})' for name in (found or headings)[:10])
    raise Ambiguous(f'{where}: cannot tell which column is the {said}. Say which: {choices}.')


def _likely(key: str, keys: dict[str, str], of_identities: bool) -> list[str]:
    if key == 'path':
        return [name for name in keys if keys[name] in _IMAGE_NAMES] or list(keys)
    if key == 'camera':
        return [name for name in keys if of_identities and CAMERA.fullmatch(keys[name])]
    if key == 'split':
        return [name for name in keys if keys[name] == 'split']
    # A bare "id" or "name" in these formats is nearly always the sample's own.
    usual = [name for name in keys if keys[name] not in ('id', 'name')]
    ranked = [
        [name for name in keys if name == 'cls'],
        *([name for name in usual if label_rank(name, of_identities) == n] for n in range(3)),
        [name for name in usual if keys[name] in ('cls', 'y') or 'label' in keys[name]],
    ]
    return next(filter(None, ranked), [])


def split_heading(files: list[StoredRows], request: Request, where: str) -> str | None:
    """The column that gives the splits. Without one, all of the files' names do, or none."""
    fields = files[0].fields
    named = {rows.file: split_in_name(rows.file) for rows in files}
    heading = choose_heading('split', list(fields), request, where)
    if 'split' not in request.columns:
        likely = (n for n in fields if n == 'set' or SPLIT.fullmatch(heading_key(n)))
        heading = heading or next(
            (n for n in likely if all(map(split_named, fields[n].texts))), None
        )
        # Hugging Face calls the files of any table "train".
        for rows in files if heading and set(named.values()) - {'', 'train'} else ():
            if set(map(split_named, rows.column(str(heading)).texts)) != {named[rows.file]}:
                raise Ambiguous(
                    f'{where}: the name of {rows.file} and its column "{heading}" give different '
                    f'splits. Say which holds: columns=dict(split={heading!r}) or '
                    'columns=dict(split=None).'
                )
    unnamed = [file for file, split in named.items() if not split]
    if heading is None and 0 < len(unnamed) < len(named):
        raise DataError(
            f'{where}: the name {some_of(unnamed, 1)} says no split, though others do. Rename it, '
            'or pick files with a pattern in data_root, like "train-*".'
        )
    return heading
