"""Group photographs by average linkage on k-reciprocal distances, with no N×N array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .reranking import Reranking, jaccard_matrix, neighbourhood_weights
from .scores import Described, best_of, score_lines

_SILHOUETTE_SCORES, _SILHOUETTE_PHOTOS = 15_000_000, 2000
_LARGE_SET = 3000


class Clustering(NamedTuple):
    silhouette: float
    neighbours: int
    distance: float
    labels: np.ndarray


class Neighbours:
    """All that clustering needs of the photographs' scores, from one pass over them.

    Attributes:
        rows: Each one's nearest, beginning with itself.
        scores: Their similarities.
    """

    def __init__(self, photos: Described, count: int) -> None:
        size = len(photos.features)
        self.rows = np.empty((size, min(count + 1, size)), np.int64)
        self.scores, self._reach = np.empty(self.rows.shape, np.float32), np.empty(size)
        sampled = min(_SILHOUETTE_PHOTOS, _SILHOUETTE_SCORES // size)
        self._sample = np.sort(np.random.default_rng(0).permutation(size)[:sampled])
        self._sample_distances = np.empty((size, len(self._sample)), np.float32)
        slots = dict(zip(self._sample.tolist(), range(sampled)))
        for row, line in enumerate(score_lines(photos, photos)):
            line[row] = 2  # ahead of its own copies
            self.rows[row] = best_of(line, count + 1)
            line[row] = 1
            self.scores[row], self._reach[row] = line[self.rows[row]], max(1 - line.min(), 1e-12)
            if row in slots:
                self._sample_distances[:, slots[row]] = 1 - line

    def _graph(self, values: np.ndarray) -> sparse.csr_matrix:
        size, count = self.rows.shape
        parts = values.ravel(), self.rows.flatten(), np.arange(size + 1) * count
        return sparse.csr_matrix(parts, (size, size))

    def _weigh(self, members: sparse.csr_matrix) -> sparse.csr_matrix:
        """As re-ranking does. A member beyond the nearest counts as the last of those."""
        weights = np.exp((self.scores - 1) / self._reach[:, None])
        members, last = members.sign(), weights[:, -1:]
        weighted = members.multiply(last) + members.multiply(self._graph(weights - last))
        return weighted.multiply(1 / weighted.sum(1)).tocsr().astype(np.float32)

    def jaccard(self, count: int) -> sparse.csr_matrix:
        # The paper averages over 6 of 20 neighbours; this keeps near that at other sizes.
        settings = Reranking(count, round(count**0.58))
        return jaccard_matrix(neighbourhood_weights(self.rows, self._weigh, settings))

    def silhouette(self, labels: np.ndarray) -> float:
        """How much nearer photographs are to their own cluster than to the next, from -1 to 1."""
        sizes = np.bincount(labels)
        if len(sizes) == 1:
            return 0.0
        means = _members(labels) @ self._sample_distances
        means /= sizes[:, None]
        own, size = (labels[self._sample], np.arange(means.shape[1])), sizes[labels[self._sample]]
        inside = means[own] * size / (size - 1).clip(1)
        means[own] = np.inf
        outside = means.min(0)
        return float(np.mean((size > 1) * (outside - inside) / np.fmax(inside, outside).clip(1e-6)))

    def split(self, labels: np.ndarray, least: float) -> np.ndarray:
        """Cut each cluster wherever no pair of photographs across the cut is this similar."""
        links = (self.scores >= least) & (labels[self.rows] == labels[:, None])
        return connected_components(self._graph(links) > 0, directed=False)[1]


def _members(labels: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))))


def average_linkage(
    similarities: sparse.csr_matrix, distance: float, labels: np.ndarray
) -> np.ndarray:
    """Join the groups of ``labels`` up to this mean distance. Pairs that are not stored are at 1.

    Groups that are each other's nearest join all at once, which gives the same as one by one.
    """
    members = _members(labels)
    sums, sizes = (members @ similarities @ members.T).tocsr(), np.bincount(labels)
    groups, joined = np.arange(len(sizes)), []  # each open group, by one of its first labels
    while True:
        pairs = sparse.triu(sums, 1, 'coo')
        means = pairs.data / (sizes[pairs.row] * sizes[pairs.col])
        near = np.flatnonzero(means >= 1 - distance)
        if not len(near):
            break
        near = near[np.argsort(-means[near], kind='stable')]
        ends, ranks = np.c_[pairs.row[near], pairs.col[near]], np.arange(len(near))
        best = np.full(len(groups), len(near))
        np.minimum.at(best, ends.ravel(), ranks.repeat(2))
        first, second = ends[(best[ends] == ranks[:, None]).all(1)].T
        joined.append(groups[[first, second]])
        into = np.arange(len(groups))
        into[second] = first
        # A group with nothing near it now never will have.
        stays = np.flatnonzero((best < len(near)) & (into == np.arange(len(groups))))
        members = _members(into)[stays]
        sums, sizes, groups = members @ sums @ members.T, members @ sizes, groups[stays]
    first, second = np.hstack([np.empty((2, 0), int), *joined])
    links = sparse.coo_matrix((np.ones(len(first)), (first, second)), (labels.max() + 1,) * 2)
    return connected_components(links, directed=False)[1][labels]


def best_clustering(
    near: Neighbours, counts: Sequence[int], distances: Sequence[float]
) -> Clustering:
    """By the silhouette. A large set stops once two of the rising ``counts`` fail."""
    tried: list[Clustering] = []
    for at, count in enumerate(counts):
        similarities, labels = near.jaccard(count), np.arange(len(near.rows))
        for distance in distances:
            labels = average_linkage(similarities, distance, labels)
            tried.append(Clustering(near.silhouette(labels), count, distance, labels))
        best = max(tried, key=lambda own: own.silhouette)
        if at >= counts.index(best.neighbours) + 2 and count >= 12 and len(labels) > _LARGE_SET:
            break
    return best
