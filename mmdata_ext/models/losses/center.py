"""The centre loss."""

from __future__ import annotations

import torch
from torch import nn

from ...errors import check_probability
from ...registry import MODELS, register


@register(MODELS)
class CenterLoss(nn.Module):
    """The mean squared distance of the features to their class's centre (Wen et al. 2016).

    The centres move by the paper's own rule, so they need no second optimizer. Bag of Tricks gives
    this loss a weight of 0.0005.

    Args:
        rate: How far a centre moves towards its class's features in a batch; the paper's alpha.
    """

    centers: torch.Tensor

    def __init__(self, embedding_size: int, num_classes: int, rate: float = 0.5) -> None:
        super().__init__()
        self.rate = check_probability('rate', rate)
        self.register_buffer('centers', torch.zeros(num_classes, embedding_size))

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        offsets = features - self.centers[labels]
        if self.training:
            counts = (labels[:, None] == labels).sum(1, keepdim=True)
            moves = offsets.detach().nan_to_num(0, 0, 0) / (1 + counts)
            self.centers.index_add_(0, labels, moves, alpha=self.rate)
        return offsets.square().sum(1).mean()
