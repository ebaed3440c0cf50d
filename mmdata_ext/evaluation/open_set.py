"""The trade between naming known identities and accepting strangers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.contexts import share_context
from .similarity import BLOCK_SCORES, as_embeddings, score_blocks


@dataclass(frozen=True)
class NamingTrade:
    """Each query's best scores. A score is a cosine, or minus a Euclidean distance.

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
    embeddings: np.ndarray,
    ids: np.ndarray,
    contexts: np.ndarray,
    queries: np.ndarray,
    gallery: np.ndarray,
    distance: str = 'cosine',
) -> NamingTrade:
    """Ask each query twice: with its identity in the gallery, and with it taken out.

    ``queries`` and ``gallery`` are rows. Matches are left out as in ``rank_queries``.
    """
    asking = as_embeddings('query', embeddings[queries])
    enrolled = as_embeddings('gallery', embeddings[gallery])
    contexts = contexts.reshape(len(ids), -1)
    own, other = np.empty((2, len(queries)))
    block = max(1, BLOCK_SCORES // len(gallery))
    for rows, scores in score_blocks(asking, enrolled, np.arange(len(queries)), distance, block):
        query = queries[rows, None]
        same = ids[query] == ids[gallery]
        counted = (gallery != query) & ~share_context(contexts[query], contexts[gallery])
        own[rows] = scores.numpy().max(1, initial=-np.inf, where=same & counted)
        other[rows] = scores.numpy().max(1, initial=-np.inf, where=~same)
    lengths = np.linalg.norm(asking.numpy(), axis=1).clip(min=1e-30)

    def as_shown(scores: np.ndarray) -> np.ndarray:
        if distance == 'cosine':
            return scores / lengths
        return -np.sqrt((lengths**2 - 2 * scores).clip(min=0))

    known = np.where(own > other, as_shown(own), -np.inf)
    return NamingTrade(known[np.isfinite(own)], as_shown(other)[np.isfinite(other)])
