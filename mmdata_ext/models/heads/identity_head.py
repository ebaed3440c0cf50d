"""Fit a linear embedding that tells identities apart, and judge it on identities it never saw."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.contexts import share_context
from ...matching.strangers import sample_photos
from .scatter import FOLDS, Fold, Scatter

_SCORED_ROWS = 600
_PARTS = 10


class IdentitySettings(NamedTuple):
    """``held_out_map`` is None if the data was too little to choose by."""

    shrinkage: float
    projection: float
    held_out_map: float | None


def _span(means: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the rows."""
    wide = len(means) < means.shape[1]
    squares, turn = np.linalg.eigh(means @ means.T if wide else means.T @ means)
    kept = squares > 1e-10 * max(squares[-1], 1e-30)
    return means.T @ turn[:, kept] / np.sqrt(squares[kept]) if wide else turn[:, kept]


def _cosines(
    fold: Fold, rows: np.ndarray, shrinkage: float, projections: Sequence[float]
) -> list[np.ndarray]:
    """Between these of the held rows, for each projection."""
    whiten = fold.whitener(shrinkage)
    points = whiten(fold.points[rows])
    inside = points @ _span(whiten(fold.means)) if any(projections) else points[:, :0]
    whole, projected = points @ points.T, inside @ inside.T
    results = []
    for projection in projections:
        products = projected + (1 - projection) ** 2 * (whole - projected)
        lengths = np.sqrt(np.diag(products).clip(1e-30))
        results.append(products / lengths / lengths[:, None])
    return results


def mean_precision(cosines: np.ndarray, same: np.ndarray, ignored: np.ndarray) -> float:
    """The mean average precision of the rows that have a match to find."""
    order = np.argsort(np.where(ignored, np.inf, -cosines), axis=1)
    hits = np.take_along_axis(same & ~ignored, order, 1)
    hits = hits[hits.any(1)]
    precisions = hits.cumsum(1) / np.arange(1, hits.shape[1] + 1)
    return float(np.mean((precisions * hits).sum(1) / hits.sum(1)))


def _judge(cosines: np.ndarray, same: np.ndarray, ignored: np.ndarray) -> tuple[float, float]:
    """mAP, which a search needs; and the average precision of all pairs in one ranking, which a
    single threshold needs."""
    pairs = np.triu_indices(len(cosines), 1)
    pooled = (matrix[pairs][None] for matrix in (cosines, same, ignored))
    return mean_precision(cosines, same, ignored), mean_precision(*pooled)


def _held_out(scatter: Scatter, rows: np.ndarray) -> tuple[Fold, np.ndarray]:
    """The fit without the identities of ``rows``, and where those rows are among its points."""
    held = np.flatnonzero(np.isin(scatter.labels, scatter.labels[rows]))
    return Fold(scatter, held), np.searchsorted(held, rows)


def _sample_in_parts(labels: np.ndarray, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """A sample of rows, and the part that each one's identity is dealt to."""
    rows = sample_photos(labels)
    return rows, np.cumsum(np.r_[0, labels[rows[1:]] != labels[rows[:-1]]]) % parts


def usable_contexts(labels: np.ndarray, contexts: np.ndarray) -> np.ndarray:
    """The camera and the encounter, within which a match is too easy, unless there is no other."""
    contexts = contexts.reshape(len(labels), -1)
    counts = np.array([len(np.unique(np.c_[labels, own], axis=0)) for own in contexts.T])
    return contexts[:, counts > np.array([1.5, 1])[: len(counts)] * len(np.unique(labels))]


def choose_settings(
    scatter: Scatter,
    contexts: np.ndarray,
    shrinkages: Sequence[float],
    projections: Sequence[float],
) -> IdentitySettings:
    """The candidates that do best on held-out identities. Of equals, the earlier."""
    labels = scatter.labels
    # A fold needs two identities to confuse.
    folds = min(FOLDS, int(np.count_nonzero(scatter.sizes)) // 2)
    contexts = usable_contexts(labels, contexts)
    scores = []
    sample, parts = _sample_in_parts(labels, max(folds, 1))
    for part in range(folds if folds > 1 else 0):
        rows = sample[parts == part][:_SCORED_ROWS]
        fold, places = _held_out(scatter, rows)
        same, ignored = labels[rows, None] == labels[rows], np.eye(len(rows), dtype=bool)
        ignored |= same & share_context(contexts[rows, None], contexts[rows])
        if (same & ~ignored).any():
            scores.append(
                [
                    _judge(cosines, same, ignored)
                    for shrinkage in shrinkages
                    for cosines in _cosines(fold, places, shrinkage, projections)
                ]
            )
    candidates = list(itertools.product(shrinkages, projections))
    if not scores:
        return IdentitySettings(*candidates[0], None)
    means = np.mean(scores, 0)
    best = int(np.argmax(means.sum(1).round(6)))
    return IdentitySettings(*candidates[best], float(means[best, 0]))


def held_out_cosines(scatter: Scatter, settings: IdentitySettings) -> tuple[np.ndarray, np.ndarray]:
    """The cosines within a sample, each from a fit without both identities; and its rows."""
    sample, parts = _sample_in_parts(scatter.labels, _PARTS)
    cosines = np.zeros((len(sample),) * 2, np.float32)
    for pair in itertools.combinations(np.unique(parts), 2):
        chosen = np.flatnonzero(np.isin(parts, pair))
        fold, places = _held_out(scatter, sample[chosen])
        [cosines[np.ix_(chosen, chosen)]] = _cosines(
            fold, places, settings.shrinkage, [settings.projection]
        )
    return cosines, sample


def embedding_matrix(scatter: Scatter, settings: IdentitySettings) -> np.ndarray:
    """D×D, to multiply centred features by. What no training picture varies in keeps its length."""
    scales = scatter.scales(settings.shrinkage)
    unseen = (settings.shrinkage * scatter.trace / len(scatter.labels)) ** -0.5
    axes, scales = scatter.axes.astype(np.float32), (scales / unseen).astype(np.float32)
    matrix = (axes * (scales - 1)) @ axes.T
    matrix[np.diag_indices_from(matrix)] += 1
    if settings.projection:
        span = _span(scatter.means * scales).astype(np.float32)
        matrix *= 1 - settings.projection
        matrix += (axes @ (span * scales[:, None] * settings.projection)) @ (axes @ span).T
    return matrix
