"""Transforms that move pixels. Each reads and writes ``img``, of any channel count."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ..core.batch import Batch
from ..errors import ConfigError, check_choice, check_count, check_probability
from ..keys import integers, uniform
from ..registry import TRANSFORMS, register
from .base import BatchTransform, as_range, between, check_fill, images_of, map_images


@register(TRANSFORMS)
class ResizeImages(BatchTransform):
    """Resize to one size: by area when both sides shrink, else bilinear. Sets ``img_shape``."""

    keeps_private = True

    def __init__(self, *, height: int, width: int) -> None:
        self.height = check_count('height', height)
        self.width = check_count('width', width)

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        def draw(row: int, image: np.ndarray, out: np.ndarray) -> None:
            shrinks = image.shape[0] >= self.height and image.shape[1] >= self.width
            method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
            cv2.resize(image, (self.width, self.height), dst=out, interpolation=method)

        images, size = images_of(batch, self), (self.height, self.width)
        if not isinstance(images, np.ndarray) or images.shape[1:3] != size:
            batch['img'] = map_images(images, draw, size)
        batch['img_shape'] = [size] * len(images)
        return batch


@register(TRANSFORMS)
class RandomFlipImages(BatchTransform):
    """Mirror each image with probability ``prob``, in the ``direction`` given."""

    keeps_private = True

    def __init__(self, prob: float = 0.5, direction: str = 'horizontal') -> None:
        check_choice('direction', direction, ('horizontal', 'vertical'))
        self.prob = check_probability('prob', prob)
        self.direction = direction

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        batch['img'] = images_of(batch, self).copy()
        return self._apply_in_place(batch, keys)

    def _apply_in_place(self, batch: Batch, keys: np.ndarray) -> Batch:
        images, chosen = images_of(batch, self), uniform(keys) < self.prob
        axis = int(self.direction == 'horizontal')
        if not isinstance(images, np.ndarray):
            batch['img'] = [np.flip(i, axis).copy() if c else i for i, c in zip(images, chosen)]
        elif images.ndim == 3:
            images[chosen] = np.flip(images[chosen], axis + 1)
        else:  # numpy is slow to reverse pixels of three bytes
            for row in np.flatnonzero(chosen).tolist():
                cv2.flip(images[row], axis, dst=images[row])
        return batch


@register(TRANSFORMS)
class RandomQuarterTurn(BatchTransform):
    """Turn each square image by 0, 90, 180 or 270 degrees."""

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        codes = (None, cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE)
        turns = integers(keys, 4).tolist()

        def draw(row: int, image: np.ndarray, out: np.ndarray) -> None:
            if image.shape[0] != image.shape[1]:
                raise ConfigError(
                    f'RandomQuarterTurn needs square images, not {image.shape[:2]}. Resize first.'
                )
            if turns[row]:
                cv2.rotate(image, codes[turns[row]], dst=out)
            else:
                out[:] = image

        batch['img'] = map_images(images_of(batch, self), draw)
        return batch


@register(TRANSFORMS)
class RandomPadCrop(BatchTransform):
    """Pad every side by ``padding`` pixels of ``fill``, then crop back at a random place."""

    def __init__(self, padding: int = 10, fill: int = 0) -> None:
        self.padding = check_count('padding', padding, least=0)
        self.fill = check_fill(fill)

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        shifts = (integers(keys, 2 * self.padding + 1, 2) - self.padding).tolist()

        def draw(row: int, image: np.ndarray, out: np.ndarray) -> None:
            down, right = shifts[row]
            height, width = image.shape[:2]
            out.fill(self.fill)
            kept = image[_overlap(down, height), _overlap(right, width)]
            out[_overlap(-down, height), _overlap(-right, width)] = kept

        batch['img'] = map_images(images_of(batch, self), draw)
        return batch


def _overlap(shift: int, size: int) -> slice:
    return slice(max(shift, 0), max(size + min(shift, 0), 0))


@register(TRANSFORMS)
class RandomAffineImages(BatchTransform):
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

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        images, draws = images_of(batch, self), uniform(keys, 6)
        angle = np.radians(between(self.degrees, draws[:, 0]))
        shear = np.tan(np.radians(between(self.shear, draws[:, 1])))
        zoom, stretch = (
            between(self.scale, draws[:, 2]),
            np.sqrt(between(self.stretch, draws[:, 3])),
        )
        cos, sin, zoom_x, zoom_y = np.cos(angle), np.sin(angle), zoom * stretch, zoom / stretch
        matrices = np.empty((len(keys), 2, 3))
        matrices[:, 0, 0], matrices[:, 0, 1] = cos * zoom_x, (cos * shear + sin) * zoom_y
        matrices[:, 1, 0], matrices[:, 1, 1] = -sin * zoom_x, (cos - sin * shear) * zoom_y
        sizes = np.array([image.shape[1::-1] for image in images])
        centres = (sizes - 1) / 2
        moved = (matrices[:, :, :2] * centres[:, None]).sum(axis=2)
        matrices[:, :, 2] = centres - moved + between(self.translate, draws[:, 4:]) * sizes

        def draw(row: int, image: np.ndarray, out: np.ndarray) -> None:
            size = image.shape[1::-1]
            cv2.warpAffine(image, matrices[row], size, dst=out, borderValue=(self.fill,) * 4)

        batch['img'] = map_images(images, draw)
        return batch
