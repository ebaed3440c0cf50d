"""Transforms that change the size of ``img``. Each sets ``img_shape``."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ..codecs.images import MAX_IMAGE_PIXELS, Size
from ..errors import ConfigError, DataError, check_choice, check_count
from ..keys import fold_each, uniform
from ..registry import TRANSFORMS, register
from .base import as_range, between, check_fill
from .stepwise import ImageTransform, Step, TopRows

_CROP_TRIES = 10
_SHRINKS = ('area', 'supersample', 'linear')


def _halve_and_resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear, once no side is twice too long, so that no pixel is skipped."""
    while True:
        rows, columns = image.shape[:2]
        down, across = 1 + (rows >= 2 * height), 1 + (columns >= 2 * width)
        if down == across == 1:
            return cv2.resize(image, (width, height))
        even = image[: rows - rows % down, : columns - columns % across]
        image = cv2.resize(even, (columns // across, rows // down))


def _resize(image: np.ndarray, size: Size, shrink: str) -> np.ndarray:
    (rows, columns), (height, width) = image.shape[:2], size
    if shrink == 'supersample':
        down, across = 1 + (rows > height), 1 + (columns > width)
        image = _halve_and_resize(image, down * height, across * width)
        return cv2.resize(image, (width, height))
    by_area = shrink == 'area' and rows >= height and columns >= width
    method = cv2.INTER_AREA if by_area else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)


@register(TRANSFORMS)
class ResizeImages(ImageTransform):
    """Resize to one size: by area when both sides shrink, else bilinear. Sets ``img_shape``.

    Args:
        height: Of the result.
        width: Of the result.
        shrink: ``'supersample'`` resizes to twice the size and averages. That antialiases nearly
            as ``'area'`` does, and is faster unless the sides shrink by whole factors.
            ``'linear'`` does not antialias, as trackers do not.
    """

    thread_safe = fusable = suits_either_order = True
    resizes = fixes_size = prefers_stacks = True

    def __init__(self, *, height: int, width: int, shrink: str = 'area') -> None:
        check_choice('shrink', shrink, _SHRINKS)
        self.height = check_count('height', height)
        self.width = check_count('width', width)
        self.shrink = shrink

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        size, shrink = (self.height, self.width), self.shrink
        return lambda row, image: image if image.shape[:2] == size else _resize(image, size, shrink)

    def _on_stack(self, images: np.ndarray, keys: np.ndarray, private: bool) -> np.ndarray | None:
        return images if images.shape[1:3] == (self.height, self.width) else None


@register(TRANSFORMS)
class ResizeShortEdge(ImageTransform):
    """Resize in proportion, so that the shorter side is ``size``, as ``ResizeImages`` does."""

    thread_safe = fusable = suits_either_order = resizes = True

    def __init__(self, size: int, shrink: str = 'area') -> None:
        check_choice('shrink', shrink, _SHRINKS)
        self.size = check_count('size', size)
        self.shrink = shrink

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        def step(row: int, image: np.ndarray) -> np.ndarray:
            rows, columns = image.shape[:2]
            height, width = (side * self.size // min(rows, columns) for side in (rows, columns))
            if height * width > MAX_IMAGE_PIXELS:
                raise DataError(
                    f'an image of {columns}×{rows} is too narrow for a short side of {self.size}: '
                    f'it would pass the limit of {MAX_IMAGE_PIXELS:,} pixels. Remove it.'
                )
            if min(rows, columns) == self.size:
                return image
            return _resize(image, (height, width), self.shrink)

        return step


@register(TRANSFORMS)
class CenterCropImages(ImageTransform):
    """Keep the middle of each image. A side that is too short is padded with ``fill``."""

    thread_safe = fusable = suits_either_order = True
    resizes = fixes_size = True

    def __init__(self, height: int, width: int, fill: int = 0) -> None:
        self.height = check_count('height', height)
        self.width = check_count('width', width)
        self.fill = check_fill(fill)

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        height, width = self.height, self.width

        def step(row: int, image: np.ndarray) -> np.ndarray:
            top = round(max(image.shape[0] - height, 0) / 2)
            left = round(max(image.shape[1] - width, 0) / 2)
            middle = image[top : top + height, left : left + width]
            rows, columns = middle.shape[:2]
            if rows == height and columns == width:
                return middle
            out = np.full((height, width, *image.shape[2:]), self.fill, image.dtype)
            top, left = (height - rows) // 2, (width - columns) // 2
            out[top : top + rows, left : left + columns] = middle
            return out

        return step


@register(TRANSFORMS)
class RandomResizedCropImages(ImageTransform):
    """Cut a random rectangle from each image, and resize it (Szegedy et al. 2015).

    The rectangle is drawn as in torchvision and mmpretrain. It is halved by averaging until it is
    under twice the new size, and then resized bilinearly, so that no pixel is skipped.

    Args:
        height: Of the result.
        width: Of the result.
        scale: The rectangle's share of the image's area, as (low, high).
        ratio: Its width over its height, as (low, high).
    """

    thread_safe = fusable = suits_either_order = True
    resizes = fixes_size = True

    def __init__(
        self,
        height: int,
        width: int,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
    ) -> None:
        self.height = check_count('height', height)
        self.width = check_count('width', width)
        self.scale, self.ratio = as_range('scale', scale), as_range('ratio', ratio)
        if not 0 < self.scale[0] <= self.scale[1] <= 1 or self.ratio[0] <= 0:
            raise ConfigError(
                'scale must be (low, high) above 0 and at most 1, and ratio (low, high) above 0, '
                f'not {scale!r} and {ratio!r}.'
            )

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        rectangle = self._rectangles(keys)

        def step(row: int, image: np.ndarray) -> np.ndarray:
            part = image[rectangle(row, *image.shape[:2])]
            return _halve_and_resize(part, self.height, self.width)

        return step

    def _top_rows(self, keys: np.ndarray) -> TopRows:
        rectangle = self._rectangles(keys)
        return lambda row, height, width: rectangle(row, height, width)[0].stop

    def _rectangles(self, keys: np.ndarray) -> Callable[[int, int, int], tuple[slice, slice]]:
        places = uniform(keys, 2).tolist()
        for_scale, for_ratio = uniform(fold_each(keys, (1, 2)), _CROP_TRIES)
        shares = between(self.scale, for_scale)
        ratios = np.exp(between(tuple(np.log(self.ratio)), for_ratio))
        tries = np.stack([shares, ratios], axis=2)

        def rectangle(row: int, rows: int, columns: int) -> tuple[slice, slice]:
            down, right = places[row]
            for share, ratio in tries[row].tolist():
                area = share * rows * columns
                height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
                if 0 < height <= rows and 0 < width <= columns:
                    top, left = int(down * (rows - height + 1)), int(right * (columns - width + 1))
                    break
            else:  # the largest one in the middle whose shape is allowed
                height = min(max(round(columns / self.ratio[0]), 1), rows)
                width = min(max(round(rows * self.ratio[1]), 1), columns)
                top, left = (rows - height) // 2, (columns - width) // 2
            return slice(top, top + height), slice(left, left + width)

        return rectangle
