"""Which name a photograph gets, and what enrolling it does to a gallery."""

from __future__ import annotations

import collections
import dataclasses
import os
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..annotations.patterns import Pattern
from ..errors import ConfigError, warn
from ..storage.stores import is_file
from .embeddings import Embeddings
from .photos import Images, Photo, folder_name, is_in_memory, list_photos, photos_in, split_images


class Entry(NamedTuple):
    """A photograph to enroll. It has no ``features`` if the gallery had it at the start."""

    path: str
    digest: str
    name: str
    features: np.ndarray | None


@dataclasses.dataclass
class Enrolment:
    """What ``Gallery.enroll`` did.

    Attributes:
        added: New photographs.
        updated: Enrolled ones whose file had changed or moved, or that were given another name.
        skipped: Those that were there already.
        conflicts: For skipped copies that lie under another name: their path, and the name that
            the gallery keeps.
    """

    added: int = 0
    updated: int = 0
    skipped: int = 0
    conflicts: list[tuple[str, str]] = dataclasses.field(default_factory=list)

    def warn_of_conflicts(self) -> None:
        if self.conflicts:
            path, name = self.conflicts[0]
            warn(
                f'{len(self.conflicts)} photograph(s) are enrolled already under another name, and '
                f'keep it. {path} is "{name}". To change that, enroll it with --name.'
            )


def clean_name(name: object) -> str:
    """One spelling for what looks the same: macOS stores accents in folder names apart."""
    if name is None or not (cleaned := unicodedata.normalize('NFC', str(name)).strip()):
        raise ConfigError('A name cannot be empty: an empty name stands for someone new.')
    return cleaned


def name_photos(
    images: Images, names: str | Sequence[str] | None, layout: str | None = None
) -> dict[Photo, str]:
    """Each photograph's name: as given, by the ``layout`` pattern, or else its folder's."""
    if names is None:
        photos = list_photos(images)
        if any(photo.image is not None for photo in photos):
            raise ConfigError('An image in memory has no folder to be named after. Give names.')
        if layout is None:
            return _by_folder(photos)
        pattern = Pattern(layout)
        return {photo: _by_pattern(photo.path, pattern, layout) for photo in photos}
    if layout is not None:
        raise ConfigError('Give a name or a layout, not both.')
    if isinstance(names, str):
        return dict.fromkeys(list_photos(images), clean_name(names))
    items = split_images(images)
    if len(names) != len(items) or not items:
        raise ConfigError(f'There are {len(names)} names for {len(items)} images. Give one each.')
    return {
        photo: clean_name(name)
        for position, (item, name) in enumerate(zip(items, names))
        for photo in photos_in(item, position)
    }


def _by_folder(photos: Sequence[Photo]) -> dict[Photo, str]:
    named = {photo: clean_name(folder_name(photo.path)) for photo in photos}
    folders = collections.defaultdict(set)
    for photo, name in named.items():
        folders[name].add(os.path.dirname(photo.path))
    if shared := [sorted(own) for own in folders.values() if len(own) > 1]:
        warn(
            f'{len(shared)} name(s) join several folders, such as {shared[0][0]} and '
            f"{shared[0][1]}. If a folder higher up is the name, pass --layout '{{identity}}/*/*'."
        )
    return named


def _by_pattern(path: str, pattern: Pattern, layout: str) -> str:
    parts = path.split('/')
    for start in reversed(range(len(parts))):
        if name := (pattern.match('/'.join(parts[start:])) or {}).get('identity'):
            return clean_name(name)
    raise ConfigError(
        f'The layout "{layout}" finds no {{identity}} at the end of {path}. For a file such as '
        '"rex_001.jpg", it is "{identity}_*".'
    )


def merge(
    gallery: Embeddings, new: Iterable[Entry], relabel: bool, total: Enrolment
) -> Embeddings | None:
    """The gallery with the new entries, which ``total`` counts. None if they change nothing."""
    paths, names = list(gallery.paths), list(gallery.names or ())
    digests = list(gallery.digests or [''] * len(gallery))
    features = list(gallery.features)
    by_digest = {digest: row for row, digest in enumerate(digests)}
    by_place = {place: row for row, place in enumerate(zip(paths, names))}
    changes_before = total.added + total.updated
    for path, digest, name, values in new:
        if (row := by_digest.get(digest)) is not None:
            on_disk = not is_in_memory(path)
            moved = on_disk and path != paths[row] and not is_file(paths[row])
            renamed = relabel and name != names[row]
            if not relabel and name != names[row] and folder_name(path) != folder_name(paths[row]):
                total.conflicts.append((path, names[row]))
            paths[row], names[row] = path if moved else paths[row], name if renamed else names[row]
            total.updated += moved or renamed
            total.skipped += not (moved or renamed)
        elif values is None:  # another process has removed it meanwhile
            total.skipped += 1
        # One file name may be used again for someone else, as a camera's capture.jpg is.
        elif not is_in_memory(path) and (row := by_place.get((path, name))) is not None:
            by_digest.pop(digests[row], None)
            digests[row], features[row], by_digest[digest] = digest, values, row
            total.updated += 1
        else:
            by_digest[digest] = len(paths)
            for column, value in zip((paths, digests, names), (path, digest, name)):
                column.append(value)
            features.append(values)
            total.added += 1
    if total.added + total.updated == changes_before:
        return None
    if len({len(row) for row in (features[0], features[-1])}) > 1:
        raise ConfigError('The gallery holds embeddings of another length. Use its own config.')
    return dataclasses.replace(
        gallery, paths=paths, features=np.stack(features), digests=digests, names=names
    )
