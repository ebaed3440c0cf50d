"""Rank a gallery for each query, by the Market-1501 protocol.

Only the places of a query's true matches matter, and a match's place follows from the number of
wrong items that score at least as well. So no ranking is ever built, and the scores exist for one
block of queries at a time.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..core.batch import to_tensor
from ..core.contexts import share_context
from ..core.device import default_device
from ..errors import ConfigError, check_choice
from ..matching.scores import as_points

Lines = Callable[[np.ndarray], Iterable[np.ndarray]]
"""From places among the queries to their scores: similarities, or minus Euclidean distances."""
_Blocks = Iterator[tuple[np.ndarray, torch.Tensor]]
_Pair = tuple[np.ndarray, np.ndarray]
BLOCK_SCORES = 12_000_000


@dataclass(frozen=True)
class QueryScores:
    """One entry for each query. A query with no match to find has NaN, NaN and 0.

    Attributes:
        average_precision: The mean of the precision at each match.
        inverse_negative_penalty: The number of matches over the rank of the last.
        first_match: The rank of the first match, from 1.
    """

    average_precision: np.ndarray
    inverse_negative_penalty: np.ndarray
    first_match: np.ndarray

    @property
    def valid(self) -> np.ndarray:
        return self.first_match > 0


def rank_queries(
    query: Any,
    gallery: Any,
    query_ids: Any,
    gallery_ids: Any,
    query_cameras: Any = None,
    gallery_cameras: Any = None,
    *,
    own_rows: Any = None,
    distance: str = 'cosine',
    device: str | torch.device | None = None,
) -> QueryScores:
    """Score each query against the gallery. A wrong item that ties with a match ranks before it.

    Args:
        query: Q×D embeddings, as an array or a tensor.
        gallery: G×D embeddings.
        query_ids: The identity of each query.
        gallery_ids: The identity of each gallery item.
        query_cameras: Items with both a query's identity and its camera are left out for it.
            A negative camera is unknown, and equals no other. With several columns, such as the
            camera and the encounter, any one that is equal counts.
        gallery_cameras: Likewise.
        own_rows: For each query, the gallery row that is the same image and is left out, or -1.
        distance: ``'cosine'`` or ``'euclidean'``.
        device: Where to rank. By default CUDA if there is one.
    """
    check_choice('distance', distance, ('cosine', 'euclidean'))
    query, gallery = (
        to_tensor(as_points(*named)).to(device or default_device())
        for named in (('query', query), ('gallery', gallery))
    )
    if query.shape[1] != gallery.shape[1]:
        raise ConfigError(
            f'The queries have {query.shape[1]} features and the gallery has {gallery.shape[1]}.'
        )
    if (query_cameras is None) != (gallery_cameras is None):
        raise ConfigError('Give both query_cameras and gallery_cameras, or neither.')
    count, size = len(query), len(gallery)
    query_ids = _labels('query_ids', query_ids, count)
    query_cameras = _labels('query_cameras', query_cameras, count)
    own_rows = _labels('own_rows', own_rows, count)
    gallery_ids = _labels('gallery_ids', gallery_ids, size)
    gallery_cameras = _labels('gallery_cameras', gallery_cameras, size)
    return _rank(
        functools.partial(_score_blocks, query, gallery, distance=distance),
        (query_ids, gallery_ids),
        (query_cameras, gallery_cameras),
        own_rows,
    )


def rank_lines(
    lines: Lines, ids: np.ndarray, contexts: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> QueryScores:
    """As ``rank_queries``, by scores of any kind, such as those of re-ranking.

    ``queries`` and ``gallery`` are rows of ``ids`` and ``contexts``. A row may be both, and never
    matches itself.
    """

    def blocks(rows: np.ndarray, block: int) -> _Blocks:
        each = iter(lines(rows))
        block = min(block, 128)  # the lines come one by one, so more would only take memory
        for part in np.split(rows, range(block, len(rows), block)):
            yield part, torch.from_numpy(np.stack(list(itertools.islice(each, len(part)))))

    places = np.full(len(ids), -1)
    places[gallery] = np.arange(len(gallery))
    both_ids, both_contexts = ((labels[queries], labels[gallery]) for labels in (ids, contexts))
    return _rank(blocks, both_ids, both_contexts, places[queries])


def _rank(
    blocks: Callable[..., _Blocks], ids: _Pair, cameras: _Pair, own_rows: np.ndarray
) -> QueryScores:
    (query_ids, gallery_ids), (query_cameras, gallery_cameras) = (
        ids,
        (own[:, None] if own.ndim == 1 else own for own in cameras),
    )
    count, size = len(query_ids), len(gallery_ids)
    by_identity = np.argsort(gallery_ids, kind='stable')
    starts = np.searchsorted(gallery_ids[by_identity], query_ids, 'left')
    lengths = np.searchsorted(gallery_ids[by_identity], query_ids, 'right') - starts
    result = QueryScores(np.full(count, np.nan), np.full(count, np.nan), np.zeros(count, np.int64))
    answerable = np.flatnonzero(lengths)
    if not len(answerable):
        return result

    # The bookkeeping for a match takes some twenty times the memory of a score.
    block = max(1, BLOCK_SCORES // (size + 20 * int(lengths.max())))
    for rows, scores in blocks(answerable, block=block):
        places, last = np.arange(lengths[rows].max()), lengths[rows, None] - 1
        same_identity = by_identity[starts[rows, None] + np.minimum(places, last)]
        is_match = (places <= last) & (same_identity != own_rows[rows, None])
        is_match &= ~share_context(query_cameras[rows, None], gallery_cameras[same_identity])
        _record(result, rows, _rank_matches(scores, same_identity, is_match), is_match.sum(1))
    return result


def _labels(what: str, values: Any, count: int) -> np.ndarray:
    if values is None:
        return np.full(count, -1)
    values = np.asarray(values.cpu() if isinstance(values, torch.Tensor) else values)
    if values.shape[:1] != (count,) or values.ndim > 1 + ('cameras' in what):
        raise ConfigError(f'{what} must have {count} entries, not the shape {values.shape}.')
    return values


def _rank_matches(scores: torch.Tensor, same: np.ndarray, is_match: np.ndarray) -> np.ndarray:
    """The ranks of each query's matches, rising, then padding. Overwrites ``scores``."""
    columns = torch.from_numpy(same).to(scores.device)
    padding = torch.from_numpy(~is_match).to(scores.device)
    matches = scores.gather(1, columns).masked_fill_(padding, -torch.inf)
    matches = matches.sort(descending=True).values
    scores.scatter_(1, columns, -torch.inf)
    count_ahead = _count_row_by_row if scores.is_cpu else _count_at_once
    return count_ahead(scores, matches) + np.arange(1, same.shape[1] + 1)


