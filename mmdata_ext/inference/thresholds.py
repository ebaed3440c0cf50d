"""Where to draw the line between a name and "someone new"."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..errors import ConfigError, DataError, warn
from ..models import Calibrated, StrangerScores
from ..models.heads.strangers import LEAST_IDENTITIES, sample_photos
from .embeddings import Embeddings

FALSE_ACCEPT_RATE = 0.05

_OTHER_WAYS = 'photographs of individuals who are not enrolled (--strangers), or set --threshold.'


def check_rate(rate: Any) -> None:
    if not isinstance(rate, int | float) or not 0 < rate < 1:
        raise ConfigError(
            f'The false-accept rate must lie between 0 and 1, such as 0.05 for 5%, not {rate!r}.'
        )


def check_threshold(threshold: float) -> float:
    if not -1 <= threshold <= 1:
        raise ConfigError(f'The threshold is a cosine from -1 to 1, not {threshold}.')
    return threshold


def calibration_of(model: Any) -> StrangerScores | None:
    return model.strangers if isinstance(model, Calibrated) and model.strangers.fitted else None


def threshold_above(scores: np.ndarray, rate: float) -> float:
    """What one more stranger, like those who had these best ``scores``, reaches at this rate."""
    allowed = math.floor(rate * (len(scores) + 1) + 1e-9)
    if not allowed:
        warn(
            f'{len(scores)} photograph(s) are too few to measure {rate * 100:g}% false accepts. '
            f'The threshold lies above them all, which may accept {1 / (len(scores) + 1):.0%}.'
        )
    return min(float(np.sort(scores)[-max(allowed, 1)]) + 1e-6, 1.0)


class Thresholds:
    """For one model and one gallery: the threshold at any false-accept rate."""

    def __init__(self, model: Any, gallery: Embeddings) -> None:
        names = np.unique(np.array(gallery.names, str), return_inverse=True)[1]
        self._size = int(names.max()) + 1, len(names)
        self._scores = calibration_of(model)
        if self._scores is not None:
            return
        if self._size[0] < 2:
            raise DataError(
                'The model has no calibration of its own, and the gallery has only one name, so '
                f'nothing shows how alike strangers are. Enroll more names, give {_OTHER_WAYS}'
            )
        if self._size[0] < LEAST_IDENTITIES:
            self._guess = _halfway(gallery.features, names)
            warn(
                f'The model has no calibration of its own, and {self._size[0]} names are too few '
                'to measure a false-accept rate. The threshold lies halfway between how alike '
                f'different names are and how alike one name is. For a rate, give {_OTHER_WAYS}'
            )
            return
        self._scores = StrangerScores.of(gallery.features, names)
        warn(
            'The model has no calibration of its own, so the threshold comes from how alike the '
            f"gallery's {self._size[0]} names are. If the model was trained on them, more "
            f'strangers will be accepted. To be sure, give {_OTHER_WAYS}'
        )

    def at(self, rate: float) -> float:
        return self._guess if self._scores is None else self._scores.threshold(rate, *self._size)


def _halfway(features: np.ndarray, names: np.ndarray) -> float:
    """From the most alike photographs of two names, towards the usual best match of one name."""
    rows = sample_photos(names)
    cosines, same = features[rows] @ features.T, names[rows, None] == names
    cosines[np.arange(len(rows)), rows] = np.nan
    others = cosines[~same].max()
    own = np.fmax.reduce(np.where(same, cosines, np.nan), axis=1)
    usual = 1.0 if np.isnan(own).all() else np.nanmedian(own)
    return min(float(others + max(usual - others, 2e-6) / 2), 1.0)
