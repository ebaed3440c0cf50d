"""TrivialAugment and its fourteen operations, each a function of (image, strength, context)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import ConfigError, check_choice, check_probability
from ..keys import uniform
from ..registry import TRANSFORMS, register
from .base import check_fill, require_uint8
from .stepwise import ImageTransform, Step

_LEVELS = np.arange(256)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
_KEEP = np.pad([[1.0]], 1)
_STRENGTHS = 31


class Context(NamedTuple):
    rgb: bool
    fill: float


def _channels(image: np.ndarray) -> int:
    return 1 if image.ndim == 2 else image.shape[2]


def _grey_weights(image: np.ndarray, context: Context) -> np.ndarray:
    if (channels := _channels(image)) != 3:
        return np.full(channels, 1 / channels)
    return np.array([0.299, 0.587, 0.114])[:: 1 if context.rgb else -1]


def _warp(image: np.ndarray, matrix: list | np.ndarray, context: Context) -> np.ndarray:
    size, border = image.shape[1::-1], (context.fill,) * 4
    return cv2.warpAffine(image, np.asarray(matrix, float), size, borderValue=border)


def _rotate(image: np.ndarray, strength: float, context: Context) -> np.ndarray:
    centre = (image.shape[1] - 1) / 2, (image.shape[0] - 1) / 2
    return _warp(image, cv2.getRotationMatrix2D(centre, 135 * strength, 1), context)


def _colour(image: np.ndarray, strength: float, context: Context) -> np.ndarray:
    more = 0.99 * strength
    matrix = (1 + more) * np.eye(_channels(image)) - more * _grey_weights(image, context)
    return cv2.transform(image, matrix)


def _contrast(image: np.ndarray, strength: float, context: Context) -> np.ndarray:
    more = 0.99 * strength
    grey = _grey_weights(image, context) @ cv2.mean(image)[: _channels(image)]
    return cv2.addWeighted(image, 1 + more, image, 0, -more * grey)


def _sharpness(image: np.ndarray, strength: float, context: Context) -> np.ndarray:
    return cv2.filter2D(image, -1, _KEEP + 0.99 * strength * (_KEEP - _SMOOTH))


def _solarize(image: np.ndarray, strength: float, context: Context) -> np.ndarray:
    table = np.where(255 * (1 - abs(strength)) <= _LEVELS, 255 - _LEVELS, _LEVELS)
    return cv2.LUT(image, table.astype(np.uint8))


def _by_histogram(image: np.ndarray, table_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    counts = (cv2.calcHist([image], [at], None, [256], [0, 256]) for at in range(_channels(image)))
    tables = np.stack([table_of(count.ravel().astype(np.int64)) for count in counts], axis=1)
    return cv2.LUT(image, tables.clip(0, 255).astype(np.uint8)[None])


def _stretched(counts: np.ndarray) -> np.ndarray:
    low, high = np.flatnonzero(counts)[[0, -1]]
    return (_LEVELS - low) * 255 // (high - low) if low < high else _LEVELS


def _equalized(counts: np.ndarray) -> np.ndarray:
    share = counts[counts > 0][:-1].sum() // 255
    return (counts.cumsum() - counts + share // 2) // share if share else _LEVELS


# A strength is from -1 to 1.
OPERATIONS: dict[str, Callable[[np.ndarray, float, Context], np.ndarray]] = {
    'identity': lambda image, s, c: image,
    'shear_x': lambda image, s, c: _warp(image, [[1, -0.99 * s, 0], [0, 1, 0]], c),
    'shear_y': lambda image, s, c: _warp(image, [[1, 0, 0], [-0.99 * s, 1, 0]], c),
    'translate_x': lambda image, s, c: _warp(image, [[1, 0, int(32 * s)], [0, 1, 0]], c),
    'translate_y': lambda image, s, c: _warp(image, [[1, 0, 0], [0, 1, int(32 * s)]], c),
    'rotate': _rotate,
    'brightness': lambda image, s, c: cv2.convertScaleAbs(image, alpha=1 + 0.99 * s),
    'color': _colour,
    'contrast': _contrast,
    'sharpness': _sharpness,
    'posterize': lambda image, s, c: image & np.uint8(255 << round(6 * abs(s)) & 255),
    'solarize': _solarize,
    'autocontrast': lambda image, s, c: _by_histogram(image, _stretched),
    'equalize': lambda image, s, c: _by_histogram(image, _equalized),
}


@register(TRANSFORMS)
class TrivialAugmentImages(ImageTransform):
    """Apply one operation, drawn evenly, at one of 31 strengths (Müller and Hutter 2021).

    The operations and their ranges are those of torchvision's ``TrivialAugmentWide``, with
    bilinear warps. Images must be uint8.

    Args:
        prob: The share of images to change.
        exclude: Operations to leave out, such as ``('color', 'solarize')`` where colour tells the
            classes apart.
        fill: The value of uncovered pixels.
    """

    thread_safe = fusable = True

    def __init__(self, prob: float = 1.0, exclude: Sequence[str] = (), fill: int = 0) -> None:
        self.prob = check_probability('prob', prob)
        self.exclude = (exclude,) if isinstance(exclude, str) else tuple(exclude)
        self.fill = check_fill(fill)
        for name in self.exclude:
            check_choice('An operation to exclude', name, OPERATIONS)
        if set(self.exclude) == set(OPERATIONS):
            raise ConfigError('exclude leaves no operation. Remove TrivialAugmentImages instead.')

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        operations = [function for name, function in OPERATIONS.items() if name not in self.exclude]
        draws = uniform(keys, 4).tolist()

        def step(row: int, image: np.ndarray) -> np.ndarray:
            require_uint8(image, self)
            chance, which, level, sign = draws[row]
            if chance >= self.prob:
                return image
            strength = int(level * _STRENGTHS) / (_STRENGTHS - 1) * (1 if sign < 0.5 else -1)
            operation = operations[int(which * len(operations))]
            return operation(image, strength, Context(rgb[row], self.fill))

        return step
