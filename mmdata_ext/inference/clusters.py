"""Group unlabelled photographs by who they show."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse.csgraph import connected_components
from tqdm import tqdm

from ..errors import ConfigError, DataError, check_count, inform
from ..evaluation import Reranking, jaccard_similarities
from ..evaluation.similarity import as_embeddings
from .embeddings import Embeddings

NEIGHBOURS = (2, 3, 4, 6, 8, 12, 20, 30, 50, 80)
DISTANCES = (0.5, 0.6, 0.7)
MAX_PHOTOS, MAX_LINKED_PHOTOS = 100_000, 15_000

_SILHOUETTE_SAMPLE = 2000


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
    the best silhouette. That takes for granted that they show several individuals, of whom most
    are seen more than once.

    Args:
        embeddings: From ``Embedder.embed``, or N×D features.
        neighbours: About the number of photographs that an individual has.
        distance: Groups are joined up to this mean Jaccard distance, from 0 to 1.
    """
    check_settings(neighbours, distance)
    features = embeddings.features if isinstance(embeddings, Embeddings) else embeddings
    points = torch.nn.functional.normalize(as_embeddings('clustered', features)).numpy()
    if not 0 < len(points) <= MAX_PHOTOS:
        raise DataError(f'Clustering takes 1 to {MAX_PHOTOS:,} photographs, not {len(points):,}.')
    counts = [k for k in NEIGHBOURS if k < len(points)] or [1]
    tried = []
    for count in tqdm(
        [neighbours] if neighbours else counts, 'Clustering', leave=False, disable=None
    ):
        # The paper averages over 6 of 20 neighbours; this keeps near that at other sizes.
        similarities = jaccard_similarities(points, Reranking(count, round(count**0.58)))
        for cut in DISTANCES if distance is None else [distance]:
            if (labels := average_linkage(similarities, cut)) is not None:
                tried.append((silhouette(points, labels), count, cut, labels))
    if not tried:
        raise DataError(
            f'More than the limit of {MAX_LINKED_PHOTOS:,} photographs are linked by their '
            'neighbours. Lower --distance or --neighbours, or cluster them in parts.'
        )
    score, count, cut, labels = max(tried, key=lambda trial: trial[0])
    inform(f'Clustered with {count} neighbours and a distance of {cut:g}: silhouette {score:.2f}.')
    _, first_rows, sizes = np.unique(labels, return_index=True, return_counts=True)
    return np.argsort(np.lexsort((first_rows, -sizes)))[labels]


def silhouette(points: np.ndarray, labels: np.ndarray) -> float:
    """How much nearer unit points are to their own cluster than to the next, from -1 to 1."""
    sizes = np.bincount(labels)
    if len(sizes) == 1:
        return 0.0
    members = sparse.csr_matrix(
        (np.ones(len(labels), np.float32), (labels, np.arange(len(labels))))
    )
    sample = np.random.default_rng(0).permutation(len(labels))[:_SILHOUETTE_SAMPLE]
    own = np.arange(len(sample)), labels[sample]
    means = 1 - points[sample] @ (members @ points).T / sizes.astype(np.float32)
    size = sizes[labels[sample]]
    inside = means[own] * size / (size - 1).clip(1)
    means[own] = np.inf
    outside = means.min(1)
    return float(np.mean((size > 1) * (outside - inside) / np.maximum(inside, outside).clip(1e-6)))


def average_linkage(similarities: sparse.csr_matrix, distance: float) -> np.ndarray | None:
    """Join groups up to this mean distance; unstored pairs are at 1. None if too many link."""
    # Two groups can only be that near if one of their pairs is.
    parts = connected_components(similarities >= 1 - distance, directed=False)[1]
    if np.bincount(parts).max() > MAX_LINKED_PHOTOS:
        return None
    labels, taken = np.zeros(len(parts), np.int64), 0
    order = np.argsort(parts, kind='stable')
    for rows in np.split(order, np.flatnonzero(np.diff(parts[order])) + 1):
        found = _link(similarities[rows][:, rows], distance) if len(rows) > 2 else np.ones(1, int)
        labels[rows] = taken + found - 1
        taken += found.max()
    return labels


def _link(similarities: sparse.csr_matrix, distance: float) -> np.ndarray:
    size, pairs = similarities.shape[0], sparse.triu(similarities, 1).tocoo()
    first, second = pairs.row.astype(np.int64), pairs.col
    distances = np.ones(size * (size - 1) // 2)
    places = size * first - first * (first + 1) // 2 + second - first - 1
    distances[places] = (1 - pairs.data).clip(0)
    return fcluster(linkage(distances, 'average'), distance, 'distance')
