"""Fit a linear discriminant with shrinkage, and its confidence on pictures that it never saw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from .scatter import FOLDS, Fold, Scatter

NEVER = -1e4
"""The logit of a class with no training picture, below that of the best one."""

_SCORED_ROWS = 1000


class ClassSettings(NamedTuple):
    """A class's logit is ``sharpness`` × its discriminant + ``prior`` × the log of its size.

    ``held_out_accuracy`` is None if the data was too little to choose and calibrate by.
    """

    shrinkage: float
    sharpness: float
    prior: float
    held_out_accuracy: float | None


def deal_folds(labels: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Each row's fold. A group stays together.

    Without groups, a fold has a run of each class: neighbouring files often come from one sitting.
    """
    if groups is None:
        order, sizes = np.argsort(labels, kind='stable'), np.bincount(labels)
        places = np.argsort(order) - (np.cumsum(sizes) - sizes)[labels]
        return (places * FOLDS // sizes[labels] + labels) % FOLDS
    _, firsts, dense = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(labels[firsts], kind='stable'))[dense] % FOLDS


def _calibrate(
    scores: np.ndarray, log_sizes: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, float, float, float]:
    """Each row's loss, and the sharpness, prior and accuracy, where the labels are likeliest."""
    # As in Platt's scaling, no error in N pictures still leaves a doubt of 1 in N + 2.
    doubt, rows = 1 / (len(labels) + 2), np.arange(len(labels))
    known = np.isfinite(log_sizes)
    rivals = np.where(known, scores, -np.inf)
    rivals[rows, labels] = -np.inf
    runners_up = rivals.argmax(1)

    def losses(logits: np.ndarray) -> np.ndarray:
        logs = scipy.special.log_softmax(logits, axis=1)
        return -(1 - doubt) * logs[rows, labels] - doubt * logs[rows, runners_up]

    def fit(prior: float) -> tuple[np.ndarray, float, float, float]:
        bias = np.where(known, prior * log_sizes.clip(0), -np.inf)
        found = scipy.optimize.minimize_scalar(
            lambda power: losses(np.exp(power) * scores + bias).mean(),
            bounds=(-25, 10),
            options={'xatol': 1e-2},
        )
        logits = np.exp(found.x) * scores + bias
        return losses(logits), np.exp(found.x), prior, np.mean(logits.argmax(1) == labels)

    # Where classes lie far apart, that doubt would let a large class outvote a rare one.
    return min(map(fit, (1.0, 0.5, 0.0)), key=lambda fitted: fitted[0].mean())


def choose_settings(
    scatter: Scatter, groups: np.ndarray | None, shrinkages: Sequence[float]
) -> ClassSettings:
    """The most shrinkage whose held-out loss is within a standard error of the least.

    New pictures differ from the training set by more than its folds differ from each other.
    """
    folds, count = deal_folds(scatter.labels, groups), len(scatter.sizes)
    all_scores, all_sizes, all_labels = [], [], []
    for held in (np.flatnonzero(folds == number) for number in np.unique(folds)):
        if len(np.unique(np.delete(scatter.labels, held))) < 2:
            continue
        fold = Fold(scatter, held)
        scored = np.flatnonzero(np.isin(scatter.labels[held], fold.known))
        scored = np.random.default_rng(0).permutation(scored)[:_SCORED_ROWS]
        scores = np.zeros((len(shrinkages), len(scored), count))
        for at, shrinkage in enumerate(shrinkages):
            weights = fold.precision_times(fold.means, shrinkage)
            scores[at][:, fold.known] = (
                fold.points[scored] @ weights.T - (fold.means * weights).sum(1) / 2
            )
        log_sizes = np.full((len(scored), count), -np.inf)
        log_sizes[:, fold.known] = np.log(scatter.sizes[fold.known])
        all_scores.append(scores)
        all_sizes.append(log_sizes)
        all_labels.append(scatter.labels[held[scored]])
    if not all_labels or len(np.unique(labels := np.concatenate(all_labels))) < 2:
        return ClassSettings(shrinkages[0], _cautious_sharpness(scatter, shrinkages[0]), 0, None)
    log_sizes = np.concatenate(all_sizes)
    fits = [_calibrate(each, log_sizes, labels) for each in np.concatenate(all_scores, 1)]
    least = min((losses for losses, *_ in fits), key=np.mean)
    limit = least.mean() + least.std() / len(least) ** 0.5
    return max(
        ClassSettings(shrinkage, *map(float, rest))
        for shrinkage, (losses, *rest) in zip(shrinkages, fits)
        if losses.mean() <= limit
    )


def _cautious_sharpness(scatter: Scatter, shrinkage: float) -> float:
    """With nothing to calibrate on: a class's own mean leads by a logit of about 2."""
    squares = np.square(scatter.means * scatter.scales(shrinkage)).sum(1)
    return 1 / max(float(squares[scatter.sizes > 0].mean()), 1e-12)


def linear_layer(
    scatter: Scatter, settings: ClassSettings, odds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias that give logits from centred features. ``odds`` scales each class's."""
    weights = scatter.means * scatter.scales(settings.shrinkage) ** 2 * settings.sharpness
    bias = settings.prior * np.log(scatter.sizes.clip(1)) + np.log(odds.clip(1e-30))
    bias -= (scatter.means * weights).sum(1) / 2
    possible = (scatter.sizes > 0) & (odds > 0)
    weights[~possible], bias[~possible] = 0, bias[possible].min() + NEVER
    return weights @ scatter.axes.T, bias
