"""Group photographs by average linkage on k-reciprocal distances, with no N×N array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .reranking import Reranking, jaccard_matrix, neighbour_graph, neighbourhood_weights
from .scores import Described, best_of, score_lines
from .strangers import StrangerTable

_SILHOUETTE_SCORES, _SILHOUETTE_PHOTOS = 15_000_000, 2000
_LARGE_SET, _SCATTERED, _CLEAR, _NEGLIGIBLE = 3000, 4, 0.1, 0.03
_RARE, _VERY_RARE, _CROWD = 0.05, 0.01, 20  # a crowd may be a kind, such as all the males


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

    def _weigh(self, members: sparse.csr_matrix) -> sparse.csr_matrix:
        """As re-ranking does. A member beyond the nearest counts as the last of those."""
        weights = np.exp((self.scores - 1) / self._reach[:, None])
        members, last = members.sign(), weights[:, -1:]
        above_last = neighbour_graph(self.rows, weights - last)
        weighted = members.multiply(last) + members.multiply(above_last)
        return weighted.multiply(1 / weighted.sum(1)).tocsr().astype(np.float32)

    def neighbourhoods(self, count: int) -> sparse.csr_matrix:
        # The paper averages over 6 of 20 neighbours; this keeps near that at other sizes.
        return neighbourhood_weights(self.rows, self._weigh, Reranking(count, round(count**0.58)))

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

    def split(self, labels: np.ndarray, strangers: StrangerTable) -> np.ndarray:
        """Cut the clusters that strangers could have formed into the parts that sure links join.

        A cluster stays whole if its mean similarity is rare between two strangers, and half of it
        is joined by links that are better than a stranger's usual best.
        """
        size, sizes = len(labels), np.bincount(labels)
        sampled = labels[self._sample]
        inside = (self._sample_distances * (labels[:, None] == sampled)).sum(0)
        pairs = np.bincount(sampled, None, len(sizes)) * (sizes - 1)
        means = 1 - np.bincount(sampled, inside, len(sizes)) / pairs.clip(1)
        usual, sure = (strangers.threshold(rate, -(-size // 5), size) for rate in (0.5, _RARE))
        parts, largest = self._parts(labels, usual), np.zeros(len(sizes), int)
        np.maximum.at(largest, labels, np.bincount(parts)[parts])
        least = np.where(
            sizes > _CROWD, *(strangers.threshold(r, 1, 1) for r in (_VERY_RARE, _RARE))
        )
        stays = (means >= least) & (2 * largest >= sizes) & (largest > 1)
        kept = np.where(stays[labels], -1 - labels, self._parts(labels, sure))
        return np.unique(kept, return_inverse=True)[1]

    def _parts(self, labels: np.ndarray, least: float) -> np.ndarray:
        links = (self.scores >= least) & (labels[self.rows] == labels[:, None])
        return connected_components(neighbour_graph(self.rows, links) > 0, directed=False)[1]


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
    """The one with the best silhouette, of rising ``counts`` and ``distances``.

    A large set passes over a count whose neighbourhoods scatter, and stops two after a clear best.
    """
    size, tried = len(near.rows), list[Clustering]()
    is_large = size > _LARGE_SET
    for at, count in enumerate(counts):
        weights, labels = near.neighbourhoods(count), np.arange(size)
        if is_large and tried and weights.nnz > _SCATTERED * count * size:
            continue
        similarities = jaccard_matrix(weights, _NEGLIGIBLE * is_large)
        for distance in distances:
            labels = average_linkage(similarities, distance, labels)
            tried.append(Clustering(near.silhouette(labels), count, distance, labels))
        best = max(tried, key=lambda own: own.silhouette)
        if is_large and best.silhouette > _CLEAR and at >= counts.index(best.neighbours) + 2:
            break
    return best
