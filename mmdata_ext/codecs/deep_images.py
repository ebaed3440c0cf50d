"""Bring images of more than 8 bits a channel, and those with transparency, to plain 8 bits."""

from __future__ import annotations

import io
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

PixelRange = Sequence[float] | np.ndarray
"""The values that become black and white."""

_MOST_BANDS = 4


def deep_channels(data: bytes, most_pixels: int) -> np.ndarray | None:
    """The grey, RGB or RGBA values of a deep PNG or TIFF. Pillow has no mode for most of them."""
    if data[:4] in TiffImagePlugin.PREFIXES:
        tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2] == 43 else 8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        if (bands := tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)) > _MOST_BANDS:
            raise ValueError(f'it has {bands} bands, and only 1, 3 or 4 channels can be read')
        if tags[TiffImagePlugin.IMAGEWIDTH] * tags[TiffImagePlugin.IMAGELENGTH] > most_pixels:
            raise Image.DecompressionBombError
        # OpenCV would mix up the channels of a file that stores them one after the other.
        is_mixed = bands > 1 and tags.get(TiffImagePlugin.PLANAR_CONFIGURATION, 1) != 1
        if is_mixed or max(tags.get(TiffImagePlugin.BITSPERSAMPLE, [1])) <= 8:
            return None
    elif not data.startswith(b'\x89PNG') or data[24:25] != b'\x10':
        return None
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.shape[2:] not in ((), (3,), (4,)):
        return None
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]


def scaled(values: np.ndarray, pixel_range: PixelRange | None = None) -> Image.Image:
    """To 8 bits. With no range, white is the first of the usual whites that no value exceeds."""
    if values.shape[2:] == (4,):
        parts = scaled(values[..., :3], pixel_range), scaled(values[..., 3])
        return Image.fromarray(np.dstack(list(map(np.asarray, parts))))
    whites = (1, 255, 65535) if values.dtype.kind == 'f' else (65535,)
    values = np.nan_to_num(np.asarray(values, np.float32))
    if pixel_range is None:
        peak = float(values.max())
        pixel_range = 0, next((white for white in whites if peak <= white), peak)
    low, high = map(float, pixel_range)
    shares = (np.clip(values, low, high) - low) / (high - low)
    return Image.fromarray(np.rint(shares * 255).astype(np.uint8))


def to_8_bits(image: Image.Image, pixel_range: PixelRange | None) -> Image.Image:
    """Pillow's own conversion clips deep values and ignores transparency."""
    if image.mode[0] in 'IF':
        return scaled(np.asarray(image), pixel_range)
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new('RGBA', image.size, 'white'), image.convert('RGBA'))
    return image
