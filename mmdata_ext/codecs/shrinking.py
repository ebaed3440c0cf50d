"""Shrink an encoded image to a longest side."""

from __future__ import annotations

import io
import math

import cv2
import simplejpeg
from PIL import Image

from ..storage.shard_writing import Content
from .deep_images import PixelRange
from .images import decode_image

JPEG_QUALITY = 92

_LOSSLESS = ('png', 'bmp', 'gif', 'pbm', 'pgm', 'pnm', 'ppm', 'tga', 'tif', 'tiff')


def _sides(data: bytes) -> tuple[int, int] | None:
    """The shorter and the longer, from the header alone."""
    try:
        width, height = Image.open(io.BytesIO(data), formats=('JPEG', 'PNG', 'WEBP')).size
    except Exception:  # decoding says what is wrong, if anything is
        return None
    return min(width, height), max(width, height)


def shrink(
    original: Content, name: str, max_side: int, pixel_range: PixelRange | None = None
) -> Content:
    """An image that is small enough stays as it is. A lossless one becomes a PNG."""
    sides = _sides(original.data)
    if sides and sides[1] <= max_side:
        return original
    least = math.ceil(sides[0] * max_side / sides[1]) if sides else None
    pixels, (height, width) = decode_image(
        original.data, name, at_least=(least, least) if least else None, pixel_range=pixel_range
    )
    if (longest := max(height, width)) <= max_side:
        return original
    size = max(round(width * max_side / longest), 1), max(round(height * max_side / longest), 1)
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    scale = size[0] / width, size[1] / height
    if original.suffix in _LOSSLESS:
        return Content(cv2.imencode('.png', pixels)[1].tobytes(), 'png', scale)
    return Content(simplejpeg.encode_jpeg(pixels, JPEG_QUALITY, 'BGR', '420'), 'jpg', scale)
