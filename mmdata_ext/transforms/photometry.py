"""Transforms that change the values in ``img``. Each also reads ``channel_order``."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ..core.batch import Batch
from ..errors import ConfigError, check_probability
from ..keys import fold, uniform
from ..registry import TRANSFORMS, register
from .base import BatchTransform, as_range, between, check_fill, images_of, is_rgb, map_images

_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_YIQ_TO_RGB = np.linalg.inv(_RGB_TO_YIQ)
_ERASE_TRIES = 10


@register(TRANSFORMS)
class RandomColorJitter(BatchTransform):
    """Change brightness, contrast, saturation and hue, in one pass over the pixels.

    Args:
        brightness: Factor on all values: (low, high), or one number for 1 ± it.
        contrast: Factor on the distance from the image's mean grey.
        saturation: Factor on the distance from each pixel's grey.
        hue: Turn around the grey axis, in whole turns either way (at most 0.5).
        prob: The share of images to change.
    """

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

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        images, rgb, draws = images_of(batch, self), is_rgb(batch), uniform(keys, 5)
        brightness, contrast, saturation = (
            between(bounds, draws[:, at]).clip(min=0)
            for at, bounds in enumerate((self.brightness, self.contrast, self.saturation))
        )
        turn = 2 * np.pi * between(self.hue, draws[:, 3])
        cos, sin = saturation * np.cos(turn), saturation * np.sin(turn)

        def draw(row: int, image: np.ndarray, out: np.ndarray) -> None:
            if draws[row, 4] >= self.prob:
                out[:] = image
                return
            channels = 1 if image.ndim == 2 else image.shape[2]
            mix, grey_weights = np.eye(channels), np.full(channels, 1 / channels)
            if channels == 3:
                chroma = np.array([[1, 0, 0], [0, cos[row], sin[row]], [0, -sin[row], cos[row]]])
                order = slice(None, None, 1 if rgb[row] else -1)
                mix = (_YIQ_TO_RGB @ chroma @ _RGB_TO_YIQ)[order, order]
                grey_weights = _RGB_TO_YIQ[0, order]
            matrix = np.empty((channels, channels + 1))
            matrix[:, :-1] = mix * contrast[row]
            matrix[:, -1] = (1 - contrast[row]) * (grey_weights @ cv2.mean(image)[:channels])
            cv2.transform(image, matrix * brightness[row], dst=out)

        batch['img'] = map_images(images, draw)
        return batch


@register(TRANSFORMS)
class RandomEraseImages(BatchTransform):
    """Cover one rectangle of each chosen image (Zhong et al. 2017).

    Args:
        prob: The share of images to change.
        area: The rectangle's share of the image, as (low, high).
        aspect: Its height over its width, as (low, high).
        fill: One value, or an RGB colour. The default is ImageNet's mean.
    """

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

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        images, rgb, draws = images_of(batch, self), is_rgb(batch), uniform(keys, 3)
        sizes = np.array([image.shape[:2] for image in images])
        area = between(self.area, uniform(fold(keys, 1), _ERASE_TRIES)) * sizes.prod(1)[:, None]
        log_aspect = between(tuple(np.log(self.aspect)), uniform(fold(keys, 2), _ERASE_TRIES))
        tries = np.sqrt(area[..., None] * np.exp(log_aspect[..., None] * [1, -1])).round()
        fits = (tries < sizes[:, None]).all(axis=2)
        boxes = tries[np.arange(len(keys)), fits.argmax(axis=1)].astype(int)
        corners = (draws[:, 1:] * (sizes - boxes + 1)).astype(int)
        chosen = (draws[:, 0] < self.prob) & fits.any(axis=1)
        colour = np.broadcast_to(self.fill, 3)

        def draw(row: int, image: np.ndarray, out: np.ndarray) -> None:
            out[:] = image
            if chosen[row]:
                (top, left), (height, width) = corners[row], boxes[row]
                fill = (
                    colour.mean() if image.shape[2:] != (3,) else colour[:: 1 if rgb[row] else -1]
                )
                out[top : top + height, left : left + width] = fill

        batch['img'] = map_images(images, draw)
        return batch
