"""Find the nearest photographs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ConfigError, DataError, check_count
from ..matching.patterns import matched_points
from ..matching.scores import nearest, score_lines
from ..storage.paths import canonical
from .embeddings import Embeddings, check_comparable
from .photos import is_in_memory

if TYPE_CHECKING:
    from ..matching.reranking import Reranking


@dataclass(frozen=True)
class Match:
    """A gallery image, its ``rank`` from 1, and its ``similarity`` to the query.

    ``file_state`` is ``'changed'`` or ``'missing'`` if the file is no longer what was embedded.
    ``points`` are those that matched, from a model of patterns: see ``points_between``.
    """

    rank: int
    path: str
    similarity: float
    file_state: str = ''
    points: np.ndarray | None = field(default=None, repr=False, compare=False)


def search(
    queries: Embeddings, gallery: Embeddings, top: int = 10, rerank: bool | Reranking = False
) -> dict[str, list[Match]]:
    """The ``top`` matches for each query's path, best first. A file is not its own match.

    With ``rerank``, the order is that of k-reciprocal re-ranking, in which the queries count as
    each other's neighbours. The similarities stay cosines.
    """
    top = check_count('top', top)
    check_searchable(queries, gallery)
    if not rerank:
        found, cosines = nearest(score_lines(queries.described, gallery.described), top + 1)
    elif gallery.patterns is not None:
        raise ConfigError('A model that matches patterns is not re-ranked. Leave out --rerank.')
    else:
        from ..matching.reranking import nearest_reranked  # late: scipy is slow to import

        settings = None if rerank is True else rerank
        found = nearest_reranked(queries.features, gallery.features, top + 1, settings)[0]
        cosines = np.array([gallery.features[at] @ one for at, one in zip(found, queries.features)])
    kept = {}
    for query, (rows, line) in enumerate(zip(found.tolist(), cosines)):
        own = _identity(queries, query)
        near = [pair for pair in zip(rows, line.tolist()) if _identity(gallery, pair[0]) != own]
        kept[query] = near[:top]
    states = gallery.file_states(row for near in kept.values() for row, _ in near)
    return {
        queries.paths[query]: [
            Match(
                rank,
                gallery.paths[row],
                cosine,
                states.get(row, ''),
                points_between(queries, query, gallery, row),
            )
            for rank, (row, cosine) in enumerate(near, 1)
        ]
        for query, near in kept.items()
    }


def points_between(
    queries: Embeddings, query: int, gallery: Embeddings, row: int
) -> np.ndarray | None:
    """K×2×2: each matched point in the query and in its match, as shares of width and height."""
    if queries.patterns is None or gallery.patterns is None:
        return None
    return matched_points(queries.patterns[query], gallery.patterns[row])


def check_searchable(queries: Embeddings, gallery: Embeddings) -> None:
    if not len(gallery):
        raise DataError('The gallery is empty. Add photographs with "mmdata enroll".')
    check_comparable(queries.model, queries.preprocessing, gallery)
    if queries.features.shape[1] != gallery.features.shape[1]:
        raise ConfigError(
            f'The gallery has {gallery.features.shape[1]} numbers a photograph and the queries '
            f'have {queries.features.shape[1]}: it comes from other weights or another config.'
        )


def _identity(embeddings: Embeddings, row: int) -> str:
    """Equal for two ways to one file. Images in memory have only their content."""
    path = embeddings.paths[row]
    if is_in_memory(path) and embeddings.digests:
        return embeddings.digests[row]
    return canonical(path)
