"""HDF5 arrays of images, with their labels in the same file or, as in PCam, in another."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....codecs.hdf5 import HDF5Array
from ....errors import DataError
from ....storage import paths
from ....storage.image_columns import ImageColumn
from ....storage.row_files import as_files, image_axes
from ....storage.stores import blob_of
from ...index import FileIndex
from ...spec import Part
from .rows import StoredRows, as_texts


class HDF5Column(ImageColumn):
    """HDF5 reads one range at a time, so a remote file is fetched whole."""

    def __init__(self, array: HDF5Array) -> None:
        size = blob_of(array.path).size if paths.is_url(array.path) else 0
        super().__init__(f'{array.path}/{array.key}', array.file_stamp, [0, len(array)], [size])
        self._array, self._is_expected = array, not size

    def take(self, rows: Sequence[int]) -> list[bytes]:
        return as_files(self._array.take(np.array(rows)))

    def expect(self, rows: Sequence[int]) -> None:
        if not self._is_expected:
            self._is_expected = True
            blob_of(self._array.path).expect(0, self.sizes[0], densely=True)


def has_one_for_each(array: HDF5Array, images: HDF5Array) -> bool:
    return len(array) == len(images) and math.prod(array.shape[1:]) == 1 and not array.dtype.names


def read_hdf5(part: Part, root: str, index: FileIndex) -> list[StoredRows]:
    """The rows of one array of images, whose paths are ``<file>/<array>/<row>``."""
    in_file = {name: (part.file, name) for name in part.columns.values() if name is not None}
    places = part.options.get('arrays', in_file)
    arrays = {n: HDF5Array.open(paths.join(root, file), key) for n, (file, key) in places.items()}
    if (images := arrays.pop(part.columns.get('path'), None)) is None:
        raise DataError(f'The spec of {part.file} must name its images, as "path" in "columns".')
    if images.dtype != np.uint8 or not image_axes(images.shape):
        raise DataError(
            f'{images.path}/{images.key} is {images.dtype}, of shape {images.shape}. Store the '
            'images as uint8, from 0 to 255, with 1 or 3 channels.'
        )
    for array in arrays.values():
        if not has_one_for_each(array, images):
            raise DataError(
                f'{array.path}/{array.key} has shape {array.shape}. Expected one label for each '
                f'of the {len(images):,} images in {part.file}.'
            )
    index.storage.columns.add(HDF5Column(images))
    rows = [f'{part.file}/{images.key}/{row}' for row in range(len(images))]
    fields = {name: as_texts(np.ravel(array[:]).tolist()) for name, array in arrays.items()}
    return [StoredRows(f'{part.file}/{images.key}', rows, fields)]
