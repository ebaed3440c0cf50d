"""Losses over the whole global batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed
from mmengine import dist
from torch import nn

from ..errors import ConfigError, warn
from ..registry import MODELS, register


def _gather_rows(rows: torch.Tensor, counts: list[int]) -> torch.Tensor:
    padded = rows.new_zeros(max(counts), *rows.shape[1:])
    padded[: len(rows)] = rows
    parts = [torch.empty_like(padded) for _ in counts]
    torch.distributed.all_gather(parts, padded)
    return torch.cat([part[:count] for part, count in zip(parts, counts)])


class _GatherFeatures(torch.autograd.Function):
    """All ranks' rows, for a loss that every rank then computes alike.

    Each rank keeps the gradient of its own rows, so the backward pass needs no communication.
    Those shares add up to the whole gradient but DDP averages them, hence the factor.
    """

    @staticmethod
    def forward(ctx: Any, features: torch.Tensor, counts: list[int]) -> torch.Tensor:
        start = sum(counts[: dist.get_rank()])
        ctx.own, ctx.ranks = slice(start, start + len(features)), len(counts)
        return _gather_rows(features, counts)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient[ctx.own] * ctx.ranks, None


@register(MODELS)
class AcrossRanks(nn.Module):
    """Give a loss the rows of all processes, so that it and its gradient are those of one.

    Args:
        loss: A callable of (features, labels), or its config.
    """

    def __init__(self, loss: Callable[..., torch.Tensor] | Mapping[str, Any]) -> None:
        super().__init__()
        self.loss = MODELS.build(loss) if isinstance(loss, Mapping) else loss

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if (ranks := dist.get_world_size()) > 1 and not isinstance(self.loss, AcrossRanks):
            counts = _gather_rows(labels.new_tensor([len(labels)]), [1] * ranks).tolist()
            features = _GatherFeatures.apply(features.float(), counts)
            labels = _gather_rows(labels, counts)
        return self.loss(features, labels)


@register(MODELS)
class BatchHardTripletLoss(AcrossRanks):
    """For each image, compare its farthest match with its nearest non-match (Hermans et al. 2017).

    Both are sought among the images of all processes, so the loss and its gradient are those of
    one process with the whole batch. Images with no match or no non-match are left out.

    Args:
        margin: Of the hinge on Euclidean distances. None uses a softplus in its place.
        normalize: Scale the features to unit length first.
        weight: A factor on the loss.
    """

    def __init__(self, margin: float | None = 0.3, normalize: bool = False, weight: float = 1.0):
        super().__init__(self._batch_hard)
        if margin is not None and not (isinstance(margin, int | float) and margin >= 0):
            raise ConfigError(f'margin must be None or a number of at least 0, not {margin!r}.')
        self.margin, self.normalize, self.weight = margin, normalize, weight
        self._checked = False

    def _batch_hard(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        features = nn.functional.normalize(features.float()) if self.normalize else features.float()
        with torch.autocast(features.device.type, enabled=False):
            squares = features.square().sum(1)
            distances = torch.addmm(squares[:, None] + squares, features, features.T, alpha=-2)
        distances = distances.clamp(min=1e-12).sqrt()
        same = labels[:, None] == labels
        positive = same.clone().fill_diagonal_(False)
        usable = positive.any(1) & ~same.all(1)
        if not self._checked and not usable.any():
            warn('The first batch has no triplet. Use a triplet_sampler with ins_per_id above 1.')
        self._checked = True
        gaps = (distances * positive).amax(1) - distances.masked_fill(same, torch.inf).amin(1)
        losses = (
            nn.functional.softplus(gaps) if self.margin is None else (gaps + self.margin).relu()
        )
        return self.weight * (losses * usable).sum() / usable.sum().clamp(min=1)
