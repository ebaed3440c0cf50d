"""Match the patterns of two photographs point by point, and check the matches by geometry.

A pair of points counts by how far it beats what each usually finds on other individuals. That
level is stored with the point, so a pair of photographs scores the same in any gallery.
"""

from __future__ import annotations

import cv2
import numpy as np

POINTS, WIDTH = 400, 46
POINT = np.dtype(
    [
        ('descriptor', 'i1', WIDTH),  # of length 127
        ('usual', '<f2'),  # the cosine that it reaches on other individuals
        ('place', '<f2', 2),  # x and y in pixels, with the animal at its standard size
        ('share', '<f2', 2),  # x and y as shares of the photograph's sides
    ]
)

_CHECKED, _CHECKED_BY_COSINE = 40, 5
_ROUGH_STRIDE, _ROUGH_SHARE, _PHOTOS_AT_ONCE = 3, 0.01, 8
_NEARLY_MUTUAL, _TOLERANCE_PIXELS, _LEAST_AREA_RATIO = 0.02, 10, 0.3
_STRONG_MATCH = 10.0


def descriptors_of(patterns: np.ndarray) -> np.ndarray:
    return patterns['descriptor'] * np.float32(1 / 127)


def _vectors(patterns: np.ndarray, is_query: bool) -> np.ndarray:
    """A query's times a gallery's is their cosine, less the mean of their usual ones."""
    vectors = np.ones((*patterns.shape, WIDTH + 2), np.float32)
    np.multiply(patterns['descriptor'], np.float32(1 / 127), out=vectors[..., :WIDTH])
    vectors[..., WIDTH + is_query] = patterns['usual'] / -2
    return vectors


def match(query: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The points of each that match and agree on one affine map, and the sum of their margins."""
    margins = _vectors(query, True) @ _vectors(other, False).T
    theirs = margins.argmax(1)
    gains = margins[np.arange(len(query)), theirs]
    ours = np.flatnonzero((gains > 0) & (gains >= margins.max(0)[theirs] - _NEARLY_MUTUAL))
    agreeing = ours[:0]
    if len(ours) > 3:
        affine, fits = cv2.estimateAffine2D(
            query['place'][ours].astype(np.float32),
            other['place'][theirs[ours]].astype(np.float32),
            ransacReprojThreshold=_TOLERANCE_PIXELS,
            maxIters=300,
            refineIters=0,
        )
        if affine is not None and np.linalg.det(affine[:, :2]) > _LEAST_AREA_RATIO:
            agreeing = ours[fits.ravel() > 0]
    return agreeing, theirs[agreeing], float(gains[agreeing].sum())


def matched_points(query: np.ndarray, other: np.ndarray) -> np.ndarray:
    """K×2×2: each matched point in the query and in the other, as shares of width and height."""
    ours, theirs, _ = match(query, other)
    return np.stack([query['share'][ours], other['share'][theirs]], 1).astype(np.float32)


def pattern_scores(gallery: np.ndarray, query: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """From 0 to 1 for each of the gallery: all roughly, and the likeliest in full.

    Those with the best ``cosines`` are checked in full too.
    """
    some = np.ascontiguousarray(_vectors(query[::_ROUGH_STRIDE], True).T)
    parts = np.split(gallery, range(0, len(cosines), _PHOTOS_AT_ONCE)[1:])
    rough = np.hstack([(_vectors(own, False) @ some).max(1).clip(0).sum(1) for own in parts])
    sums = _ROUGH_SHARE * rough
    for row in {*np.argsort(-rough)[:_CHECKED], *np.argsort(-cosines)[:_CHECKED_BY_COSINE]}:
        sums[row] += match(query, gallery[row])[2]
    return np.tanh(sums / _STRONG_MATCH)
