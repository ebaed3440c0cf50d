"""Decode image files of any common format to upright 8-bit pixels."""

from __future__ import annotations

import io
import warnings

import cv2
import numpy as np
from PIL import Image, ImageOps

from ..errors import DataError, import_extra, warn
from .files import StrPath
from .stores import read_bytes, walk_files

MAX_IMAGE_PIXELS = 150_000_000
MAX_IMAGE_BYTES = 2**30

IMAGE_SUFFIXES = tuple(
    '.avif .bmp .gif .heic .heif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm '  # noqa: SIM905
    '.tga .tif .tiff .webp'.split()
)

# Listing them keeps Pillow away from formats such as EPS, which run another program.
_FORMATS = ('JPEG', 'PNG', 'BMP', 'GIF', 'TIFF', 'WEBP', 'PPM', 'JPEG2000', 'AVIF', 'HEIF', 'TGA')
_HEIF_BRANDS = (b'ftypheic', b'ftypheix', b'ftypmif1', b'ftypmsf1', b'ftyphevc')


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def find_images(folder: StrPath) -> list[str]:
    """Relative paths of the images below ``folder``. The log names what else is there."""
    files = list(walk_files(folder))
    others = [name for name in files if not is_image_name(name)]
    if others:
        warn(f'{folder}: left out {len(others)} file(s) that are not images, such as {others[0]}.')
    return [name for name in files if is_image_name(name)]


def read_image(path: str, gray: bool = False) -> np.ndarray:
    """An (H, W, 3) BGR or (H, W) grey uint8 array.

    EXIF orientation is applied, 16-bit values are scaled, and transparency is put on white.
    """
    data = read_bytes(path, 'image', MAX_IMAGE_BYTES, 'Check data_root, data_prefix and the list.')
    pixels = None
    if _is_plain_jpeg(data):
        # OpenCV takes less than half of Pillow's time on the small crops that ReID sets hold.
        flag = cv2.IMREAD_GRAYSCALE if gray else cv2.IMREAD_COLOR
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flag)
    return _decode_with_pillow(path, data, gray) if pixels is None else pixels


def _is_plain_jpeg(data: bytes) -> bool:
    """Whether this is a complete 8-bit grey or colour JPEG within the pixel limit."""
    if data[:2] != b'\xff\xd8' or data[-2:] != b'\xff\xd9':
        return False
    at = 2
    while at + 10 < len(data) and data[at] == 0xFF:
        if 0xC0 <= data[at + 1] <= 0xC2:
            height, width = data[at + 5] << 8 | data[at + 6], data[at + 7] << 8 | data[at + 8]
            small = 0 < height * width <= MAX_IMAGE_PIXELS
            return small and data[at + 4] == 8 and data[at + 9] in (1, 3)
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    return False


def _decode_with_pillow(path: str, data: bytes, gray: bool) -> np.ndarray:
    if data[4:12] in _HEIF_BRANDS:
        import_extra('pillow_heif', 'heif').register_heif_opener()
    Image.init()
    too_large = f'{path} has more than the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down.'
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore', Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(data), formats=[f for f in _FORMATS if f in Image.OPEN])
        if image.width * image.height > MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        upright = _to_8_bits(ImageOps.exif_transpose(image))
        pixels = np.array(upright.convert('L' if gray else 'RGB'))
    except Image.DecompressionBombError:
        raise DataError(too_large) from None
    except Exception as error:  # Pillow's decoders raise many types
        cause = (
            'not in a known format' if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise DataError(
            f'Cannot decode the image {path}: {cause if data else "the file is empty"}. '
            'Replace or remove it.'
        ) from error
    return pixels if gray else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep values and ignores transparency."""
    if image.mode == 'F' or image.mode.startswith('I'):
        values = np.nan_to_num(np.asarray(image, np.float32))
        peak = float(values.max())
        scales = (1, 255, 65535) if image.mode == 'F' else (65535,)
        white = next((scale for scale in scales if peak <= scale), peak)
        return Image.fromarray(np.rint(np.clip(values / white, 0, 1) * 255).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new('RGBA', image.size, 'white'), image.convert('RGBA'))
    return image
