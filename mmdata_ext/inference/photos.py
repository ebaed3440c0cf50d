"""The photographs that a model is given: files, folders, arrays and PIL images."""

from __future__ import annotations

import hashlib
import io
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..codecs.images import MAX_IMAGE_BYTES, find_images
from ..core.batch import is_tensor
from ..errors import ConfigError, DataError, MissingFileError, MMDataError
from ..storage.files import StrPath
from ..storage.paths import absolute, join
from ..storage.storage import Storage, locate
from ..storage.stores import is_folder, read_bytes, stat_of


@dataclass(frozen=True)
class Photo:
    """A file by its absolute ``path``, or an ``image`` in memory that is called ``<image 0>``."""

    path: str
    image: Any = field(default=None, compare=False)
    storage: Storage | None = field(default=None, compare=False)  # keeps a bucket's listing

    def read(self) -> bytes:
        """The bytes of a file. Pixels are encoded too, so that all take one way to the model."""
        if self.image is None:
            return read_bytes(self.path, 'image', MAX_IMAGE_BYTES, 'Was it moved?')
        if isinstance(self.image, bytes):
            return self.image
        encoded = io.BytesIO()
        try:
            is_array = isinstance(self.image, np.ndarray)
            image = Image.fromarray(self.image) if is_array else ImageOps.exif_transpose(self.image)
            if image.has_transparency_data:
                image = image.convert('RGBA')
            elif image.mode in ('HSV', 'YCbCr', 'LAB'):
                image = image.convert('RGB')
            image.save(encoded, 'TIFF', compression='raw')
        except (OSError, ValueError) as error:
            raise DataError(f'Cannot read {self.path}: {error}.') from error
        return encoded.getvalue()

    def digest(self) -> str:
        """A hash of what it holds now. Empty if it cannot be read."""
        try:
            return digest_of(self.read())
        except MMDataError:
            return ''


OneImage = StrPath | bytes | np.ndarray | Image.Image | Photo  # a tensor counts as an array
Images = OneImage | Iterable[OneImage]


def is_in_memory(path: str) -> bool:
    return re.fullmatch(r'<image \d+>', path) is not None


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def whole_path(path: StrPath) -> str:
    return absolute(os.path.expanduser(locate(path)))


def folder_name(path: str) -> str:
    return os.path.basename(os.path.dirname(path))


def split_images(images: Images) -> list[OneImage]:
    """The items of a collection or of an N×H×W×C array, or the one image that was given."""
    if isinstance(array := _as_array(images), np.ndarray):
        is_pixels = array.dtype.kind not in 'UO'
        return [array] if is_pixels and array.ndim != 4 else list(array)
    if isinstance(images, OneImage) or not isinstance(images, Iterable):
        return [images]
    return list(images)


def photos_in(item: OneImage, position: int) -> list[Photo]:
    """The image, or every image below a folder. ``position`` names one that is in memory."""
    name = f'<image {position}>'
    if isinstance(item, Photo | bytes | Image.Image):
        return [item if isinstance(item, Photo) else Photo(name, item)]
    if isinstance(item := _as_array(item), np.ndarray):
        return [Photo(name, _checked_pixels(item, name))]
    if not isinstance(item, str | os.PathLike):
        raise ConfigError(f'{name} is a {type(item).__name__}. Give a path, array or PIL image.')
    given, path = locate(item), whole_path(item)
    if not given or stat_of(path) is None:
        raise MissingFileError(f'"{given}" does not exist. Give an image file or a folder.')
    if not is_folder(path):
        return [Photo(path)]
    storage = Storage([path])
    if not (found := find_images(path)):
        raise DataError(f'There are no images below {given}.')
    return [Photo(join(path, below), storage=storage) for below in found]


def list_photos(images: Images) -> list[Photo]:
    """Every image that was given or lies below a folder, in order. A file is listed once."""
    items = enumerate(split_images(images))
    photos = [photo for position, item in items for photo in photos_in(item, position)]
    if not photos:
        raise ConfigError('The list of images is empty.')
    return list(dict.fromkeys(photos))


def _as_array(value: Any) -> Any:
    return value.numpy(force=True) if is_tensor(value) else value


def _checked_pixels(pixels: np.ndarray, name: str) -> np.ndarray:
    is_image = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4))
    if pixels.dtype != np.uint8 or not is_image or not pixels.size:
        raise ConfigError(
            f'{name} is {pixels.dtype} of shape {pixels.shape}. An array must be uint8 from 0 to '
            '255: H×W×3 in RGB order, or H×W for grey. Give several as a list, or as N×H×W×3.'
        )
    return pixels[..., 0] if pixels.shape[2:] == (1,) else pixels


def trial_photo(height: int, width: int, seed: int = 0) -> Photo:
    """A generated picture of coloured squares."""
    squares = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    rows, columns = np.arange(height) * 8 // height, np.arange(width) * 8 // width
    return Photo(f'<image {seed}>', squares[rows][:, columns])
