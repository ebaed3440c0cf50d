"""Find resized and recompressed copies among many images, without comparing every pair.

Resizing and JPEG keep an image's coarse detail, so its signature is the lowest 16×16 spatial
frequencies. Random planes cut the signatures in half, again and again, and only those that end up
together are compared. That is repeated a few times, since a cut may part two copies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

SIDE = 32
LEAST_CORRELATION, LEAST_AT_ONE_SIZE = 0.94, 0.97
MOST_CHANGE_IN_A_CELL = 24

# JPEG keeps colour at half the resolution of brightness.
_FREQUENCIES, _GREY_CELLS, _COLOUR_CELLS = 16, 8, 4
_ROUNDS, _TOGETHER, _GROUPS_AT_ONCE = 10, 32, 512

SIGNATURE = np.dtype(
    [
        ('detail', 'i1', _FREQUENCIES**2),
        ('cells', 'u1', _GREY_CELLS**2 + 3 * _COLOUR_CELLS**2),
        ('size', 'i4', 2),
    ]
)

_COSINES = np.cos(np.outer(np.arange(_FREQUENCIES), np.arange(SIDE) + 0.5) * np.pi / SIDE)
_COSINES[0] /= np.sqrt(2)
# A photograph's spectrum falls with frequency. Unweighted, the broadest shading would decide.
_WEIGHTS = np.hypot(*np.indices((_FREQUENCIES, _FREQUENCIES))).ravel()
_COARSE = np.flatnonzero((_WEIGHTS > 0) & (_WEIGHTS < 8))
_LUMA = np.array([0.114, 0.587, 0.299], np.float32)


def miniature(image: np.ndarray) -> np.ndarray:
    """A uint8 BGR or grey image as 32×32×3, whatever its proportions."""
    shrinks = min(image.shape[:2]) >= SIDE
    small = cv2.resize(
        image, (SIDE, SIDE), None, 0, 0, cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )
    return small if small.ndim == 3 else cv2.cvtColor(small, cv2.COLOR_GRAY2BGR)


def signatures(miniatures: np.ndarray, sizes: Sequence[Sequence[int]]) -> np.ndarray:
    """One ``SIGNATURE`` for each miniature. ``sizes`` are the images' (height, width)."""
    found = np.empty(len(miniatures), SIGNATURE)
    grey = miniatures @ _LUMA
    spectra = _COSINES @ grey @ _COSINES.T
    detail = spectra.reshape(len(found), -1) * _WEIGHTS
    # The floor leaves a blank image with no detail, rather than with its rounding errors.
    found['detail'] = np.rint(127 * detail / np.abs(detail).max(1, keepdims=True).clip(min=16))
    found['cells'] = np.hstack([_means(grey, _GREY_CELLS), _means(miniatures, _COLOUR_CELLS)])
    found['size'] = sizes
    return found


def _means(squares: np.ndarray, cells: int) -> np.ndarray:
    strip, size = squares.reshape(-1, *squares.shape[2:]), (cells, cells * len(squares))
    return cv2.resize(strip, size, interpolation=cv2.INTER_AREA).reshape(len(squares), -1)


def find_copies(images: np.ndarray) -> np.ndarray:
    """For each ``SIGNATURE``, the earlier one that it is the closest copy of, or -1."""
    originals, best = np.full(len(images), -1), np.zeros(len(images), np.float32)
    sizes = images['size']
    if len(images) < 2 or ((sizes == sizes[0]).all() and _is_tiny(sizes[0])):
        return originals
    for groups in _candidates(images['detail']):
        detail = _unit(images['detail'][groups])
        scores = detail @ detail.transpose(0, 2, 1)
        scores *= groups[:, :, None] > groups[:, None]
        # What a round has found need not be confirmed by the next.
        bar = best[groups, None].clip(min=LEAST_CORRELATION) + 1e-6
        group, later, earlier = np.nonzero(scores > bar)
        found = scores[group, later, earlier]
        later, earlier = groups[group, later], groups[group, earlier]
        kept = np.flatnonzero(_agree(images, later, earlier, found))
        kept = kept[np.argsort(-found[kept], kind='stable')]
        kept = kept[np.unique(later[kept], return_index=True)[1]]
        originals[later[kept]], best[later[kept]] = earlier[kept], found[kept]
    return originals


def _unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32, copy=False)
    rows /= np.sqrt(np.einsum('...i,...i', rows, rows)).clip(min=1e-6)[..., None]
    return rows


def _candidates(detail: np.ndarray) -> Iterator[np.ndarray]:
    """Arrays of rows, in which each line is a group of similar images."""
    random, count = np.random.default_rng(0), len(detail)
    depth = ((count - 1) // _TOGETHER).bit_length()
    coarse = _unit(detail[:, _COARSE] / np.sqrt(_WEIGHTS[_COARSE], dtype=np.float32))
    for _ in range(_ROUNDS if depth else 1):
        # A few rows come twice, so that every cut is even.
        groups = np.resize(random.permutation(count), (1, -(-count >> depth) << depth))
        for heights in random.standard_normal((depth, len(_COARSE)), np.float32) @ coarse.T:
            half = groups.shape[1] // 2
            order = heights[groups].argpartition(half, axis=1)
            groups = np.take_along_axis(groups, order, 1).reshape(-1, half)
        yield from np.split(groups, range(_GROUPS_AT_ONCE, len(groups), _GROUPS_AT_ONCE))


def _is_tiny(sizes: np.ndarray) -> np.ndarray:
    return sizes.prod(-1) < SIDE**2


def _agree(images: np.ndarray, rows: np.ndarray, others: np.ndarray, r: np.ndarray) -> np.ndarray:
    """Not another colour of one product, another animal at one camera, or another digit."""
    cells, sizes = images['cells'], images['size']
    change = np.abs(cells[rows].astype(np.int16) - cells[others]).max(1)
    resized = (sizes[rows] != sizes[others]).any(1)
    # Recompressing alone changes little, and tiny pictures are often alike by chance.
    recompressed = (r >= LEAST_AT_ONE_SIZE) & ~_is_tiny(sizes[rows])
    return (change <= MOST_CHANGE_IN_A_CELL) & (resized | recompressed)
