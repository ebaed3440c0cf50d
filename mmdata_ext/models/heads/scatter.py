"""The scatter of features within their labels, and what it would be without some rows.

One decomposition serves every shrinkage and every fold. Leaving rows out takes a few directions
away from the scatter, so its inverse follows from the Woodbury identity, exactly.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse

FOLDS = 5

_CHUNK_ROWS = 4096


def _sums(values: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, values.shape[1]))
    for start in range(0, len(labels), _CHUNK_ROWS):
        own = labels[start : start + _CHUNK_ROWS]
        members = (np.ones(len(own)), (own, np.arange(len(own))))
        sums += scipy.sparse.csr_array(members, (count, len(own))) @ values[start:][: len(own)]
    return sums


class Scatter:
    """Features about their ``centre``, on axes along which the scatter S is diagonal.

    Args:
        features: N×D.
        labels: From 0 up to ``count``. A label may have no row.
        count: The number of labels.

    Attributes:
        axes: D×R, with orthonormal columns that span the centred features.
        means: Of each label, on those axes.
        sizes: The rows of each label.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray, count: int) -> None:
        self.features, self.labels = features, labels
        self.sizes = np.bincount(labels, minlength=count)
        self.centre = features.mean(0, dtype=np.float64)
        means = _sums(features, labels, count) / self.sizes.clip(1)[:, None]
        rows, width = features.shape
        if rows < 0.7 * width:  # few pictures span few directions
            span, triangle = scipy.linalg.qr((features - self.centre).T, mode='economic')
            residuals = triangle.T - ((means - self.centre) @ span)[labels]
            scatter = residuals.T @ residuals
        else:
            span, scatter = None, np.zeros((width, width))
            for start in range(0, rows, _CHUNK_ROWS):
                part = slice(start, start + _CHUNK_ROWS)
                residuals = features[part] - means[labels[part]]
                scatter += residuals.T @ residuals
        variances, turn = scipy.linalg.eigh(scatter.T, overwrite_a=True, driver='evd')
        self.variances = variances.clip(0)
        self.axes = turn if span is None else span @ turn
        self._coordinates = None if span is None else triangle.T @ turn
        self.means = (means - self.centre) @ self.axes * (self.sizes > 0)[:, None]
        # With one picture of each label there is no scatter to measure the shrinkage by.
        between = float(self.sizes @ np.square(self.means).sum(1))
        self.trace = max(float(self.variances.sum()), 1e-6 * between, 1e-12)

    def coordinates(self, rows: np.ndarray) -> np.ndarray:
        if self._coordinates is not None:
            return self._coordinates[rows]
        return (self.features[rows] - self.centre) @ self.axes

    def scales(self, shrinkage: float) -> np.ndarray:
        """The diagonal of ((S + shrinkage · trace(S) · I) / N)^-1/2."""
        return ((self.variances + shrinkage * self.trace) / len(self.labels)) ** -0.5


class Fold:
    """What a fit on all but the rows ``held`` would know.

    Attributes:
        points: The held rows about the centre of the rest, on the scatter's axes.
        means: Of the labels in the rest, likewise.
        known: Those labels.
        sizes: Their rows in the rest.
    """

    def __init__(self, scatter: Scatter, held: np.ndarray) -> None:
        self._scatter, self._rest = scatter, len(scatter.labels) - len(held)
        points, labels = scatter.coordinates(held), scatter.labels[held]
        taken = np.bincount(labels, minlength=len(scatter.sizes))
        sums, left = _sums(points, labels, len(taken)), scatter.sizes - taken
        held_means = sums / taken.clip(1)[:, None]
        means = (scatter.means * scatter.sizes[:, None] - sums) / left.clip(1)[:, None]
        split = (taken > 0) & (left > 0)
        weights = np.sqrt(taken * left / scatter.sizes.clip(1))[split, None]
        removed = np.vstack([points - held_means[labels], weights * (means - held_means)[split]])
        self._removed = np.linalg.qr(removed, 'r') if len(removed) > points.shape[1] else removed
        centre = -points.sum(0) / self._rest
        self.known = np.flatnonzero(left)
        self.points, self.means = points - centre, means[self.known] - centre
        self.sizes = left[self.known]

    def _downdate(self, shrinkage: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The trace that the shrinkage is measured by is the rest's share of the whole."""
        scatter = self._scatter
        ridge = shrinkage * scatter.trace * self._rest / len(scatter.labels)
        scales = (scatter.variances + ridge) ** -0.5
        removed = self._removed * scales
        return scales, removed, np.linalg.cholesky(np.eye(len(removed)) - removed @ removed.T)

    def precision_times(self, vectors: np.ndarray, shrinkage: float) -> np.ndarray:
        """Each row times the inverse of the rest's shrunken covariance."""
        scales, removed, factor = self._downdate(shrinkage)
        scaled = vectors * scales
        restored = scipy.linalg.cho_solve((factor, True), removed @ scaled.T).T @ removed
        return (scaled + restored) * scales * self._rest

    def whitener(self, shrinkage: float) -> Callable[[np.ndarray], np.ndarray]:
        """Maps vectors to ones with the inner products that the rest's whitening would give."""
        scales, removed, factor = self._downdate(shrinkage)

        def whiten(vectors: np.ndarray) -> np.ndarray:
            scaled = vectors * scales
            restored = scipy.linalg.solve_triangular(
                factor, removed @ scaled.T, lower=True, check_finite=False
            )
            return np.hstack([scaled, restored.T]) * self._rest**0.5

        return whiten
