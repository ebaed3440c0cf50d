"""How alike photographs are: their cosine, joined with the match of their patterns if any."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..core.batch import is_tensor
from ..errors import ConfigError, DataError
from .patterns import pattern_scores

BLOCK_SCORES = 8_000_000


class Described(NamedTuple):
    """Photographs as unit-length ``features``, and perhaps ``patterns`` with their share."""

    features: np.ndarray
    patterns: np.ndarray | None = None
    pattern_weight: float = 0.0

    def take(self, rows: Any) -> Described:
        patterns = None if self.patterns is None else self.patterns[rows]
        return Described(self.features[rows], patterns, self.pattern_weight)


def as_points(what: str, values: Any) -> np.ndarray:
    """N×D float32, from an array or a tensor."""
    points = np.asarray(values.detach().float().cpu() if is_tensor(values) else values, np.float32)
    if points.ndim != 2:
        raise ConfigError(f'The {what} must be N×D embeddings, not {points.shape}.')
    if broken := np.count_nonzero(~np.isfinite(np.einsum('ij,ij->i', points, points))):
        raise DataError(
            f'{broken} of the {len(points)} {what} embeddings are NaN or infinite. '
            'If training diverged, lower the learning rate.'
        )
    return points


def unit_length(points: np.ndarray) -> np.ndarray:
    return points / np.sqrt(np.einsum('...j,...j', points, points)).clip(1e-18)[..., None]


def fuse(cosines: np.ndarray, of_patterns: np.ndarray, weight: float) -> np.ndarray:
    return (1 - weight) * cosines + weight * of_patterns


def score_lines(queries: Described, gallery: Described) -> Iterator[np.ndarray]:
    """For each query, its similarity to every photograph of the gallery, from -1 to 1."""
    block = max(1, BLOCK_SCORES // len(gallery.features))
    parts = (queries.features[at : at + block] for at in range(0, len(queries.features), block))
    cosines = (line for part in parts for line in part @ gallery.features.T)
    if queries.patterns is None or gallery.patterns is None:
        return cosines
    asked = tqdm(queries.patterns, 'Matching patterns', leave=False, disable=None, delay=2)
    return (
        fuse(line, pattern_scores(gallery.patterns, pattern, line), gallery.pattern_weight)
        for pattern, line in zip(asked, cosines)
    )


def distance_lines(query: np.ndarray, gallery: np.ndarray, distance: str) -> Iterator[np.ndarray]:
    """For embeddings of any length: each query's cosines, or minus its Euclidean distances."""
    own, squares = (np.einsum('ij,ij->i', points, points) for points in (query, gallery))
    lengths = np.sqrt(squares).clip(1e-18)
    for square, line in zip(own, score_lines(Described(query), Described(gallery))):
        if distance == 'cosine':
            yield line / lengths / max(square**0.5, 1e-18)
        else:
            yield -np.sqrt((square + squares - 2 * line).clip(0))


def best_of(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the ``count`` highest scores, best first. A tie goes to the earlier place."""
    count = min(count, len(scores))
    near = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return near[np.argsort(-scores[near], kind='stable')][:count]


def nearest(lines: Iterable[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of each line's ``count`` best, and their scores."""
    places, scores = [], []
    for line in lines:
        places.append(best_of(line, count))
        scores.append(line[places[-1]])
    return np.array(places), np.array(scores)


class Owners:
    """The distinct ``names`` of a gallery's photographs, sorted, and each one's best score."""

    def __init__(self, names: Any) -> None:
        self.names, self.of_row = np.unique(names, return_inverse=True)
        self._order = np.argsort(self.of_row, kind='stable')
        self._starts = np.searchsorted(self.of_row[self._order], np.arange(len(self.names)))

    def best(self, line: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(line[self._order], self._starts)

    def best_row(self, line: np.ndarray, number: int) -> int:
        rows = np.flatnonzero(self.of_row == number)
        return int(rows[line[rows].argmax()])
