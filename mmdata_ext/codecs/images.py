"""Decode image files of any common format to upright 8-bit pixels."""

from __future__ import annotations

import io
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import DataError, MMDataError, import_extra, warn
from ..storage.files import StrPath
from ..storage.stores import MAX_IMAGE_BYTES, read_bytes, walk_files
from . import jpeg, png
from .deep_images import PixelRange, deep_channels, scaled, to_8_bits

MAX_IMAGE_PIXELS = 150_000_000

IMAGE_SUFFIXES = tuple(
    '.avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm '  # noqa: SIM905
    '.tga .tif .tiff .webp'.split()
)

Size = tuple[int, int]
Box = Sequence[float] | np.ndarray
RowsNeeded = Callable[[int, int], int]
"""From an image's height and width to how many of its rows, from the top, will be looked at."""
_Span = tuple[int, int]

# Listing them keeps Pillow away from formats such as EPS, which run another program.
_FORMATS = ('JPEG', 'PNG', 'BMP', 'GIF', 'TIFF', 'WEBP', 'PPM', 'JPEG2000', 'AVIF', 'HEIF', 'TGA')
_HEIF_BRANDS = (b'ftypheic', b'ftypheix', b'ftypmif1', b'ftypmsf1', b'ftyphevc')
# For each EXIF orientation: swap the axes, then reverse the rows, then reverse the columns.
_TURNS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1)}
_TURNS |= {1: (0, 0, 0), 8: (1, 1, 0)}
# A reduced image keeps this many pixels for each one asked for, and more where its edges fall
# between pixels. With fewer, fine textures come out below 33 dB of the full decoding.
_HEADROOM, _HEADROOM_FOR_SHIFT = 1.7, 1.2

_latest = threading.local()


class OutOfMemory(MMDataError, MemoryError):
    """Not a ``DataError``: the picture is good, so ``skip_broken`` must not pass over it."""


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def find_images(folder: StrPath) -> list[str]:
    """Relative paths of the images below ``folder``. The log names what else is there."""
    files = list(walk_files(folder))
    others = [name for name in files if not is_image_name(name)]
    if others:
        warn(f'{folder}: left out {len(others)} file(s) that are not images, such as {others[0]}.')
    return [name for name in files if is_image_name(name)]


def read_encoded(path: str) -> bytes:
    return read_bytes(path, 'image', MAX_IMAGE_BYTES, 'Check data_root, data_prefix and the list.')


def read_image(
    path: str, gray: bool = False, at_least: Size | None = None, box: Box | None = None
) -> np.ndarray:
    """An (H, W, 3) BGR or (H, W) grey uint8 array.

    EXIF orientation is applied, 16-bit values are scaled, and transparency is put on white.

    Args:
        path: A file in any store.
        gray: Give one channel.
        at_least: (height, width). The result may be smaller than the file's image, in the same
            proportions, but is never made smaller than this.
        box: Keep only (left, top, right, bottom), in pixels of the full upright image. It is cut
            at the image's edges. Four NaNs mean the whole image.
    """
    return decode_image(read_encoded(path), path, gray, at_least, box)[0]


def decode_image(
    data: bytes,
    name: str,
    gray: bool = False,
    at_least: Size | None = None,
    box: Box | None = None,
    rows_needed: RowsNeeded | None = None,
    rgb: bool = False,
    pixel_range: PixelRange | None = None,
) -> tuple[np.ndarray, Size]:
    """As :func:`read_image`, from a file's bytes, which errors call ``name``.

    Also returns the (height, width) that the pixels would have without ``at_least``. With
    ``rows_needed``, the other rows may be left undefined. ``rgb`` gives RGB in place of BGR.
    ``pixel_range`` has the values of black and white in a file of more than 8 bits.
    """
    colours: jpeg.Colours = 'GRAY' if gray else 'RGB' if rgb else 'BGR'
    try:
        header = jpeg.read_header(data)
        if header and header.height * header.width <= MAX_IMAGE_PIXELS:
            if decoded := _decode_jpeg(data, name, header, colours, at_least, box, rows_needed):
                return decoded
        elif (pixels := _decode_once(box, png.decode, data, gray, MAX_IMAGE_PIXELS)) is not None:
            view = _View(name, pixels.shape[0], pixels.shape[1], 1, box, at_least)
            part = view.cut(pixels, 1)
            return cv2.cvtColor(part, cv2.COLOR_BGR2RGB) if colours == 'RGB' else part, view.size
        return _decode_with_pillow(data, name, colours, at_least, box, pixel_range)
    except Exception as error:
        if is_out_of_memory(error):
            raise out_of_memory(name) from error
        raise