def _count_at_once(wrong: torch.Tensor, matches: torch.Tensor) -> np.ndarray:
    """For each match, the wrong items that score at least as well."""
    return (wrong.shape[1] - torch.searchsorted(wrong.sort().values, matches)).cpu().numpy()


def _count_row_by_row(wrong: torch.Tensor, matches: torch.Tensor) -> np.ndarray:
    """The same on a CPU, where sorting whole rows would cost more than the matrix product."""
    counts = np.zeros(matches.shape, np.int64)
    found = matches.isfinite().sum(1).tolist()
    for scores, padded, out, count in zip(wrong.numpy(), matches.numpy(), counts, found):
        if not count:
            continue
        bars = padded[:count]
        beats_last = scores >= bars[-1]
        # One pass over a row costs about as much as sorting a hundredth of it.
        if count * len(scores) < 100 * np.count_nonzero(beats_last):
            out[:count] = [np.count_nonzero(scores >= bar) for bar in bars]
        else:
            ahead = np.sort(scores.compress(beats_last))
            out[:count] = len(ahead) - ahead.searchsorted(bars)
    return counts


def _record(result: QueryScores, rows: np.ndarray, ranks: np.ndarray, found: np.ndarray) -> None:
    rows, ranks, found = (values[found > 0] for values in (rows, ranks, found))
    ordinals = np.arange(1, ranks.shape[1] + 1)
    precisions = np.where(ordinals <= found[:, None], ordinals / ranks, 0)
    result.average_precision[rows] = precisions.sum(1) / found
    result.inverse_negative_penalty[rows] = found / ranks[np.arange(len(rows)), found - 1]
    result.first_match[rows] = ranks[:, 0]


def _score_blocks(
    query: torch.Tensor, gallery: torch.Tensor, rows: np.ndarray, distance: str, block: int
) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    """Some of the query ``rows`` and their scores, which the next block overwrites.

    Higher is nearer. A query's own length moves no rank, so it is left out.
    """
    buffer = gallery.new_empty(min(block, len(rows)), len(gallery))
    squares = torch.cat([part.square().sum(1) for part in gallery.split(1024)])
    for start in range(0, len(rows), block):
        part = rows[start : start + block]
        scores = buffer[: len(part)]
        if scores.is_cpu:  # on AMD processors numpy's OpenBLAS is twice as fast as torch's MKL
            np.matmul(query[part].numpy(), gallery.numpy().T, out=scores.numpy())
        else:
            torch.mm(query[part], gallery.T, out=scores)
        if distance == 'cosine':
            scores /= squares.sqrt().clamp(min=1e-30)
        else:
            scores -= squares / 2
        yield part, scores
