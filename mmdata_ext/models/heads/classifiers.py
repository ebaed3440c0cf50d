"""Classifiers over the training identities. Each gives logits for (features, labels)."""

from __future__ import annotations

import math

import torch
from torch import nn
from torch.nn import functional as F

from ...errors import check_number, check_probability
from ...registry import MODELS, register


@register(MODELS)
class LinearHead(nn.Linear):
    """The classifier of Bag of Tricks: linear, with no bias."""

    def __init__(self, embedding_size: int, num_classes: int) -> None:
        super().__init__(embedding_size, num_classes, bias=False)
        nn.init.normal_(self.weight, std=0.001)

    def forward(self, features: torch.Tensor, labels: torch.Tensor | None = None) -> torch.Tensor:
        return super().forward(features)


class _MarginHead(nn.Module):
    """Logits from the cosines to a learnt vector for each class."""

    def __init__(self, embedding_size: int, num_classes: int, scale: float, margin: float) -> None:
        super().__init__()
        self.scale, self.margin = check_number('scale', scale), check_number('margin', margin)
        self.weight = nn.Parameter(torch.randn(num_classes, embedding_size) * 0.01)

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        cosines = F.normalize(features) @ F.normalize(self.weight).T
        own = self.own_class(cosines.gather(1, labels[:, None]))
        is_own = labels[:, None] == torch.arange(len(self.weight), device=labels.device)
        return self.scale * torch.where(is_own, own, self.other_classes(cosines))

    def own_class(self, cosines: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def other_classes(self, cosines: torch.Tensor) -> torch.Tensor:
        return cosines


@register(MODELS)
class CosFace(_MarginHead):
    """Subtracts ``margin`` from the cosine to the true class (Wang et al. 2018)."""

    def __init__(
        self, embedding_size: int, num_classes: int, scale: float = 64.0, margin: float = 0.35
    ) -> None:
        super().__init__(embedding_size, num_classes, scale, margin)

    def own_class(self, cosines: torch.Tensor) -> torch.Tensor:
        return cosines - self.margin


@register(MODELS)
class ArcFace(_MarginHead):
    """Adds ``margin``, in radians, to the angle to the true class (Deng et al. 2019)."""

    def __init__(
        self, embedding_size: int, num_classes: int, scale: float = 64.0, margin: float = 0.5
    ) -> None:
        margin = check_number("ArcFace's margin, in radians,", margin, below=math.pi / 2)
        super().__init__(embedding_size, num_classes, scale, margin)

    def own_class(self, cosines: torch.Tensor) -> torch.Tensor:
        angles = cosines.clamp(-1 + 1e-7, 1 - 1e-7).acos() + self.margin
        # Past π the cosine would rise again.
        beyond = cosines - self.margin * math.sin(self.margin)
        return torch.where(angles <= math.pi, angles.cos(), beyond)


@register(MODELS)
class Circle(_MarginHead):
    """Weighs each cosine by its distance from its optimum (Sun et al. 2020, with class labels)."""

    def __init__(
        self, embedding_size: int, num_classes: int, scale: float = 64.0, margin: float = 0.25
    ) -> None:
        super().__init__(embedding_size, num_classes, scale, margin)

    def own_class(self, cosines: torch.Tensor) -> torch.Tensor:
        return (1 + self.margin - cosines.detach()).relu() * (cosines - 1 + self.margin)

    def other_classes(self, cosines: torch.Tensor) -> torch.Tensor:
        return (cosines.detach() + self.margin).relu() * (cosines - self.margin)


@register(MODELS)
class MemoryHead(nn.Module):
    """Cosines to a running mean of each class's embeddings (Xiao et al. 2017).

    It has nothing to learn, so a pretrained backbone gets useful gradients from the first steps.

    Args:
        scale: A factor on the cosines.
        margin: As in :class:`CosFace`.
        momentum: The share of a class's mean that is kept when the class is in a batch.
    """

    means: torch.Tensor

    def __init__(
        self,
        embedding_size: int,
        num_classes: int,
        scale: float = 20.0,
        margin: float = 0.0,
        momentum: float = 0.5,
    ) -> None:
        super().__init__()
        self.scale, self.margin = check_number('scale', scale), check_number('margin', margin)
        self.momentum = check_probability('momentum', momentum)
        self.register_buffer('means', torch.zeros(num_classes, embedding_size))

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        units = F.normalize(features)
        is_own = F.one_hot(labels, len(self.means)).to(units.dtype)
        # A step that overflows under mixed precision is skipped, and must leave no NaN here.
        in_batch = F.normalize(is_own.T @ units.detach().nan_to_num(0, 0, 0))
        means = torch.where(self.means.any(1, keepdim=True), self.means, in_batch)
        if self.training:
            self.means.copy_(F.normalize(means.lerp(in_batch, 1 - self.momentum)))
        return self.scale * (units @ means.T - self.margin * is_own)
