"""Where to draw the line between a name and "someone new"."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ConfigError, DataError, warn
from ..models.heads.strangers import LEAST_IDENTITIES, StrangerScores, sample_photos
from .embeddings import Embeddings

FALSE_ACCEPT_RATE = 0.05

_OTHERS = 'give photographs of individuals who are not enrolled (--strangers), or set --threshold.'


def check_threshold(threshold: float) -> float:
    if not -1 <= threshold <= 1:
        raise ConfigError(f'The threshold is a cosine from -1 to 1, not {threshold}.')
    return threshold


def calibration_of(model: Any) -> StrangerScores | None:
    scores = getattr(model, 'strangers', None)
    return scores if isinstance(scores, StrangerScores) and scores.fitted else None


def threshold_above(scores: np.ndarray, rate: float) -> float:
    """What one more stranger, like those who had these best ``scores``, reaches at this rate."""
    allowed = math.floor(rate * (len(scores) + 1) + 1e-9)
    if not allowed:
        warn(
            f'{len(scores)} photograph(s) are too few to measure {rate * 100:g}% false accepts. '
            f'The threshold lies above them all, which may accept {1 / (len(scores) + 1):.0%}.'
        )
    return min(float(np.sort(scores)[-max(allowed, 1)]) + 1e-6, 1.0)


def thresholds_of(model: Any, gallery: Embeddings) -> Callable[[float], float]:
    """The threshold at any false-accept rate, for one model and one gallery."""
    distinct, names = np.unique(np.array(gallery.names, str), return_inverse=True)
    if (scores := calibration_of(model)) is None:
        lacking = f'The model has no calibration of its own, and the gallery has {len(distinct)}'
        if len(distinct) < 2:
            raise DataError(f'{lacking}: only one name shows no stranger. Enroll more, {_OTHERS}')
        if len(distinct) < LEAST_IDENTITIES:
            warn(
                f'{lacking} names, too few to hold a false-accept rate. The threshold lies halfway '
                f'between the likeness of different names and that of one. For a rate, {_OTHERS}'
            )
            guess = _halfway(gallery.features, names)
            return lambda rate: guess
        scores = StrangerScores.of(gallery.features, names)
        warn(
            f'{lacking} names, which set the threshold. If the model was trained on them, more '
            f'strangers will be accepted. To be sure, {_OTHERS}'
        )
    return functools.partial(scores.threshold, identities=len(distinct), photos=len(names))


def _halfway(features: np.ndarray, names: np.ndarray) -> float:
    """From the most alike photographs of two names, towards the usual best match of one name."""
    rows = sample_photos(names)
    cosines, same = features[rows] @ features.T, names[rows, None] == names
    cosines[np.arange(len(rows)), rows] = np.nan
    others = cosines[~same].max()
    own = np.fmax.reduce(np.where(same, cosines, np.nan), axis=1)
    usual = 1.0 if np.isnan(own).all() else np.nanmedian(own)
    return min(float(others + max(usual - others, 2e-6) / 2), 1.0)
