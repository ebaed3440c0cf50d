"""Where to draw the line between a name and "someone new"."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ..annotations.trained_on import TrainedOn
from ..errors import ConfigError, DataError, inform
from ..matching.strangers import LEAST_IDENTITIES, StrangerTable, sample_photos
from ..storage.digests import file_digests
from ..storage.storage import Storage
from .embeddings import Embeddings
from .model_file import TrainedModel

FALSE_ACCEPT_RATE = 0.05

_OTHERS = 'give photographs of individuals who are not enrolled (--strangers), or set --threshold.'


def check_threshold(threshold: float) -> float:
    if not -1 <= threshold <= 1:
        raise ConfigError(f'The threshold is a similarity from -1 to 1, not {threshold}.')
    return threshold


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
    if (table := model.file.strangers) is None:
        if (known := model.file.trained_on()) is None:
            raise DataError(f'{model.path} has no calibration. Export it again, {_OTHERS}')
        lacking = f'The model has no calibration of its own, and the gallery has {len(distinct)}'
        trained = _trained_on(known, gallery, names)
        if len(distinct) - len(trained) < LEAST_IDENTITIES:
            raise DataError(
                f'{lacking} name(s), of which it was trained on {len(trained)}. A false-accept '
                f'rate takes {LEAST_IDENTITIES} that are new to it. Enroll more, {_OTHERS}'
            )
        if len(trained):
            return functools.partial(threshold_above, _as_strangers(gallery, names, trained))
        table = StrangerTable.of(gallery.features, names)
        inform(f'{lacking} names, which set the threshold.')
    return functools.partial(table.threshold, identities=len(distinct), photos=len(names))


def _trained_on(trained: TrainedOn, gallery: Embeddings, names: np.ndarray) -> np.ndarray:
    """Those of the gallery's numbered ``names`` that the model knows, by name or by a file."""
    known, texts = np.zeros(len(names), bool), gallery.texts()
    for column in ('names', 'read_names'):
        distinct, of_row = np.unique(texts[column], return_inverse=True)
        known |= trained.may_know(distinct)[of_row]
    if len(trained.samples) and len(rest := np.flatnonzero(~known)):
        rows = rest[sample_photos(names[rest])]
        digests = file_digests([gallery.paths[row] for row in rows], Storage([]))
        known[rows] = np.isin(digests, trained.samples)
    return np.unique(names[known])


def _as_strangers(gallery: Embeddings, names: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """For photographs of the names that are not ``trained``: the best cosine with another name."""
    unseen = np.flatnonzero(~np.isin(names, trained))
    rows, features = unseen[sample_photos(names[unseen])], gallery.features
    each = (rows[names[rows] == name] for name in np.unique(names[rows]))
    return np.hstack([(features @ features[own].T)[names != names[own[0]]].max(0) for own in each])
