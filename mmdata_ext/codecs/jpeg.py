"""The fast way through an ordinary JPEG file. Any other is left to Pillow."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image

Colours = Literal['GRAY', 'BGR', 'RGB']

_SHORT_HEADER_BYTES = 4096
_END = b'\xff\xd9'
_LOST_PIXELS = re.compile('premature end of data|bad Huffman|bad arithmetic|instead of RST')
# Zeros decode as pixels, so the decoder only notices that it is out of step. A flat picture has
# such runs too, which is why they count only together with a complaint.
_ZEROED = bytes(32)


class JpegHeader(NamedTuple):
    """The size as stored, the EXIF orientation (1 to 8), and where the height and pixels are."""

    height: int
    width: int
    orientation: int
    height_at: int
    scan_at: int


# The bytes up to the pixels, and what they say. Crops of one size from one program share them.
_latest: tuple[bytes, JpegHeader] | None = None


def read_header(data: bytes) -> JpegHeader | None:
    """None unless this is an 8-bit grey or colour JPEG."""
    global _latest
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
    header = JpegHeader(height, width, _orientation(exif) if exif else 1, frame_at + 1, at)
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


def decode(data: bytes, header: JpegHeader, colours: Colours, factor: int) -> np.ndarray | None:
    """The pixels as stored, at 1, 1/2, 1/4 or 1/8 of their size, rounded up. None if it fails."""
    height, width = -(-header.height // factor), -(-header.width // factor)
    least = (height, width) if factor > 1 else (0, 0)  # a tiny image keeps its size at 7/8
    try:
        pixels = simplejpeg.decode_jpeg(data, colours, False, False, *least, factor)
    except ValueError:
        return None
    if pixels.shape[:2] != (height, width):
        return None
    return pixels[..., 0] if colours == 'GRAY' else pixels


def decode_top(
    data: bytes, header: JpegHeader, colours: Colours, factor: int, needed: int
) -> np.ndarray | None:
    """Like ``decode``, but only the first ``needed`` rows are defined. None if that saves nothing.

    The decoder is told that the image ends there, and skips the rest as stray bytes.
    """
    height, width = -(-header.height // factor), -(-header.width // factor)
    rows = needed + 2  # colour is interpolated from the rows below
    # The decoder picks its scale from the sizes, and a tiny image's fit several.
    if rows >= height or max(rows, width) < 8:
        return None
    if not data.endswith(_END) or data.find(_ZEROED, header.scan_at) >= 0:
        return None  # only decoding all of it shows whether it is damaged
    at, whole = header.height_at, memoryview(data)
    short = b''.join([whole[:at], (rows * factor).to_bytes(2, 'big'), whole[at + 2 :]])
    pixels = np.empty((height, width) if colours == 'GRAY' else (height, width, 3), np.uint8)
    try:
        top = simplejpeg.decode_jpeg(short, colours, False, False, rows, width, factor, pixels)
    except ValueError as complaint:  # made after decoding
        return pixels if 'extraneous' in str(complaint) else None
    return pixels if top.shape[:2] == (rows, width) else None


def require_all_pixels(data: bytes) -> None:
    """Raise ``ValueError`` if the decoder meets damage, which Pillow would paint over."""
    try:
        simplejpeg.decode_jpeg(data, 'GRAY', min_factor=8, min_height=1, min_width=1)
    except ValueError as complaint:
        header = read_header(data)
        start = header.scan_at if header else data.rfind(b'\xff\xda')
        scan, end, _ = data[start:].partition(_END)
        is_zeroed = _ZEROED in (scan.rstrip(b'\0') if end else scan)  # some cameras pad with zeros
        is_out_of_step = re.search('corrupt|premature', str(complaint), re.IGNORECASE)
        if _LOST_PIXELS.search(str(complaint)) or (is_zeroed and is_out_of_step):
            raise ValueError(f'some of its pixels are lost ({complaint})') from None
