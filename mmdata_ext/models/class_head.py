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
    """``held_out_accuracy`` is None if the data was too little to choose and calibrate by."""

    shrinkage: float
    sharpness: float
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
    scores: np.ndarray, priors: np.ndarray, labels: np.ndarray
) -> tuple[float, np.ndarray]:
    """The factor on the scores that makes the labels likeliest, and each row's loss with it."""
    # As in Platt's scaling, no error in N pictures still leaves a doubt of 1 in N + 2.
    doubt, rows = 1 / (len(labels) + 2), np.arange(len(labels))
    rivals = np.where(np.isfinite(priors), scores, -np.inf)
    rivals[rows, labels] = -np.inf
    runners_up = rivals.argmax(1)

    def losses(log_factor: float) -> np.ndarray:
        logs = scipy.special.log_softmax(np.exp(log_factor) * scores + priors, axis=1)
        return -(1 - doubt) * logs[rows, labels] - doubt * logs[rows, runners_up]

    found = scipy.optimize.minimize_scalar(
        lambda log_factor: losses(log_factor).mean(), bounds=(-25, 10), options={'xatol': 1e-3}
    )
    return float(np.exp(found.x)), losses(found.x)


def choose_settings(
    scatter: Scatter, groups: np.ndarray | None, shrinkages: Sequence[float]
) -> ClassSettings:
    """The most shrinkage whose held-out loss is within a standard error of the least.

    New pictures differ from the training set by more than its folds differ from each other.
    """
    folds, count = deal_folds(scatter.labels, groups), len(scatter.sizes)
    all_scores, all_priors, all_labels = [], [], []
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
        priors = np.full((len(scored), count), -np.inf)
        priors[:, fold.known] = np.log(scatter.sizes[fold.known])
        all_scores.append(scores)
        all_priors.append(priors)
        all_labels.append(scatter.labels[held[scored]])
    if not sum(map(len, all_labels)):
        return ClassSettings(shrinkages[0], _cautious_sharpness(scatter, shrinkages[0]), None)
    scores, priors = np.concatenate(all_scores, 1), np.concatenate(all_priors)
    labels = np.concatenate(all_labels)
    factors, losses = zip(*(_calibrate(each, priors, labels) for each in scores))
    least = min(losses, key=np.mean)
    close = np.flatnonzero(np.mean(losses, 1) <= least.mean() + least.std() / len(least) ** 0.5)
    best = max(close, key=lambda at: shrinkages[at])
    right = (factors[best] * scores[best] + priors).argmax(1) == labels
    return ClassSettings(shrinkages[best], factors[best], float(right.mean()))


def _cautious_sharpness(scatter: Scatter, shrinkage: float) -> float:
    """With nothing to calibrate on: a class's mean gets a logit of about 2."""
    squares = np.square(scatter.means * scatter.scales(shrinkage)).sum(1)
    return 4 / max(float(squares[scatter.sizes > 0].mean()), 1e-12)


def linear_layer(
    scatter: Scatter, settings: ClassSettings, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weight and bias that give logits from centred features. ``priors`` need not sum to 1."""
    weights = scatter.means * scatter.scales(settings.shrinkage) ** 2 * settings.sharpness
    bias = np.log(priors.clip(1e-30)) - (scatter.means * weights).sum(1) / 2
    possible = (scatter.sizes > 0) & (priors > 0)
    weights[~possible], bias[~possible] = 0, bias[possible].min() + NEVER
    return weights @ scatter.axes.T, bias
