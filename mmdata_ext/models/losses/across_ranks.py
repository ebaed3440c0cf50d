"""Give a loss the rows of all processes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ...registry import MODELS, register
from ..global_batch import at_least_float32, whole_batch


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
        with whole_batch(at_least_float32(features), labels) as rows:
            return self.loss(*rows)
