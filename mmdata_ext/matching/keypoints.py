"""Describe an animal's pattern: RootSIFT (Arandjelović and Zisserman 2012) on a grid in a mask."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from .patterns import POINT, POINTS, descriptors_of

CHANNELS = {
    'gray': (0.299, 0.587, 0.114),
    'red': (1.0, 0.0, 0.0),
    'green': (0.0, 1.0, 0.0),
    'blue': (0.0, 0.0, 1.0),
}

_ANIMAL_SIDE = 200  # the root of the mask's area, once the photograph is scaled
_MARGIN = 20  # the outline changes with the pose, and so misleads
_MASK_SIDE, _LEAST_MASK_SHARE, _LONGEST_SHAPE = 96, 0.02, 8
_USUAL_RANK = 4  # so that a few photographs of the animal itself among the others do no harm


class KeypointSettings(NamedTuple):
    """The colour ``channel``, a descriptor's ``cell`` in pixels, and whether it is ``upright``."""

    channel: str
    cell: float
    upright: bool


class Keypoints(NamedTuple):
    sift: np.ndarray
    places: np.ndarray
    shares: np.ndarray


def _animal(likeness: np.ndarray) -> np.ndarray:
    """The largest region above 0. Where there is hardly any, the whole picture."""
    mask = (cv2.resize(likeness, (_MASK_SIDE, _MASK_SIDE)) > 0).astype(np.uint8)
    regions = cv2.connectedComponents(mask)[1]
    largest = regions == np.bincount(regions.ravel(), mask.ravel()).argmax()
    is_found = mask.any() and largest.mean() >= _LEAST_MASK_SHARE
    return (largest | (not is_found)).astype(np.uint8)


def find_keypoints(
    image: np.ndarray, shape: tuple[int, int], likeness: np.ndarray, settings: KeypointSettings
) -> Keypoints:
    """``POINTS`` descriptors from the inside of the animal.

    Args:
        image: RGB uint8, which may be stretched.
        shape: Its true height and width.
        likeness: A coarse map of it, above 0 on the animal.
    """
    mask, ratio = (
        _animal(likeness),
        np.clip(shape[1] / shape[0], 1 / _LONGEST_SHAPE, _LONGEST_SHAPE),
    )
    side = _ANIMAL_SIDE / np.sqrt(mask.mean())
    size = round(side * ratio**0.5), round(side / ratio**0.5)
    plane = cv2.transform(image, np.array([CHANNELS[settings.channel]]))
    plane = cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
    depth = cv2.distanceTransform(np.pad(cv2.resize(mask, size), 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    step = max(np.sqrt((depth > min(_MARGIN, depth.max() / 2)).sum() / POINTS), 3)
    y, x = np.mgrid[0 : size[1] - 1 : step, 0 : size[0] - 1 : step].astype(int).reshape(2, -1)
    deepest = np.argsort(-depth[y, x], kind='stable')[:POINTS]
    x, y, angles = x[deepest], y[deepest], np.zeros(POINTS)
    if not settings.upright:
        down, across = np.gradient(cv2.GaussianBlur(plane.astype('f4'), (0, 0), settings.cell))
        angles = np.degrees(np.arctan2(down[y, x], across[y, x])) % 360
    width = settings.cell / 1.5  # OpenCV's cell is 1.5 times a keypoint's size
    grid = [cv2.KeyPoint(*point, width, angle) for *point, angle in np.c_[x, y, angles].tolist()]
    sift = cv2.SIFT.create().compute(plane, grid)[1]
    places = np.c_[x, y]
    return Keypoints(np.sqrt(sift / sift.sum(1, keepdims=True).clip(1e-6)), places, places / size)


def to_pattern(found: Keypoints, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The points with short descriptors, along these ``axes``. Their ``usual`` is left at 0."""
    short, pattern = (found.sift - centre) @ axes, np.zeros(POINTS, POINT)
    lengths = np.linalg.norm(short, axis=1, keepdims=True).clip(1e-9)
    # A blank patch matches nothing.
    pattern['descriptor'] = np.rint(127 * short / lengths) * found.sift.any(1, keepdims=True)
    pattern['place'], pattern['share'] = found.places, found.shares
    return pattern


def usual_cosines(pattern: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How well each point matches in a typical good case among ``others``' descriptors."""
    ours = np.ascontiguousarray(descriptors_of(pattern).T) / 127
    best = np.array([(other.astype(np.float32) @ ours).max(0) for other in others])
    return np.sort(best, axis=0)[-min(_USUAL_RANK, len(others))]