def _decode_jpeg(
    data: bytes,
    name: str,
    header: jpeg.JpegHeader,
    colours: jpeg.Colours,
    at_least: Size | None,
    box: Box | None,
    rows_needed: RowsNeeded | None,
) -> tuple[np.ndarray, Size] | None:
    as_stored = box is None and header.orientation == 1
    view = None if as_stored and at_least is None else _View(name, *header[:3], box, at_least)
    factor, pixels = view.factor if view else 1, None
    if rows_needed and as_stored:
        rows = rows_needed(round(header.height / factor), round(header.width / factor))
        pixels = jpeg.decode_top(data, header, colours, factor, rows)
    if pixels is None:
        pixels = _decode_once(box, jpeg.decode, data, header, colours, factor)
    if pixels is None:
        return None
    return (view.cut(pixels, factor), view.size) if view else (pixels, header[:2])


def _decode_once(box: Box | None, decode: Callable, data: bytes, *settings: Any) -> Any:
    """Decode, unless this thread's last box was in the same file, as the boxes of a frame are."""
    if box is None:
        return decode(data, *settings)
    if getattr(_latest, 'data', None) != data:
        _latest.data, _latest.pixels = data, {}
    if settings not in _latest.pixels:
        _latest.pixels[settings] = pixels = decode(data, *settings)
        if pixels is not None:
            pixels.flags.writeable = False
    return _latest.pixels[settings]


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, cv2.error):
        return 'Insufficient memory' in str(error) or 'bad_alloc' in str(error)
    return isinstance(error, MemoryError)


def out_of_memory(name: str) -> OutOfMemory:
    return OutOfMemory(
        f'Ran out of memory while reading the image {name}. The file is not at fault. Use fewer '
        'workers or a smaller batch, or decode less with LoadImages(at_least=(height, width)).'
    )


class _View:
    """Which part of a stored image is wanted, and by what factor it may be reduced."""

    def __init__(
        self,
        name: str,
        height: int,
        width: int,
        orientation: int,
        box: Box | None,
        at_least: Size | None,
    ) -> None:
        self._turn = swapped, *mirrored = _TURNS[orientation]
        order = -1 if swapped else 1
        sides = (height, width)[::order]
        spans = spans_of(box, sides[0], sides[1], name)
        self.size = spans[0][1] - spans[0][0], spans[1][1] - spans[1][0]
        self._spans = [
            (side - stop, side - start) if mirror else (start, stop)
            for (start, stop), side, mirror in zip(spans, sides, mirrored)
        ][::order]
        self.factor = 1
        for factor in (2, 4, 8) if at_least else ():
            if all(map(_has_headroom, self._spans, (at_least or ())[::order], (factor, factor))):
                self.factor = factor

    def cut(self, pixels: np.ndarray, reduced_by: int) -> np.ndarray:
        """The upright part, from the stored pixels that a decoder has ``reduced_by`` so much."""
        rows, columns = (slice(*(round(at / reduced_by) for at in span)) for span in self._spans)
        part = pixels[rows, columns]
        if reduced_by < self.factor:
            size = [round(side * reduced_by / self.factor) for side in part.shape[1::-1]]
            part = cv2.resize(part, size, interpolation=cv2.INTER_AREA)
        swapped, reverse_rows, reverse_columns = self._turn
        if swapped:
            part = cv2.transpose(part)
        if reverse_rows or reverse_columns:
            part = cv2.flip(part, reverse_columns - 2 * (reverse_rows & reverse_columns))
        # A copy, so that a small box does not hold on to the whole photograph.
        is_shared = part.size < pixels.size or not part.flags.writeable
        return part.copy() if part.base is not None and is_shared else part


