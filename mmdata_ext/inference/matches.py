"""Find the nearest photographs."""

from __future__ import annotations

from dataclasses import dataclass

from ..errors import ConfigError, DataError, check_count
from ..evaluation import Reranking, nearest_reranked
from ..evaluation.similarity import nearest
from ..storage.paths import canonical
from .embeddings import Embeddings, check_comparable
from .photos import is_in_memory


@dataclass(frozen=True)
class Match:
    """A gallery image, its ``rank`` from 1, and its cosine ``similarity`` to the query.

    ``file_state`` is ``'changed'`` or ``'missing'`` if the file is no longer what was embedded.
    """

    rank: int
    path: str
    similarity: float
    file_state: str = ''


def search(
    queries: Embeddings, gallery: Embeddings, top: int = 10, rerank: bool | Reranking = False
) -> dict[str, list[Match]]:
    """The ``top`` matches for each query's path, best first. A file is not its own match.

    With ``rerank``, the order is that of k-reciprocal re-ranking, in which the queries count as
    each other's neighbours. The similarities stay cosines.
    """
    top = check_count('top', top)
    check_searchable(queries, gallery)
    if rerank:
        settings = None if rerank is True else rerank
        found = nearest_reranked(queries.features, gallery.features, top + 1, settings)[0]
        cosines = [gallery.features[rows] @ query for rows, query in zip(found, queries.features)]
    else:
        found, scores = nearest(queries.features, gallery.features, top + 1)
        cosines = list(scores)
    kept = {}
    for query, (rows, line) in enumerate(zip(found.tolist(), cosines)):
        own = _identity(queries, query)
        near = [pair for pair in zip(rows, line.tolist()) if _identity(gallery, pair[0]) != own]
        kept[queries.paths[query]] = near[:top]
    states = gallery.file_states(row for near in kept.values() for row, _ in near)
    return {
        query: [
            Match(rank, gallery.paths[row], cosine, states.get(row, ''))
            for rank, (row, cosine) in enumerate(near, 1)
        ]
        for query, near in kept.items()
    }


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
