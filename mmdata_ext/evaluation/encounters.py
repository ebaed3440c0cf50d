"""Score the photographs of one encounter as one query."""

from __future__ import annotations

import numpy as np

from ..core.contexts import share_context
from ..matching.scores import Owners
from .ranking import Lines


def encounter_ranks(
    lines: Lines,
    ids: np.ndarray,
    contexts: np.ndarray,
    queries: np.ndarray,
    gallery: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each encounter with a match to find: its identity's rank among all, and that identity.

    An identity scores the mean of its best match with each photograph. ``lines`` gives the scores
    of some places among the ``queries``, which like ``gallery`` are rows.
    """
    named = np.flatnonzero(contexts[queries, 1] >= 0)
    keys = np.c_[ids, contexts[:, 1]][queries[named]]
    encounters, of_query, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    order, owners = named[np.argsort(of_query.ravel(), kind='stable')], Owners(ids[gallery])
    asked, ranks = zip(queries[order], lines(order)), np.zeros(len(sizes), int)
    for number, identity in enumerate(encounters[:, 0]):
        same, total = ids[gallery] == identity, np.zeros(len(owners.names))
        for _, (query, line) in zip(range(sizes[number]), asked):
            ignored = same & share_context(contexts[query], contexts[gallery])
            total += owners.best(np.where(ignored, -np.inf, line))
        if (own := total[owners.names == identity].max(initial=-np.inf)) > -np.inf:
            ranks[number] = np.count_nonzero(total >= own)
    return ranks[ranks > 0], encounters[ranks > 0, 0]
