"""Transforms that move pixels. Each reads and writes ``img``, of any channel count."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ..errors import ConfigError, check_choice, check_count, check_probability
from ..keys import integers, uniform
from ..registry import TRANSFORMS, register
from .base import as_range, between, check_fill
from .stepwise import ImageTransform, Step

_UINT8, _CONSTANT = np.dtype(np.uint8), cv2.BORDER_CONSTANT


@register(TRANSFORMS)
class RandomFlipImages(ImageTransform):
    """Mirror each image with probability ``prob``, in the ``direction`` given."""

    thread_safe = fusable = suits_either_order = prefers_stacks = True

    def __init__(self, prob: float = 0.5, direction: str = 'horizontal') -> None:
        check_choice('direction', direction, ('horizontal', 'vertical'))
        self.prob = check_probability('prob', prob)
        self.direction = direction

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        chosen, axis = (uniform(keys) < self.prob).tolist(), int(self.direction == 'horizontal')

        def step(row: int, image: np.ndarray) -> np.ndarray:
            if not chosen[row]:
                return image
            return cv2.flip(image, axis) if image.dtype == _UINT8 else np.flip(image, axis).copy()

        return step

    def _mirrored_rows(self, keys: np.ndarray) -> list[bool] | None:
        return (uniform(keys) < self.prob).tolist() if self.direction == 'horizontal' else None

    def _on_stack(self, images: np.ndarray, keys: np.ndarray, private: bool) -> np.ndarray:
        images = images if private else images.copy()
        chosen, axis = uniform(keys) < self.prob, int(self.direction == 'horizontal')
        if images.ndim == 3:
            images[chosen] = np.flip(images[chosen], axis + 1)
        else:  # numpy is slow to reverse pixels of three bytes
            for image in map(images.__getitem__, chosen.nonzero()[0].tolist()):
                cv2.flip(image, axis, image)
        return images


@register(TRANSFORMS)
class RandomQuarterTurn(ImageTransform):
    """Turn each square image by 0, 90, 180 or 270 degrees."""

    thread_safe = fusable = suits_either_order = True

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        codes = (None, cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE)
        turns = integers(keys, 4).tolist()

        def step(row: int, image: np.ndarray) -> np.ndarray:
            if image.shape[0] != image.shape[1]:
                raise ConfigError(
                    f'RandomQuarterTurn needs square images, not {image.shape[:2]}. Resize first.'
                )
            return cv2.rotate(image, codes[turns[row]]) if turns[row] else image

        return step


@register(TRANSFORMS)
class RandomPadCrop(ImageTransform):
    """Pad every side by ``padding`` pixels of ``fill``, then crop back at a random place."""

    thread_safe = fusable = suits_either_order = True

    def __init__(self, padding: int = 10, fill: int = 0) -> None:
        self.padding = check_count('padding', padding, least=0)
        self.fill = check_fill(fill)

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        shifts = integers(keys, 2 * self.padding + 1, 2) - self.padding
        margins = np.maximum(np.hstack([shifts, -shifts]), 0).tolist()
        border = (self.fill // 1,) * 4

        def step(row: int, image: np.ndarray) -> np.ndarray:
            below, right, above, left = margins[row]  # what is cut on one side is added opposite
            kept = image[below : -above or None, right : -left or None]
            if kept.size and kept.dtype == _UINT8:
                return cv2.copyMakeBorder(kept, above, below, left, right, _CONSTANT, None, border)
            out = np.full(image.shape, self.fill, image.dtype)
            out[above : -below or None, left : -right or None] = kept
            return out

        return step


@register(TRANSFORMS)
class RandomAffineImages(ImageTransform):
    """Rotate, scale, shear and shift each image about its centre.

    Each range is (low, high), or one number for that much either way.

    Args:
        degrees: Rotation, counter-clockwise.
        translate: Shift along each axis, as a fraction of that side.
        scale: Zoom factor; one number means 1 ± it.
        shear: Horizontal shear, in degrees.
        stretch: Ratio of horizontal to vertical zoom; one number means 1 ± it.
        fill: The value of uncovered pixels.
    """

    thread_safe = fusable = suits_either_order = True

    def __init__(
        self,
        degrees: float | Sequence[float] = 0,
        translate: float | Sequence[float] = 0,
        scale: float | Sequence[float] = 0,
        shear: float | Sequence[float] = 0,
        stretch: float | Sequence[float] = 0,
        fill: int = 0,
    ) -> None:
        self.degrees = as_range('degrees', degrees)
        self.translate = as_range('translate', translate)
        self.scale = as_range('scale', scale, centre=1)
        self.shear = as_range('shear', shear)
        self.stretch = as_range('stretch', stretch, centre=1)
        self.fill = check_fill(fill)
        if min(self.scale[0], self.stretch[0]) <= 0:
            raise ConfigError('scale and stretch must stay above 0. Try scale=(0.8, 1.2).')

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        draws = uniform(keys, 6)
        angle = np.radians(between(self.degrees, draws[:, 0]))
        shear = np.tan(np.radians(between(self.shear, draws[:, 1])))
        zoom = between(self.scale, draws[:, 2])
        stretch = np.sqrt(between(self.stretch, draws[:, 3]))
        cos, sin, zoom_x, zoom_y = np.cos(angle), np.sin(angle), zoom * stretch, zoom / stretch
        matrices = np.empty((len(keys), 2, 3))
        matrices[:, 0, 0], matrices[:, 0, 1] = cos * zoom_x, (cos * shear + sin) * zoom_y
        matrices[:, 1, 0], matrices[:, 1, 1] = -sin * zoom_x, (cos - sin * shear) * zoom_y
        linear, shifts = matrices[:, :, :2].tolist(), between(self.translate, draws[:, 4:]).tolist()
        border = (self.fill,) * 4

        def step(row: int, image: np.ndarray) -> np.ndarray:
            (a, b), (c, d) = linear[row]
            height, width = image.shape[:2]
            x, y, matrix = (width - 1) / 2, (height - 1) / 2, matrices[row]
            matrix[0, 2] = x - (a * x + b * y) + shifts[row][0] * width
            matrix[1, 2] = y - (c * x + d * y) + shifts[row][1] * height
            return cv2.warpAffine(image, matrix, (width, height), borderValue=border)

        return step
