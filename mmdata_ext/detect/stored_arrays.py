"""Find the arrays of images in HDF5 files, and the arrays that describe each."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import h5py

from ..annotations.readers.stored.hdf5 import has_one_for_each
from ..annotations.request import Request
from ..annotations.spec import Part
from ..codecs.hdf5 import HDF5Array, entry_of, open_hdf5
from ..errors import DataError
from ..storage import paths
from ..storage.row_files import image_axes
from .split_words import with_split_field
from .stored_columns import choose_heading, split_in_name

_MOST_ENTRIES = 10_000


class _Found(NamedTuple):
    """``heading`` is the key without its split: ``images`` for ``train_set_images``."""

    file: str
    array: HDF5Array
    split: str
    heading: str


def _arrays_in(root: str, name: str) -> Iterator[_Found]:
    with open_hdf5(paths.join(root, name)) as file:
        pending = collections.deque(file)  # h5py's own walk would pass over links
        for _ in range(_MOST_ENTRIES):
            if not pending:
                return
            entry = entry_of(file, key := pending.popleft())
            if isinstance(entry, h5py.Group):
                pending.extend(f'{key}/{inner}' for inner in entry)
            elif isinstance(entry, h5py.Dataset) and entry.shape:
                heading = re.sub(r'\{split\}([ _-]?set)?', '', with_split_field(key)).strip('/_- ')
                split = split_in_name(f'{name}/{key}')
                yield _Found(name, HDF5Array.of(file, key), split, heading or 'images')
    raise DataError(
        f'{name} in {root} has more than the limit of {_MOST_ENTRIES:,} entries. Expected one '
        'array of all images, and one of their labels.'
    )


def hdf5_parts(root: str, files: list[str], request: Request) -> list[Part]:
    """A part for each array of images."""
    arrays = [found for name in files for found in _arrays_in(root, name)]
    columns = [found for found in arrays if math.prod(found.array.shape[2:]) == 1]
    stacks = [found for found in arrays if found not in columns and image_axes(found.array.shape)]
    if not stacks:
        raise DataError(
            f'{root}: the HDF5 files hold no images. Expected a uint8 array of shape '
            '(N, height, width), with 1 or 3 channels after N or at the end.'
        )
    heading = choose_heading('path', list(dict.fromkeys(s.heading for s in stacks)), request, root)
    return [_part(own, columns, request, root) for own in stacks if own.heading == heading]


def _part(images: _Found, columns: list[_Found], request: Request, root: str) -> Part:
    where = paths.join(root, images.file)
    beside = [found for found in columns if found.split == images.split]
    beside = [found for found in beside if found.file == images.file] or beside
    counts = collections.Counter(found.heading for found in beside)
    label = choose_heading('label', list(counts), request, where) if beside else None
    if label and counts[label] > 1:
        raise DataError(f'{where}: several files have "{label}". Keep each beside its images.')
    arrays = {
        found.heading: [found.file, found.array.key]
        for found in beside
        if found.heading == label
        or (counts[found.heading] == 1 and has_one_for_each(found.array, images.array))
    }
    arrays[images.heading] = [images.file, images.array.key]
    return Part(
        'hdf5', images.file, '', (), images.split, {'path': images.heading}, {'arrays': arrays}
    )