def _has_headroom(span: _Span, wanted: int, factor: int) -> bool:
    start, stop = span[0] / factor, span[1] / factor
    shift = abs(start - round(start)) + abs(stop - round(stop))
    return stop - start >= wanted * (_HEADROOM + _HEADROOM_FOR_SHIFT * shift)


def spans_of(box: Box | None, height: int, width: int, name: str) -> tuple[_Span, _Span]:
    """The rows and the columns that a box touches."""
    if box is None or all(map(math.isnan, box)):
        return (0, height), (0, width)
    if len(box) == 4 and all(map(math.isfinite, box)) and box[0] < box[2] and box[1] < box[3]:
        left, top, right, bottom = (round(float(edge), 2) for edge in box)  # drops float noise
        rows = max(math.floor(top), 0), min(math.ceil(bottom), height)
        columns = max(math.floor(left), 0), min(math.ceil(right), width)
        if rows[0] < rows[1] and columns[0] < columns[1]:
            return rows, columns
    raise DataError(
        f'The box ({", ".join(f"{edge:g}" for edge in box)}) holds no pixel of the image {name}, '
        f'which is {width} wide and {height} high. A box is left, top, right, bottom in pixels.'
    )


def _decode_with_pillow(
    data: bytes,
    name: str,
    colours: jpeg.Colours,
    at_least: Size | None,
    box: Box | None,
    pixel_range: PixelRange | None,
) -> tuple[np.ndarray, Size]:
    if data[4:12] in _HEIF_BRANDS:
        import_extra('pillow_heif', 'heif').register_heif_opener()
    width = height = 0
    try:
        opened, reduced_by = _open(data, keeps_depth=pixel_range is not None), 1
        image = scaled(opened, pixel_range) if isinstance(opened, np.ndarray) else opened
        width, height = image.size
        if image.format in ('JPEG', 'MPO'):
            jpeg.require_all_pixels(data)
            turn = image.getexif().get(ExifTags.Base.Orientation)
            view = _View(name, height, width, turn if turn in _TURNS else 1, box, at_least)
            if view.factor > 1 and (
                draft := image.draft(None, (width // view.factor, height // view.factor))
            ):
                reduced_by = round(width / draft[1][2])
        else:  # some of these decoders turn the image themselves
            ImageOps.exif_transpose(image, in_place=True)
            view = _View(name, *image.size[::-1], 1, box, at_least)
        image, mode = to_8_bits(image, pixel_range), 'L' if colours == 'GRAY' else 'RGB'
        pixels = view.cut(
            np.asarray(image if image.mode == mode else image.convert(mode)), reduced_by
        )
    except Image.DecompressionBombError:
        raise DataError(
            f'{name} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down.'
        ) from None
    except Exception as error:  # Pillow's decoders raise many types
        if isinstance(error, DataError) or is_out_of_memory(error):
            raise
        # Some decoders report a lack of memory as broken data. This raises if that is the cause.
        np.empty((height, width, 8), np.uint8)
        cause = (
            'not in a known format' if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise DataError(
            f'Cannot decode the image {name}: {cause if data else "the file is empty"}. '
            'Replace or remove it.'
        ) from error
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if colours == 'BGR' else pixels.copy(), view.size


def _open(data: bytes, keeps_depth: bool) -> Image.Image | np.ndarray:
    """Pillow's image, or the values of a file that it cannot open, or would cut to 8 bits."""
    Image.init()
    try:
        image = Image.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN])
    except Image.UnidentifiedImageError:
        if (values := deep_channels(data, MAX_IMAGE_PIXELS)) is None:
            raise
        return values
    if image.width * image.height > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
    is_cut = keeps_depth and image.mode in ('RGB', 'RGBA')
    values = deep_channels(data, MAX_IMAGE_PIXELS) if is_cut else None
    return image if values is None else values


def read_deep_values(path: str) -> np.ndarray | None:
    """An image's values as they are stored. None if they have 8 bits, or cannot be read."""
    try:
        image = _open(read_encoded(path), keeps_depth=True)
        return np.asarray(image) if isinstance(image, np.ndarray) or image.mode[0] in 'IF' else None
    except Exception as error:  # loading it says what is wrong
        if is_out_of_memory(error):
            raise out_of_memory(path) from error
        return None
