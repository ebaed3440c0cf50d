"""k-reciprocal re-ranking (Zhong and others, CVPR 2017), without any N×N array.

Two images are alike if they have the same neighbours. Each image's neighbourhood is a sparse row
of weights that sum to 1, and two rows are compared by their Jaccard index.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..errors import DataError, check_choice, check_count, check_probability
from .scores import as_points, best_of, distance_lines, nearest

BLOCK_SCORES = 4_000_000
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Reranking:
    """The settings of k-reciprocal re-ranking. The defaults are the paper's, for Market-1501.

    Attributes:
        k1: The neighbours among which the mutual ones are sought. About the number of images
            that an identity has, or a little more.
        k2: The nearest images, itself included, over which an image's neighbourhood is averaged.
        plain_weight: The share of the plain distance in the result, which the paper calls λ.
    """

    k1: int = 20
    k2: int = 6
    plain_weight: float = 0.3

    def __post_init__(self) -> None:
        check_count('k1', self.k1)
        check_count('k2', self.k2)
        check_probability('plain_weight', self.plain_weight)


class Neighbourhoods:
    """The k-reciprocal neighbourhoods of a set of embeddings: queries and gallery together."""

    def __init__(
        self, embeddings: Any, settings: Reranking | None = None, distance: str = 'cosine'
    ) -> None:
        check_choice('distance', distance, ('cosine', 'euclidean'))
        self.settings = settings = settings or Reranking()
        self._points = as_points('re-ranked', embeddings)
        if not len(self._points):
            raise DataError('There are no embeddings to re-rank.')
        squares = np.einsum('ij,ij->i', self._points, self._points)
        unit = distance == 'cosine'
        self._scales = 1 / np.sqrt(squares).clip(min=1e-18) if unit else np.ones_like(squares)
        self._squares = np.ones_like(squares) if unit else squares

        neighbours, self._farthest = self._search(max(settings.k1 + 1, settings.k2))
        self.weights = neighbourhood_weights(neighbours, self._weigh, settings)

    def jaccard(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
        """For each of the rows, its Jaccard index with each of the columns, from 0 to 1."""
        weights, holders = self.weights, self.weights[columns].T.tocsr()
        for row in rows:
            own = slice(weights.indptr[row], weights.indptr[row + 1])
            others = holders[weights.indices[own]]
            least = np.minimum(others.data, weights.data[own].repeat(np.diff(others.indptr)))
            shared = np.bincount(others.indices, least, len(columns)).clip(max=1)
            yield (shared / (2 - shared)).astype(np.float32)

    def scores(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
        """For each of the rows, 1 minus its re-ranked distance to each of the columns."""
        share = self.settings.plain_weight
        lines = zip(rows, self._distance_lines(rows), self.jaccard(rows, columns))
        for row, plain, jaccard in lines:
            yield (1 - share) * jaccard + share * (1 - plain[columns] / self._farthest[row])

    def _squared_distances(self, row: int, columns: Any, products: np.ndarray) -> np.ndarray:
        products = products * self._scales[columns] * (2 * self._scales[row])
        return (self._squares[columns] + self._squares[row] - products).clip(min=0)

    def _distance_lines(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        block = max(1, BLOCK_SCORES // len(self._points))
        for start in range(0, len(rows), block):
            part = rows[start : start + block]
            for row, products in zip(part, self._points[part] @ self._points.T):
                yield self._squared_distances(row, slice(None), products)

    def _search(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each image's nearest, beginning with itself, and its distance to the farthest."""
        size = len(self._points)
        neighbours = np.empty((size, min(count, size)), np.int64)
        farthest = np.empty(size, np.float32)
        for row, line in enumerate(self._distance_lines(np.arange(size))):
            farthest[row] = max(line.max(), 1e-12)
            line[row] = -1  # ahead of its own copies
            neighbours[row] = best_of(-line, count)
        return neighbours, farthest

    def _weigh(self, members: sparse.csr_matrix) -> sparse.csr_matrix:
        for row, point in enumerate(self._points):
            own = slice(members.indptr[row], members.indptr[row + 1])
            columns = members.indices[own]
            distances = self._squared_distances(row, columns, self._points[columns] @ point)
            weights = np.exp(-(distances / self._farthest[row]).clip(max=1))
            members.data[own] = weights / weights.sum()
        return members


