"""Which name each photograph gets. A folder is read as a dataset would read it."""

from __future__ import annotations

import functools
import os
import re
import unicodedata
from collections.abc import Hashable, Sequence

from ..annotations.index import FileIndex
from ..annotations.patterns import Pattern
from ..annotations.request import Request
from ..annotations.spec import Splitting, as_texts
from ..errors import ConfigError, DataError
from ..storage.paths import absolute, join
from .photos import Images, Photo, photos_in, split_images, whole_path

DATE = re.compile(r'(19|20)\d\d([ _.-]\d\d){2}.*')

_pattern = functools.lru_cache(Pattern)


def clean_name(name: object) -> str:
    """One spelling for what looks the same: macOS stores accents in folder names apart."""
    if name is None or not (cleaned := unicodedata.normalize('NFC', str(name)).strip()):
        raise ConfigError('A name cannot be empty: an empty name stands for someone new.')
    return cleaned


def name_of_folder(path: str) -> str:
    """The nearest folder above a file that is not named after a date."""
    folders = filter(None, reversed(path.split('/')[:-1]))
    return clean_name(next((name for name in folders if not DATE.fullmatch(name)), '/'))


def encounters_of(paths: Sequence[str], encounters: str | bool) -> Sequence[Hashable]:
    """For each path, what it shares with the rest of its sighting: its place and its field."""
    if isinstance(encounters, bool):
        return [0] * len(paths) if encounters else range(len(paths))
    found, depth = [], encounters.count('/') + 1
    for path in paths:
        if not (name := _by_layout(path, [encounters], 'encounter')):
            raise ConfigError(
                f'"{encounters}" finds no {{encounter}} at the end of {path}. For a file such as '
                '"884_left.jpg", the pattern is "{encounter}_*". For a folder, "{encounter}/*".'
            )
        found.append((path.rsplit('/', depth)[0], name))
    return found


def name_photos(
    images: Images,
    names: str | Sequence[str] | None,
    layout: str | Sequence[str] | None = None,
    task: str = 'reid',
) -> dict[Photo, str]:
    """Each photograph's name: as given, as its folder's spec says, or else from its own path."""
    items, patterns = split_images(images), as_texts('layout', layout)
    each = [names] * len(items) if isinstance(names, str | None) else names
    if len(each) != len(items) or not items:
        raise ConfigError(f'There are {len(each)} names for {len(items)} images. Give one each.')
    if names is not None and patterns:
        raise ConfigError('Give a name or a layout, not both.')
    named: dict[Photo, str] = {}
    loose: list[Photo] = []
    for position, (item, name) in enumerate(zip(items, each)):
        photos = photos_in(item, position)
        if names is not None:
            named |= dict.fromkeys(photos, clean_name(name))
        elif not isinstance(item, str | os.PathLike):
            raise ConfigError('An image in memory has no folder to be named after. Give names.')
        elif photos[0].storage and (found := _by_spec(whole_path(item), photos, patterns, task)):
            named |= found
        else:
            loose += photos
    return named | _by_paths(loose, patterns)


def _by_spec(
    folder: str, photos: list[Photo], layout: tuple[str, ...], task: str
) -> dict[Photo, str] | None:
    """None if the folder is one individual's, or if the layout fits the end of every path."""
    from ..detect.folders import NoLabels  # late: identifying starts sooner without
    from ..opening import read_all_splits, saved_spec

    if layout and '**' not in ''.join(layout) and all(_by_layout(p.path, layout) for p in photos):
        return None
    index, has_one_owner = FileIndex(folder), len({name_of_folder(p.path) for p in photos}) == 1
    saved = None if layout else saved_spec(index, task)
    request = Request(saved.task if saved else task, layout=layout, splitting=Splitting(0, 0))
    try:
        spec, table = read_all_splits(index, request)
    except NoLabels as error:
        if has_one_owner:
            return None
        raise DataError(f'{error} If all show one individual, give --name.') from None
    if 'box' in table.names or 'label' not in table.names:
        raise DataError(f'{folder} does not label whole images. Crop them into named folders.')
    labels = table.stored('label').compact().texts
    is_guess = not (layout or saved or spec.is_listed)
    if is_guess and has_one_owner and (len(labels) == 1 or all(map(DATE.fullmatch, labels))):
        return None
    start = index.whole(spec.folder)
    return {
        Photo(absolute(join(start, path)), storage=index.storage): clean_name(label)
        for path, label in zip(table.column('path'), table.column('label'))
    }


def _by_layout(path: str, layout: Sequence[str], field: str = 'identity') -> str | None:
    """The field in the shortest end of the path that fits."""
    parts = path.split('/')
    ends = ('/'.join(parts[start:]) for start in reversed(range(len(parts))))
    found = (_pattern(text).match(end) or {} for end in ends for text in layout)
    return next((fields[field] for fields in found if field in fields), None)


def _by_paths(photos: list[Photo], layout: Sequence[str]) -> dict[Photo, str]:
    named, homes = {}, set()
    for photo in photos:
        if not (name := _by_layout(photo.path, layout) if layout else name_of_folder(photo.path)):
            raise ConfigError(
                f'The layout "{layout[0]}" finds no {{identity}} at the end of {photo.path}. For a '
                'file such as "rex_001.jpg", it is "{identity}_*".'
            )
        named[photo] = clean_name(name)
        homes.add((name, photo.path.rpartition(f'/{name}/')[0]))
    if not layout and len(homes) > len(set(named.values())):
        raise ConfigError(
            "Some names would join several folders. If that is right, add --layout '{identity}/*'. "
            "For a folder higher up, add --layout '{identity}/*/*'."
        )
    return named
