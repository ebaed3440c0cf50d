"""Give a loss the rows of all processes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed
from mmengine import dist
from torch import nn

from ...registry import MODELS, register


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
