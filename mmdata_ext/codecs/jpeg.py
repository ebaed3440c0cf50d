"""The fast way through an ordinary JPEG file. Any other is left to Pillow."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from ..errors import warn

Colours = Literal['GRAY', 'BGR', 'RGB']

_OPENCV_FLAGS = {
    1: (cv2.IMREAD_COLOR, cv2.IMREAD_GRAYSCALE),
    2: (cv2.IMREAD_REDUCED_COLOR_2, cv2.IMREAD_REDUCED_GRAYSCALE_2),
    4: (cv2.IMREAD_REDUCED_COLOR_4, cv2.IMREAD_REDUCED_GRAYSCALE_4),
    8: (cv2.IMREAD_REDUCED_COLOR_8, cv2.IMREAD_REDUCED_GRAYSCALE_8),
}
_SHORT_HEADER_BYTES = 4096
_reported_damage: set[str] = set()


class JpegHeader(NamedTuple):
    """The size as stored, and the EXIF orientation (1 to 8), and where the file has the height."""

    height: int
    width: int
    orientation: int
    height_at: int


# The bytes up to the pixels, and what they say. Crops of one size from one program share them.
_latest: tuple[bytes, JpegHeader] | None = None


def read_header(data: bytes) -> JpegHeader | None:
    """None unless this is a complete 8-bit grey or colour JPEG."""
    global _latest
    if data[-2:] != b'\xff\xd9':
        return None
    if (latest := _latest) and data.startswith(latest[0]):
        return latest[1]
    if data[:2] != b'\xff\xd8':
        return None
    at, last, exif, frame_at = 2, len(data) - 10, b'', 0
    while at < last and data[at] == 0xFF and (marker := data[at + 1]) != 0xDA:
        end = at + 2 + (data[at + 2] << 8 | data[at + 3])
        if 0xC0 <= marker <= 0xC2:
            frame_at = frame_at or at + 4
        elif marker == 0xE1 and data[at + 4 : at + 10] == b'Exif\0\0':
            exif = exif or data[at + 4 : end]
        at = end
    frame = data[frame_at : frame_at + 6]
    if not frame_at or frame[0] != 8 or frame[5] not in (1, 3):
        return None
    height, width = frame[1] << 8 | frame[2], frame[3] << 8 | frame[4]
    if not height * width:
        return None
    header = JpegHeader(height, width, _orientation(exif) if exif else 1, frame_at + 1)
    if data.startswith(b'\xff\xda', at, _SHORT_HEADER_BYTES):
        _latest = data[: at + 2], header
    return header


def _orientation(segment: bytes) -> int:
    exif = Image.Exif()
    try:
        exif.load(segment)
        value = exif.get(ExifTags.Base.Orientation)
    except Exception:  # Pillow's parser raises many types, and the pixels are still good
        return 1
    return int(value) if value and value in range(1, 9) else 1


def decode(
    data: bytes, name: str, header: JpegHeader, colours: Colours, factor: int
) -> np.ndarray | None:
    """The pixels as stored, at 1, 1/2, 1/4 or 1/8 of their size, rounded up. None if it fails."""
    height, width = -(-header.height // factor), -(-header.width // factor)
    gray = colours == 'GRAY'
    try:
        if factor == 1:
            pixels = simplejpeg.decode_jpeg(data, colours)
        else:
            pixels = simplejpeg.decode_jpeg(data, colours, False, False, height, width, factor)
        if pixels.shape[:2] == (height, width):
            return pixels[..., 0] if gray else pixels
        complaint = ''
    except ValueError as error:
        complaint = str(error)
    # OpenCV takes unusual chroma layouts too, and decodes past damage.
    flags = _OPENCV_FLAGS[factor][gray] | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None or pixels.shape[:2] != (height, width):
        return None
    if re.search('corrupt|premature', complaint, re.IGNORECASE):
        _report_damage(name, complaint)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if colours == 'RGB' else pixels


def decode_top(
    data: bytes, header: JpegHeader, colours: Colours, factor: int, needed: int
) -> np.ndarray | None:
    """Like ``decode``, but only the first ``needed`` rows are defined. None if that saves nothing.

    The decoder is told that the image ends there, and skips the rest as stray bytes.
    """
    height, width = -(-header.height // factor), -(-header.width // factor)
    rows = needed + 2  # colour is interpolated from the rows below
    if rows >= height:
        return None
    at, whole = header.height_at, memoryview(data)
    short = b''.join([whole[:at], (rows * factor).to_bytes(2, 'big'), whole[at + 2 :]])
    pixels = np.empty((height, width) if colours == 'GRAY' else (height, width, 3), np.uint8)
    try:
        top = simplejpeg.decode_jpeg(
            short, colours, False, False, rows, width, factor, pixels, False
        )
    except ValueError:
        return None
    return pixels if top.shape[:2] == (rows, width) else None


def _report_damage(name: str, complaint: str) -> None:
    kind = re.sub(r'0x\w+|\d+', '', complaint)
    if kind not in _reported_damage:
        _reported_damage.add(kind)
        warn(
            f'The image {name} is damaged ({complaint}), so some of its pixels may be wrong. '
            'It is used as it decodes, and so is any other with this fault.'
        )
