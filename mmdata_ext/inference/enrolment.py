"""What enrolling does to a gallery. An entry stands for a photograph's content, not its path."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..codecs.images import is_image_name
from ..errors import ConfigError
from ..storage.files import digest
from ..storage.paths import join, parent
from ..storage.stores import list_folder
from .embeddings import Embeddings
from .photos import Photo, folder_name, is_in_memory


class Entry(NamedTuple):
    """A photograph to enroll. It has no ``features`` if the gallery had it at the start."""

    path: str
    digest: str
    name: str
    features: np.ndarray | None
    pattern: np.ndarray | None = None


@dataclasses.dataclass
class Enrolment:
    """What ``Gallery.enroll`` did.

    Attributes:
        added: New photographs.
        updated: Enrolled ones whose file had changed or moved, or that were given another name.
        skipped: Those that were there already.
        conflicts: For skipped ones that lie under another name: their path, and the name that
            the gallery keeps.
        left_out: Those that were removed earlier, or whose name was.
    """

    added: int = 0
    updated: int = 0
    skipped: int = 0
    conflicts: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    left_out: int = 0


def corrected(gallery: Embeddings, entry: Entry) -> str:
    """The name for a photograph whose place says ``entry.name``. Empty if it was removed."""
    known = gallery.corrections or {}
    return known.get(entry.digest, known.get(digest(entry.name), entry.name))


def with_corrections(
    gallery: Embeddings, names: Mapping[str, str], removed: Iterable[str] = ()
) -> Embeddings:
    """Remember each name's new one, which is empty if it is gone, and removed files' digests."""
    earlier = {key: names.get(name, name) for key, name in (gallery.corrections or {}).items()}
    new = {digest(old): name for old, name in names.items()} | dict.fromkeys(removed, '')
    return dataclasses.replace(gallery, corrections=new | earlier)


def with_new(gallery: Embeddings, entries: Iterable[Entry], is_named: bool) -> Embeddings:
    """Add the photographs that the gallery lacks. ``is_named`` says that the user named them."""
    present, new = set(gallery.digests or ()), []
    for entry in entries:
        name = entry.name if is_named else corrected(gallery, entry)
        if name and entry.features is not None and entry.digest not in present:
            new.append((entry.path, entry.digest, name, '' if is_named else entry.name, *entry[3:]))
            present.add(entry.digest)
    if not new:
        return gallery
    *texts, features, patterns = zip(*new)
    if len(gallery) and gallery.features.shape[1] != len(features[0]):
        raise ConfigError('The gallery holds embeddings of another length. Use its own config.')
    for column, more in zip((columns := gallery.texts()).values(), texts):
        column += more
    rows = np.stack([*gallery.features, *features])
    if patterns[0] is not None:
        earlier = () if gallery.patterns is None else gallery.patterns
        columns['patterns'] = np.stack([*earlier, *patterns])
    return dataclasses.replace(gallery, features=rows, **columns)


def settle(
    gallery: Embeddings, before: Embeddings, seen: Sequence[Entry], is_named: bool, total: Enrolment
) -> Embeddings:
    """Give enrolled photographs their present paths and names, once all of ``seen`` are in.

    Args:
        before: The gallery when the enrolment began.
        total: Has the number that were added, and gets the other counts.
    """
    columns, places = gallery.texts(), collections.defaultdict(list)
    paths, digests, names, read_names = columns.values()
    for entry in seen:
        places[entry.digest].append(entry)
    now_at = {entry.path: entry.digest for entry in seen if not is_in_memory(entry.path)}
    known_names, renamed = set(before.names or ()), collections.Counter[tuple[str, str]]()
    for row, (path, content, name, read_name) in enumerate(zip(*columns.values())):
        if not (found := places.get(content)):
            continue
        entry = next((own for own in found if own.path == path), found[0])
        has_moved = not (
            is_in_memory(entry.path) or (now_at.get(path) or Photo(path).digest()) == content
        )
        paths[row] = entry.path if has_moved else path
        if is_named:
            names[row] = entry.name
            renamed[name, entry.name] += 1
        elif entry.path == paths[row] and entry.name != read_name:
            # Another layout reads other names from the same places, and that corrects nothing.
            is_relabelled = read_name and corrected(gallery, entry) in known_names
            if is_relabelled or folder_name(path) != folder_name(entry.path):
                names[row] = corrected(gallery, entry)
            if names[row] != name or not read_name:
                read_names[row] = entry.name
        total.updated += has_moved or names[row] != name
        others = (own for own in found if not is_named and own.name != read_names[row])
        total.conflicts += [(o.path, name) for o in others if corrected(gallery, o) != names[row]]

    name_of = dict(zip(digests, names))
    overwritten = [
        row
        for row, path in enumerate(paths)
        if digests[row] not in places and name_of.get(now_at.get(path, '?')) == names[row]
    ]
    nearby = _files_beside(paths[row] for row in overwritten)
    for row in overwritten:  # an edit replaces its entry, but numbers that shift do not
        paths[row] = nearby.get(digests[row], '')
        total.updated += 1 if paths[row] else min(total.added, 1)
        total.added -= 0 if paths[row] else min(total.added, 1)
    total.left_out = sum(not name_of.get(entry.digest) for entry in seen)
    total.skipped = max(len(seen) - total.added - total.updated - total.left_out, 0)

    revived = {*places, *(digest(new) for _, new in renamed)} if is_named else ()
    kept = {k: name for k, name in (gallery.corrections or {}).items() if name or k not in revived}
    gallery = dataclasses.replace(gallery, corrections=kept, **columns)
    whole = {old: new for (old, new), count in renamed.items() if count > 1 and old not in names}
    rows = [row for row in range(len(gallery)) if paths[row] and names[row]]
    return with_corrections(gallery, whole).take(rows)


def _files_beside(paths: Iterable[str]) -> dict[str, str]:
    """By its digest, each image in the folders of these files."""
    folders = set(map(parent, paths))
    files = (join(own, name) for own in folders for name in list_folder(own)[1])
    return {Photo(path).digest(): path for path in files if is_image_name(path)}
