"""k-reciprocal re-ranking (Zhong and others, CVPR 2017), without any N×N array.

Two images are alike if they have the same neighbours. Each image's neighbourhood is a sparse row
of weights that sum to 1, and two rows are compared by their Jaccard index.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..errors import DataError, check_choice, check_count, check_probability
from .similarity import as_embeddings, best_of, nearest

BLOCK_SCORES = 4_000_000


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
        self._points = as_embeddings('re-ranked', embeddings).numpy()
        if not len(self._points):
            raise DataError('There are no embeddings to re-rank.')
        squares = np.einsum('ij,ij->i', self._points, self._points)
        unit = distance == 'cosine'
        self._scales = 1 / np.sqrt(squares).clip(min=1e-18) if unit else np.ones_like(squares)
        self._squares = np.ones_like(squares) if unit else squares

        neighbours, self._farthest = self._search(max(settings.k1 + 1, settings.k2))
        nearest_few = _membership(neighbours[:, : settings.k2])
        weights = self._weigh(_expanded(neighbours, settings.k1))
        self._weights = nearest_few @ weights / min(settings.k2, len(neighbours))

    def jaccard(self, rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
        """For each of the rows, its Jaccard index with each of the columns, from 0 to 1."""
        weights, holders = self._weights, self._weights[columns].T.tocsr()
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


def _membership(neighbours: np.ndarray) -> sparse.csr_matrix:
    size, count = neighbours.shape
    parts = np.ones(neighbours.size, np.float32), neighbours.flatten(), np.arange(size + 1) * count
    return sparse.csr_matrix(parts, shape=(size, size))


def _mutual(neighbours: np.ndarray, k: int) -> sparse.csr_matrix:
    forward = _membership(neighbours[:, : k + 1])
    return forward.multiply(forward.T).tocsr()


def _expanded(neighbours: np.ndarray, k1: int) -> sparse.csr_matrix:
    """The mutual neighbours, and each one's own close circle if over 2/3 of it is among them."""
    wide, close = _mutual(neighbours, k1), _mutual(neighbours, round(k1 / 2))
    joining = (wide @ close.T).multiply(wide).tocsr()
    joining.data = (3 * joining.data > 2 * np.diff(close.indptr)[joining.indices]).astype('f4')
    joining.eliminate_zeros()
    return wide + joining @ close


def jaccard_similarities(
    embeddings: Any, settings: Reranking | None = None, distance: str = 'cosine'
) -> sparse.csr_matrix:
    """The k-reciprocal Jaccard index of every pair of N×D embeddings, as a sparse N×N matrix.

    The Jaccard distance is 1 minus this. Pairs with no neighbour in common are not stored.
    """
    rows = np.arange(len(embeddings))
    columns, values = [], []
    for line in Neighbourhoods(embeddings, settings, distance).jaccard(rows, rows):
        columns.append(np.flatnonzero(line).astype(np.int32))
        values.append(line[columns[-1]])
    parts = np.concatenate(values), np.concatenate(columns), np.cumsum([0, *map(len, columns)])
    return sparse.csr_matrix(parts, shape=(len(rows), len(rows)))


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
    query, gallery = as_embeddings('query', query), as_embeddings('gallery', gallery)
    count, shortlist = min(count, len(gallery)), max(shortlist, count)
    found = np.empty((len(query), count), np.int64)
    values = np.empty(found.shape, np.float32)
    if not found.size:
        return found, values
    taking_part = np.arange(len(gallery))
    if len(gallery) > shortlist:
        taking_part = np.unique(nearest(query, gallery, shortlist, distance)[0])
    points = np.concatenate([query.numpy(), gallery.numpy()[taking_part]])
    rows, columns = np.split(np.arange(len(points)), [len(query)])
    for row, line in enumerate(Neighbourhoods(points, settings, distance).scores(rows, columns)):
        best = best_of(line, count)
        found[row], values[row] = taking_part[best], line[best]
    return found, values
