"""Rank a gallery's names for photographs, each alone or an encounter's together."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from ..matching.scores import Owners, best_of, score_lines
from .embeddings import Embeddings
from .matches import points_between


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A ``name``, its ``similarity``, its nearest photograph's ``path``, and ``Match.points``."""

    name: str
    similarity: float
    path: str
    points: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)


@dataclasses.dataclass(frozen=True)
class Identification:
    """Who the photograph at ``path`` shows.

    Attributes:
        path: The query.
        name: None for someone new.
        similarity: With the nearest enrolled photograph. For an encounter, the mean of its own.
        nearest_name: Who that one shows, even if it is too far to be accepted.
        nearest_path: Its file.
        file_state: ``'changed'`` or ``'missing'`` if that file is no longer what was enrolled.
        candidates: The likeliest names, beginning with the nearest.
    """

    path: str
    name: str | None
    similarity: float
    nearest_name: str
    nearest_path: str
    file_state: str = ''
    candidates: tuple[Candidate, ...] = ()


def identify(
    queries: Embeddings,
    gallery: Embeddings,
    owners: Owners,
    threshold: float,
    top: int,
    encounters: Sequence[Hashable],
) -> list[Identification]:
    """Queries with equal ``encounters`` are one: a name scores the mean of its best for each."""
    together = collections.defaultdict(list)
    for query, encounter in enumerate(encounters):
        together[encounter].append(query)
    order = [query for own in together.values() for query in own]
    lines, ranked = score_lines(queries.described.take(order), gallery.described), {}
    for own in together.values():
        each = [next(lines).clip(-1, 1) for _ in own]
        means = np.mean(list(map(owners.best, each)), 0)
        for query, line in zip(own, each):
            ranked[query] = [(owners.best_row(line, at), means[at]) for at in best_of(means, top)]
    states = gallery.file_states(own[0][0] for own in ranked.values() if own[0][1] >= threshold)
    names, found = gallery.names or [], []
    for query, path in enumerate(queries.paths):
        candidates = tuple(
            Candidate(
                names[row],
                float(score),
                gallery.paths[row],
                points_between(queries, query, gallery, row),
            )
            for row, score in ranked[query]
        )
        best, (row, score) = candidates[0], ranked[query][0]
        name, state = (best.name, states.get(row, '')) if score >= threshold else (None, '')
        found.append(
            Identification(path, name, best.similarity, best.name, best.path, state, candidates)
        )
    return found
