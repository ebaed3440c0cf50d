"""Resize and crop one image. Training's transforms and exported models both call these."""

from __future__ import annotations

import cv2
import numpy as np

from ..errors import DataError
from .images import MAX_IMAGE_PIXELS, Size

SHRINKS = ('auto', 'area', 'supersample', 'linear')


def halve_and_resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear, once no side is twice too long, so that no pixel is skipped."""
    while True:
        rows, columns = image.shape[:2]
        down, across = 1 + (rows >= 2 * height), 1 + (columns >= 2 * width)
        if down == across == 1:
            return cv2.resize(image, (width, height))
        even = image[: rows - rows % down, : columns - columns % across]
        image = cv2.resize(even, (columns // across, rows // down))


def resize(image: np.ndarray, size: Size, shrink: str) -> np.ndarray:
    (rows, columns), (height, width) = image.shape[:2], size
    if (rows, columns) == size:
        return image
    if shrink == 'auto':  # OpenCV averages quickly only by whole factors
        shrink = 'supersample' if rows % height or columns % width else 'area'
    if shrink == 'supersample':
        down, across = 1 + (rows > height), 1 + (columns > width)
        image = halve_and_resize(image, down * height, across * width)
        return cv2.resize(image, (width, height))
    by_area = shrink == 'area' and rows >= height and columns >= width
    method = cv2.INTER_AREA if by_area else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)


def resize_short_edge(image: np.ndarray, size: int, shrink: str) -> np.ndarray:
    rows, columns = image.shape[:2]
    height, width = (side * size // min(rows, columns) for side in (rows, columns))
    require_room(image, height, width)
    return resize(image, (height, width), shrink)


def require_room(image: np.ndarray, height: int, width: int) -> None:
    """Refuse to enlarge a sliver of an image past the limit."""
    if height * width > MAX_IMAGE_PIXELS:
        raise DataError(
            f'an image of {image.shape[1]}×{image.shape[0]} is too narrow for a short side of '
            f'{min(height, width)}: it would pass the limit of {MAX_IMAGE_PIXELS:,} pixels. '
            'Remove it.'
        )


def crop_centre(image: np.ndarray, height: int, width: int, fill: int) -> np.ndarray:
    top = round(max(image.shape[0] - height, 0) / 2)
    left = round(max(image.shape[1] - width, 0) / 2)
    middle = image[top : top + height, left : left + width]
    rows, columns = middle.shape[:2]
    if rows == height and columns == width:
        return middle
    out = np.full((height, width, *image.shape[2:]), fill, image.dtype)
    top, left = (height - rows) // 2, (width - columns) // 2
    out[top : top + rows, left : left + columns] = middle
    return out
