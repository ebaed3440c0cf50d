"""Transforms that change the values in ``img``. Each also reads ``channel_order``."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from ..errors import ConfigError, check_probability
from ..keys import fold_each, uniform
from ..registry import TRANSFORMS, register
from .base import as_range, between, check_fill, require_uint8
from .stepwise import ImageTransform, Step

_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_YIQ_TO_RGB = np.linalg.inv(_RGB_TO_YIQ)
_GREY_WEIGHTS = _RGB_TO_YIQ[0, ::-1], _RGB_TO_YIQ[0]  # for BGR and for RGB
_ERASE_TRIES = 10
# What haematoxylin, eosin and DAB absorb of red, green and blue (Ruifrok and Johnston 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]]).T
_UNMIX = np.linalg.inv(_STAINS)
_DENSITIES = -np.log(np.arange(1, 257) / 256).astype(np.float32)


@register(TRANSFORMS)
class RandomColorJitter(ImageTransform):
    """Change brightness, contrast, saturation and hue, in one pass over the pixels.

    Args:
        brightness: Factor on all values: (low, high), or one number for 1 ± it.
        contrast: Factor on the distance from the image's mean grey.
        saturation: Factor on the distance from each pixel's grey.
        hue: Turn around the grey axis, in whole turns either way (at most 0.5).
        prob: The share of images to change.
    """

    thread_safe = fusable = True

    def __init__(
        self,
        brightness: float | Sequence[float] = 0,
        contrast: float | Sequence[float] = 0,
        saturation: float | Sequence[float] = 0,
        hue: float | Sequence[float] = 0,
        prob: float = 1.0,
    ) -> None:
        self.brightness = as_range('brightness', brightness, centre=1)
        self.contrast = as_range('contrast', contrast, centre=1)
        self.saturation = as_range('saturation', saturation, centre=1)
        self.hue = as_range('hue', hue)
        self.prob = check_probability('prob', prob)

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        draws = uniform(keys, 5)
        brightness, contrast, saturation = (
            between(bounds, draws[:, at]).clip(min=0)
            for at, bounds in enumerate((self.brightness, self.contrast, self.saturation))
        )
        turn = 2 * np.pi * between(self.hue, draws[:, 3])
        cos, sin = saturation * np.cos(turn), saturation * np.sin(turn)
        chroma = np.zeros((len(keys), 3, 3))
        chroma[:, 0, 0], chroma[:, 1, 1], chroma[:, 2, 2] = 1, cos, cos
        chroma[:, 1, 2], chroma[:, 2, 1] = sin, -sin
        mixes = _YIQ_TO_RGB @ chroma @ _RGB_TO_YIQ
        mixes = np.where(np.reshape(rgb, (-1, 1, 1)), mixes, mixes[:, ::-1, ::-1])
        matrices = np.empty((len(keys), 3, 4))
        matrices[:, :, :3] = mixes * contrast[:, None, None] * brightness[:, None, None]
        factors = list(zip(contrast.tolist(), brightness.tolist()))
        chosen = (draws[:, 4] < self.prob).tolist()

        def step(row: int, image: np.ndarray) -> np.ndarray:
            if not chosen[row]:
                return image
            (spread, gain), channels = factors[row], 1 if image.ndim == 2 else image.shape[2]
            if channels == 3:
                matrix, grey_weights = matrices[row], _GREY_WEIGHTS[rgb[row]]
            else:
                matrix = np.eye(channels, channels + 1) * spread * gain
                grey_weights = np.full(channels, 1 / channels)
            matrix[:, -1] = (1 - spread) * (grey_weights @ cv2.mean(image)[:channels]) * gain
            return cv2.transform(image, matrix)

        return step


@register(TRANSFORMS)
class RandomStainJitter(ImageTransform):
    """Vary how strongly a slide is stained, as laboratories do (Tellez et al. 2018).

    Each pixel's optical density is split into haematoxylin, eosin and a remainder (DAB), and each
    of the three is scaled and shifted by a draw of its own. Images must be uint8, in colour.

    Args:
        scale: Factor on each stain: (low, high), or one number for 1 ± it.
        shift: Added to each stain, in optical density by the natural logarithm.
        prob: The share of images to change.
    """

    thread_safe = fusable = True

    def __init__(
        self,
        scale: float | Sequence[float] = 0.05,
        shift: float | Sequence[float] = 0.05,
        prob: float = 1.0,
    ) -> None:
        self.scale = as_range('scale', scale, centre=1)
        self.shift = as_range('shift', shift)
        self.prob = check_probability('prob', prob)

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        draws = uniform(keys, 7)
        scales, shifts = between(self.scale, draws[:, :3]), between(self.shift, draws[:, 3:6])
        # From densities to the logarithm of the new values, for RGB.
        mixes = -(_STAINS * scales[:, None]) @ _UNMIX
        offsets = np.log(256) - (_STAINS * shifts[:, None]).sum(axis=2, keepdims=True)
        matrices = np.concatenate([mixes, offsets], axis=2)
        reversed_matrices = matrices[:, ::-1][:, :, [2, 1, 0, 3]]
        chosen = (draws[:, 6] < self.prob).tolist()

        def step(row: int, image: np.ndarray) -> np.ndarray:
            require_uint8(image, self)
            if image.shape[2:] != (3,):
                raise ConfigError(f'RandomStainJitter needs three channels, not {image.shape}.')
            if not chosen[row]:
                return image
            matrix = (matrices if rgb[row] else reversed_matrices)[row]
            light = cv2.exp(cv2.transform(cv2.LUT(image, _DENSITIES), matrix))
            return cv2.addWeighted(light, 1, light, 0, -1, dtype=cv2.CV_8U)

        return step


@register(TRANSFORMS)
class RandomEraseImages(ImageTransform):
    """Cover one rectangle of each chosen image (Zhong et al. 2017).

    Args:
        prob: The share of images to change.
        area: The rectangle's share of the image, as (low, high).
        aspect: Its height over its width, as (low, high).
        fill: One value, or an RGB colour. The default is ImageNet's mean.
    """

    thread_safe = fusable = suits_either_order = True

    def __init__(
        self,
        prob: float = 0.5,
        area: Sequence[float] = (0.02, 0.4),
        aspect: Sequence[float] = (0.3, 3.33),
        fill: float | Sequence[float] = (124, 116, 104),
    ) -> None:
        self.prob = check_probability('prob', prob)
        self.area = as_range('area', area)
        self.aspect = as_range('aspect', aspect)
        self.fill = check_fill(fill, colour=True)
        if self.area[0] <= 0 or self.aspect[0] <= 0:
            raise ConfigError('area and aspect must be (low, high) pairs above 0.')

    def plan(self, keys: np.ndarray, rgb: list[bool]) -> Step:
        draws = uniform(keys, 3).tolist()
        for_area, for_aspect = uniform(fold_each(keys, (1, 2)), _ERASE_TRIES)
        shares = between(self.area, for_area).item
        log_aspect = between(tuple(np.log(self.aspect)), for_aspect)
        tall, wide = np.exp(log_aspect).item, np.exp(-log_aspect).item
        line_of = functools.cache(self._line)

        def step(row: int, image: np.ndarray) -> np.ndarray:
            chance, down, right = draws[row]
            if chance >= self.prob:
                return image
            rows, columns = image.shape[:2]
            for at in range(row * _ERASE_TRIES, (row + 1) * _ERASE_TRIES):
                area = shares(at) * (rows * columns)
                height, width = round(math.sqrt(area * tall(at))), round(math.sqrt(area * wide(at)))
                if height < rows and width < columns:
                    break
            else:
                return image
            top, left = int(down * (rows - height + 1)), int(right * (columns - width + 1))
            out = image if image.flags.writeable else image.copy()
            line = line_of(image.shape[1:], image.dtype, rgb[row])
            out[top : top + height, left : left + width] = line[:width]
            return out

        return step

    def _line(self, shape: tuple[int, ...], dtype: np.dtype, rgb: bool) -> np.ndarray:
        """One line of the colour, which numpy repeats many times faster than a pixel."""
        colour, line = np.full(3, self.fill), np.empty(shape, dtype)
        line[:] = colour[:: 1 if rgb else -1] if shape[1:] == (3,) else colour.mean()
        return line
