"""The fast way through an ordinary PNG file. Any other is left to Pillow."""

from __future__ import annotations

import struct

import cv2
import numpy as np

_START = b'\x89PNG\r\n\x1a\n\0\0\0\rIHDR'
_GREY, _RGB = 0, 2
# Any other chunk may hold transparency, frames or an orientation.
_HARMLESS = {b'IHDR', b'IDAT', b'pHYs', b'gAMA', b'cHRM', b'sRGB', b'tIME', b'bKGD'}


def decode(data: bytes, gray: bool, most_pixels: int) -> np.ndarray | None:
    """Grey or BGR pixels. None unless the file is complete, 8-bit, and holds only pixels."""
    if not data.startswith(_START) or len(data) < 33:
        return None
    width, height, depth, colour = struct.unpack_from('>IIBB', data, len(_START))
    # OpenCV turns colour to grey with other rounding than Pillow.
    if depth != 8 or colour not in (_GREY, _GREY if gray else _RGB) or width * height > most_pixels:
        return None
    at = 8
    while data[at + 4 : at + 8] in _HARMLESS:
        at += 12 + int.from_bytes(data[at : at + 4], 'big')
    if data[at + 4 : at + 8] != b'IEND':
        return None
    flags = cv2.IMREAD_GRAYSCALE if gray else cv2.IMREAD_COLOR
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