def neighbour_graph(neighbours: np.ndarray, values: np.ndarray | None = None) -> sparse.csr_matrix:
    """N×N, with 1 or else the value for each of a row's neighbours."""
    size, count = neighbours.shape
    entries = np.ones(neighbours.size, np.float32) if values is None else values.ravel()
    parts = entries, neighbours.flatten(), np.arange(size + 1) * count
    return sparse.csr_matrix(parts, (size, size))


def _mutual(neighbours: np.ndarray, k: int) -> sparse.csr_matrix:
    forward = neighbour_graph(neighbours[:, : k + 1])
    return forward.multiply(forward.T).tocsr()


def _expanded(neighbours: np.ndarray, k1: int) -> sparse.csr_matrix:
    """The mutual neighbours, and each one's own close circle if over 2/3 of it is among them."""
    wide, close = _mutual(neighbours, k1), _mutual(neighbours, round(k1 / 2))
    joining = (wide @ close.T).multiply(wide).tocsr()
    joining.data = (3 * joining.data > 2 * np.diff(close.indptr)[joining.indices]).astype('f4')
    joining.eliminate_zeros()
    return wide + joining @ close


def neighbourhood_weights(
    neighbours: np.ndarray,
    weigh: Callable[[sparse.csr_matrix], sparse.csr_matrix],
    settings: Reranking,
) -> sparse.csr_matrix:
    """From each image's nearest, itself first. ``weigh`` gives a row's members a sum of 1."""
    nearest_few = neighbours[:, : settings.k2]
    weights = weigh(_expanded(neighbours, settings.k1))
    return neighbour_graph(nearest_few) @ weights / nearest_few.shape[1]


def jaccard_matrix(weights: sparse.csr_matrix, above: float = 0.0) -> sparse.csr_matrix:
    """The Jaccard index of each pair of neighbourhoods, where it is ``above`` so much."""
    holders, blocks = weights.T.tocsr(), []
    for start in range(0, weights.shape[0], _ROWS_AT_ONCE):
        own = weights[start : start + _ROWS_AT_ONCE]
        least = holders[own.indices]
        np.minimum(least.data, own.data.repeat(np.diff(least.indptr)), out=least.data)
        sums = np.ones(own.nnz, np.float32), np.arange(own.nnz), own.indptr
        shared = sparse.csr_matrix(sums, (own.shape[0], own.nnz)) @ least
        shared.data = shared.data.clip(max=1) / (2 - shared.data.clip(max=1))
        shared.data[shared.data <= above] = 0
        shared.eliminate_zeros()
        blocks.append(shared.copy())  # which lets go of the room that the zeros took
    return sparse.vstack(blocks, 'csr', np.float32)


def jaccard_similarities(
    embeddings: Any, settings: Reranking | None = None, distance: str = 'cosine'
) -> sparse.csr_matrix:
    """The k-reciprocal Jaccard index of every pair of N×D embeddings, as a sparse N×N matrix.

    The Jaccard distance is 1 minus this. Pairs with no neighbour in common are not stored.
    """
    return jaccard_matrix(Neighbourhoods(embeddings, settings, distance).weights)


def nearest_reranked(
    query: Any,
    gallery: Any,
    count: int,
    settings: Reranking | None = None,
    distance: str = 'cosine',
    shortlist: int = 2000,
) -> tuple[np.ndarray, np.ndarray]:
    """The gallery rows of each query's ``count`` best after re-ranking, and their scores in 0..1.

    The queries are each other's neighbours too, as in the paper. Only gallery rows that are among
    some query's ``shortlist`` nearest take part, so one query is quick in a gallery of any size.
    """
    query, gallery = as_points('query', query), as_points('gallery', gallery)
    count, shortlist = min(count, len(gallery)), max(shortlist, count)
    found = np.empty((len(query), count), np.int64)
    values = np.empty(found.shape, np.float32)
    if not found.size:
        return found, values
    taking_part = np.arange(len(gallery))
    if len(gallery) > shortlist:
        taking_part = np.unique(nearest(distance_lines(query, gallery, distance), shortlist)[0])
    points = np.concatenate([query, gallery[taking_part]])
    rows, columns = np.split(np.arange(len(points)), [len(query)])
    for row, line in enumerate(Neighbourhoods(points, settings, distance).scores(rows, columns)):
        best = best_of(line, count)
        found[row], values[row] = taking_part[best], line[best]
    return found, values
