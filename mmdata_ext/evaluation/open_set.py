"""The trade between naming known identities and accepting strangers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..core.contexts import share_context


@dataclass(frozen=True)
class NamingTrade:
    """Each query's best scores. A score is a similarity, or minus a Euclidean distance.

    Attributes:
        known: Of its nearest match, or -inf where another identity is as near.
        strangers: Of the nearest other identity: what it would get if its own were not enrolled.
    """

    known: np.ndarray
    strangers: np.ndarray

    def at(self, false_accepts: float) -> tuple[float, float]:
        """The lowest threshold that at most this share of strangers pass, and the share named."""
        allowed = int(false_accepts * len(self.strangers) + 1e-9)
        threshold = np.append(np.sort(self.strangers)[::-1], -np.inf)[allowed]
        return float(threshold), float(np.mean(self.known > threshold))


def naming_trade(
    lines: Iterable[np.ndarray],
    ids: np.ndarray,
    contexts: np.ndarray,
    queries: np.ndarray,
    gallery: np.ndarray,
) -> NamingTrade:
    """Ask each query twice: with its identity in the gallery, and with it taken out.

    ``queries`` and ``gallery`` are rows, and ``lines`` has each query's scores. Matches are left
    out as in ``rank_queries``.
    """
    contexts, enrolled = contexts.reshape(len(ids), -1), ids[gallery]
    own, other = np.empty((2, len(queries)))
    for at, (query, line) in enumerate(zip(queries, lines)):
        same = enrolled == ids[query]
        counted = (gallery[same] != query) & ~share_context(
            contexts[query], contexts[gallery[same]]
        )
        own[at] = line[same].max(initial=-np.inf, where=counted)
        other[at] = line.max(initial=-np.inf, where=~same)
    known = np.where(own > other, own, -np.inf)
    return NamingTrade(known[np.isfinite(own)], other[np.isfinite(other)])
