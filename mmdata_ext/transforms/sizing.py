"""Transforms that change the size of ``img``. Each sets ``img_shape``."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..codecs.resizing import SHRINKS, crop_centre, halve_and_resize, resize, resize_short_edge
from ..errors import ConfigError, check_choice, check_count
from ..keys import fold_each, uniform
from ..registry import TRANSFORMS, register
from .base import as_range, between, check_fill
from .stepwise import ImageTransform, Step, TopRows

_CROP_TRIES = 10


@register(TRANSFORMS)
class ResizeImages(ImageTransform):
    """Resize to one size: with antialiasing where a side shrinks, else bilinearly.

    Args:
        height: Of the result.
        width: Of the result.
        shrink: ``'area'`` averages exactly. ``'supersample'`` resizes to twice the size and
            averages, which looks the same, and is faster unless the sides shrink by whole factors.
            ``'auto'`` takes the faster. ``'linear'`` does not antialias, as trackers do not.
    """

    thread_safe = fusable = suits_either_order = True
    resizes = fixes_size = prefers_stacks = True

    def __init__(self, *, height: int, width: int, shrink: str = 'auto') -> None:
        check_choice('shrink', shrink, SHRINKS)
        self.height = check_count('height', height)
        self.width = check_count('width', width)
        self.shrink = shrink

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        size, shrink = (self.height, self.width), self.shrink
        return lambda row, image: resize(image, size, shrink)

    def _on_stack(self, images: np.ndarray, keys: np.ndarray, private: bool) -> np.ndarray | None:
        return images if images.shape[1:3] == (self.height, self.width) else None


@register(TRANSFORMS)
class ResizeShortEdge(ImageTransform):
    """Resize in proportion, so that the shorter side is ``size``, as ``ResizeImages`` does."""

    thread_safe = fusable = suits_either_order = resizes = True

    def __init__(self, size: int, shrink: str = 'auto') -> None:
        check_choice('shrink', shrink, SHRINKS)
        self.size = check_count('size', size)
        self.shrink = shrink

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        return lambda row, image: resize_short_edge(image, self.size, self.shrink)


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
        return lambda row, image: crop_centre(image, self.height, self.width, self.fill)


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
            return halve_and_resize(part, self.height, self.width)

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
