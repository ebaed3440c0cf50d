"""Where to draw the line between a name and "someone new"."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..codecs.checkpoints import load_checkpoint, run_record
from ..engine.history import History
from ..errors import ConfigError, DataError, inform, warn
from ..models.heads.strangers import LEAST_IDENTITIES, StrangerScores, sample_photos
from ..storage.digests import file_digests
from ..storage.storage import Storage
from .embeddings import Embeddings
from .model_file import TrainedModel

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
        raise DataError(
            f"{len(scores)} strangers' photograph(s) are too few to measure {rate * 100:g}% false "
            f'accepts: that takes {math.ceil(1 / rate - 1 - 1e-9)}. Raise --far, or {_OTHERS}'
        )
    return min(float(np.sort(scores)[-allowed]) + 1e-6, 1.0)


def thresholds_of(model: TrainedModel, gallery: Embeddings) -> Callable[[float], float]:
    """The threshold at any false-accept rate, for one model and one gallery."""
    distinct, names = np.unique(np.array(gallery.names, str), return_inverse=True)
    if (scores := calibration_of(model.model)) is None:
        lacking = f'The model has no calibration of its own, and the gallery has {len(distinct)}'
        if len(distinct) < 2:
            raise DataError(f'{lacking}: only one name shows no stranger. Enroll more, {_OTHERS}')
        if len(trained := _trained_on(model, gallery, names)):
            if len(distinct) - len(trained) < LEAST_IDENTITIES:
                raise DataError(
                    f'{lacking} names, of which it was trained on {len(trained)}. Strangers look '
                    f'more alike to it than those do. Enroll {LEAST_IDENTITIES} others, {_OTHERS}'
                )
            return functools.partial(threshold_above, _as_strangers(gallery, names, trained))
        if len(distinct) < LEAST_IDENTITIES:
            warn(
                f'{lacking} names, too few to hold a false-accept rate. The threshold lies '
                f'between the likeness of different names and that of one. For a rate, {_OTHERS}'
            )
            guess = _between(gallery.features, names)
            return lambda rate: guess
        scores = StrangerScores.of(gallery.features, names)
        inform(f'{lacking} names, which set the threshold.')
    return functools.partial(scores.threshold, identities=len(distinct), photos=len(names))


def _trained_on(model: TrainedModel, gallery: Embeddings, names: np.ndarray) -> np.ndarray:
    """Those of the gallery's numbered ``names`` that the model knows, by name or by a file."""
    record = run_record(load_checkpoint(model.path))
    history, texts = History(record.get('history')), gallery.texts()
    known = np.zeros(len(names), bool)
    for column in ('names', 'read_names'):
        distinct, of_row = np.unique(texts[column], return_inverse=True)
        known |= (history.may_know(distinct) | np.isin(distinct, model.recipe.classes))[of_row]
    if len(history.digests['samples']) and len(rest := np.flatnonzero(~known)):
        rows = rest[sample_photos(names[rest])]
        digests = file_digests([gallery.paths[row] for row in rows], Storage([]))
        known[rows] = history.has('samples', digests)
    return np.unique(names[known])


def _as_strangers(gallery: Embeddings, names: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """For photographs of the names that are not ``trained``: the best cosine with another name."""
    unseen = np.flatnonzero(~np.isin(names, trained))
    rows, features = unseen[sample_photos(names[unseen])], gallery.features
    each = (rows[names[rows] == name] for name in np.unique(names[rows]))
    return np.hstack([(features @ features[own].T)[names != names[own[0]]].max(0) for own in each])


def _between(features: np.ndarray, names: np.ndarray) -> float:
    """From the most alike photographs of two names, towards the usual best match of one name.

    Four names go halfway. Fewer show less of how alike strangers can be, so they go further.
    """
    rows = sample_photos(names)
    cosines, same = features[rows] @ features.T, names[rows, None] == names
    cosines[np.arange(len(rows)), rows] = np.nan
    others = cosines[~same].max()
    own = np.fmax.reduce(np.where(same, cosines, np.nan), axis=1)
    usual = 1.0 if np.isnan(own).all() else np.nanmedian(own)
    return min(float(others + max(usual - others, 2e-6) / math.sqrt(names.max() + 1)), 1.0)
