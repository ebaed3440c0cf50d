"""What enrolling photographs does to a gallery."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..errors import ConfigError
from ..storage.stores import is_file
from .embeddings import Embeddings
from .photos import folder_name, is_in_memory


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
