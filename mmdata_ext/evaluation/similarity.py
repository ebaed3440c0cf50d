"""Score a gallery for queries, a block at a time. It runs on a GPU too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..core.batch import to_tensor
from ..errors import ConfigError, DataError

BLOCK_SCORES = 12_000_000


def as_embeddings(what: str, values: Any, device: str | torch.device = 'cpu') -> torch.Tensor:
    values = to_tensor(values if torch.is_tensor(values) else np.asarray(values, np.float32))
    values = values.detach().to(device, torch.float32)
    if values.ndim != 2:
        raise ConfigError(f'The {what} must be N×D embeddings, not {tuple(values.shape)}.')
    if broken := int((~torch.linalg.vector_norm(values, dim=1).isfinite()).sum()):
        raise DataError(
            f'{broken} of the {len(values)} {what} embeddings are NaN or infinite. '
            'If training diverged, lower the learning rate.'
        )
    return values


def score_blocks(
    query: torch.Tensor, gallery: torch.Tensor, rows: np.ndarray, distance: str, block: int
) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    """Some of the query ``rows`` and their scores, which the next block overwrites.

    Higher is nearer. A query's own length moves no rank, so it is left out. ``distance`` is
    ``'cosine'``, ``'euclidean'``, or ``'dot'`` for rows of unit length.
    """
    buffer = gallery.new_empty(min(block, len(rows)), len(gallery))
    if distance != 'dot':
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
        elif distance == 'euclidean':
            scores -= squares / 2
        yield part, scores
