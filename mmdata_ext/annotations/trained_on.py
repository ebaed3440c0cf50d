"""Know a model's training identities and samples by their digests."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..storage.digests import content_digest
from .labels import plain_spelling


def name_digests(home: str, names: Iterable[Any]) -> np.ndarray:
    plain = (plain_spelling(str(name)) for name in names)
    texts = (f'{home * any(map(str.isdigit, name))}/{name}' for name in plain)
    return np.array([content_digest(ascii(text).encode()) for text in texts], np.uint64)


class TrainedOn(NamedTuple):
    """Digests of ``identities`` and ``samples``, and of the ``homes`` that the data had."""

    homes: list[str]
    identities: np.ndarray
    samples: np.ndarray

    def may_know(self, names: Collection[Any]) -> np.ndarray:
        """Whether each name is that of a trained identity, in any of the model's data."""
        return np.any([np.isin(name_digests(own, names), self.identities) for own in self.homes], 0)
