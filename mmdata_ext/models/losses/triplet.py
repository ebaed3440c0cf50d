"""The batch-hard triplet loss."""

from __future__ import annotations

import torch
from torch import nn

from ...errors import ConfigError, warn
from ...registry import MODELS, register
from .across_ranks import AcrossRanks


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
        features = nn.functional.normalize(features) if self.normalize else features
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
