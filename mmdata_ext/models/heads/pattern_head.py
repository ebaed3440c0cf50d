"""Fit what matching patterns needs, and choose its settings on held-out identities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.threads import map_in_threads
from ...matching.keypoints import KeypointSettings, find_keypoints, to_pattern, usual_cosines
from ...matching.patterns import WIDTH, pattern_scores
from ...matching.scores import fuse
from ...matching.strangers import places_in_runs
from .identity_head import mean_precision

SAMPLE_PHOTOS, OTHER_PHOTOS = 400, 48

_WHITENING = 0.4
_LEAST_GAIN = 0.01  # less is within the noise, and not worth the time that matching takes


class Sample(NamedTuple):
    """Training photographs, each identity's together.

    Attributes:
        pictures: The first three arguments of ``find_keypoints``, for each.
        cosines: Of each pair, from a head that saw neither identity.
        ignored: The pairs that are too easy to count.
    """

    pictures: list[tuple[np.ndarray, tuple[int, int], np.ndarray]]
    labels: np.ndarray
    cosines: np.ndarray
    ignored: np.ndarray


class PatternFit(NamedTuple):
    """``others`` are descriptors of many individuals. ``similarities`` are the sample's."""

    quality: float
    rank1: float
    settings: KeypointSettings
    weight: float
    centre: np.ndarray
    axes: np.ndarray
    others: np.ndarray
    similarities: np.ndarray


def fit_probe(maps: np.ndarray) -> np.ndarray:
    """C weights and a bias that tell the animal from the rest, in N×H×W×C unit features.

    The animal is what is oftener in the middle than at the edge. The probe then twice learns
    again from its own sure answers, which frees it from the middle.
    """
    offsets = np.arange(maps.shape[1]) - (maps.shape[1] - 1) / 2
    away = np.hypot(offsets[:, None], offsets).ravel()
    first = 1.0 * (away <= np.quantile(away, 0.2)) - (away >= np.quantile(away, 0.65))
    patches, sides = maps.reshape(-1, maps.shape[3]), np.tile(first, len(maps))
    patches, probe = np.c_[patches, np.ones(len(patches), 'f4')], np.zeros(maps.shape[3] + 1)
    for _ in range(3):
        if sides.min() < 0 < sides.max():
            shares = ((sides > 0) / (sides > 0).sum() + (sides < 0) / (sides < 0).sum()).astype(
                'f4'
            )
            weighted = patches.T * shares
            probe = np.linalg.solve(
                weighted @ patches + 1e-3 * np.eye(len(probe)), weighted @ sides
            )
            answers = patches @ probe
            sides = np.sign(answers) * (np.abs(answers) > 0.3)
    return probe


def _judge(similarities: np.ndarray, sample: Sample) -> tuple[float, float]:
    """The mean of mAP and the first match's reciprocal rank; and rank-1."""
    same = sample.labels[:, None] == sample.labels
    scores, matches = np.where(sample.ignored, -np.inf, similarities), same & ~sample.ignored
    best = scores.max(1, where=matches, initial=-np.inf, keepdims=True)
    ranks = 1 + ((scores >= best) & ~same).sum(1)[matches.any(1)]
    quality = (mean_precision(similarities, same, sample.ignored) + np.mean(1 / ranks)) / 2
    return float(quality), float(np.mean(ranks == 1))


def _fit(sample: Sample, settings: KeypointSettings, weights: Sequence[float]) -> PatternFit:
    found = list(map_in_threads(lambda own: find_keypoints(*own, settings), sample.pictures))
    sift = np.concatenate([own.sift[::7] for own in found])
    spread, axes = (part[..., ::-1][..., :WIDTH] for part in np.linalg.eigh(np.cov(sift.T)))
    centre, axes = sift.mean(0), (axes / spread.clip(1e-8) ** _WHITENING).astype(np.float32)
    patterns = np.stack([to_pattern(own, centre, axes) for own in found])
    labels, rows = sample.labels, np.arange(len(found))
    identities_in_turn = np.argsort(places_in_runs(labels), kind='stable')
    others = np.resize(identities_in_turn, OTHER_PHOTOS)

    def usual(row: int) -> np.ndarray:
        strangers = others[labels[others] != labels[row]]
        return usual_cosines(patterns[row], patterns['descriptor'][strangers])

    patterns['usual'] = list(map(usual, rows.tolist()))
    local = np.array([pattern_scores(patterns, *own) for own in zip(patterns, sample.cosines)])
    fused = [fuse(sample.cosines, local, weight) for weight in weights]
    judged = [_judge(own, sample) for own in fused]
    qualities = [own[0] + _LEAST_GAIN * (weight == 0) for own, weight in zip(judged, weights)]
    at, kept = int(np.argmax(qualities)), patterns['descriptor'][others]
    return PatternFit(
        qualities[at], judged[at][1], settings, weights[at], centre, axes, kept, fused[at]
    )


def fit_patterns(
    sample: Sample, candidates: Mapping[str, Sequence[Any]], weights: Sequence[float]
) -> PatternFit:
    """Start from the first candidate of each setting, and change one setting at a time."""
    first = KeypointSettings(**{name: values[0] for name, values in candidates.items()})
    best = _fit(sample, first, weights)
    for name, values in candidates.items():
        tried = (_fit(sample, best.settings._replace(**{name: x}), weights) for x in values[1:])
        best = max([best, *tried], key=lambda fit: fit.quality)
    return best
