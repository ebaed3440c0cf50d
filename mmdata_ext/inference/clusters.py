"""Group unlabelled photographs by who they show."""

from __future__ import annotations

import numpy as np

from ..errors import ConfigError, DataError, check_count, inform
from ..matching.scores import Described, as_points, unit_length
from .embeddings import Embeddings

NEIGHBOURS = (2, 3, 4, 6, 8, 12, 20, 30, 50, 80)
DISTANCES = (0.5, 0.6, 0.7)
MAX_PHOTOS, MAX_PATTERNED_PHOTOS = 100_000, 5000


def check_settings(neighbours: int | None, distance: float | None) -> None:
    if neighbours is not None:
        check_count('neighbours', neighbours)
    if distance is not None and not 0 <= distance < 1:
        raise ConfigError(f'The distance must be at least 0 and below 1, not {distance}.')


def cluster(
    embeddings: Embeddings | np.ndarray,
    neighbours: int | None = None,
    distance: float | None = None,
) -> np.ndarray:
    """A cluster for each row, from 0 for the largest: average linkage on k-reciprocal distances.

    A setting that is left out is chosen from the photographs themselves, as the one that gives
    the best silhouette. With a calibrated model, a cluster that is no more alike than
    strangers can be is then taken apart.

    Args:
        embeddings: From ``Embedder.embed``, or N×D features.
        neighbours: About the number of photographs that an individual has.
        distance: Groups are joined up to this mean Jaccard distance, from 0 to 1.
    """
    from ..matching.clusters import Neighbours, best_clustering  # late: scipy is slow to import

    check_settings(neighbours, distance)
    if isinstance(embeddings, Embeddings):
        photos, strangers = embeddings.described, embeddings.strangers
    else:
        photos, strangers = Described(unit_length(as_points('clustered', embeddings))), None
    size = len(photos.features)
    if not 0 < size <= (most := MAX_PHOTOS if photos.patterns is None else MAX_PATTERNED_PHOTOS):
        raise DataError(
            f'Clustering with this model takes 1 to {most:,} photographs, not {size:,}.'
        )
    counts = [neighbours] if neighbours else [k for k in NEIGHBOURS if k < size] or [1]
    near = Neighbours(photos, max(*counts, NEIGHBOURS[-1]))
    score, count, cut, labels = best_clustering(
        near, counts, DISTANCES if distance is None else [distance]
    )
    inform(f'Clustered with {count} neighbours and a distance of {cut:g}: silhouette {score:.2f}.')
    if strangers is not None:
        labels = near.split(labels, strangers)
    _, first_rows, sizes = np.unique(labels, return_index=True, return_counts=True)
    return np.argsort(np.lexsort((first_rows, -sizes)))[labels]
