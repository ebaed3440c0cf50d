"""Losses over the whole global batch."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed
from mmengine import dist
from torch import nn

from ..errors import ConfigError, check_choice, import_extra, warn
from ..registry import MODELS, register, type_of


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


_PARTS = {'distance': 'distances', 'miner': 'miners', 'reducer': 'reducers'}


def _metric_learning(family: str, settings: Any, known: Mapping[str, Any]) -> Any:
    """One of pytorch-metric-learning's classes, from its name or dict(name=..., ...)."""
    options = dict(settings) if isinstance(settings, Mapping) else {'name': settings}
    module = import_extra(f'pytorch_metric_learning.{family}', 'losses')
    classes = {name: kind for name, kind in vars(module).items() if isinstance(kind, type)}
    name = options.pop('name', None)
    check_choice(f"The name of one of pytorch-metric-learning's {family}", name, classes)
    for key, value in options.items():
        if key in _PARTS or key.endswith('_regularizer') or key == 'loss':
            inner = _PARTS.get(key, 'losses' if key == 'loss' else 'regularizers')
            options[key] = _metric_learning(inner, value, known)
    takes = {key for base in classes[name].__mro__ for key in inspect.signature(base).parameters}
    given = {key: value for key, value in known.items() if key in takes and value is not None}
    try:
        return classes[name](**{**given, **options})
    except TypeError as error:
        hint = " Add num_classes='auto'." if 'num_classes' in str(error) else ''
        raise ConfigError(f'Cannot build {name}: {error}.{hint}') from error


class _Mined(nn.Module):
    def __init__(self, criterion: nn.Module, miner: nn.Module | None, weight: float) -> None:
        super().__init__()
        self.criterion, self.miner, self.weight = criterion, miner, weight

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, enabled=False):
            rows = features.float(), labels
            mined = () if self.miner is None else (self.miner(*rows),)
            return self.weight * self.criterion(*rows, *mined)


@register(MODELS)
class MetricLearningLoss(AcrossRanks):
    """Any loss of pytorch-metric-learning, over the rows of all processes.

    Args:
        name: A class of ``pytorch_metric_learning.losses``, such as ``'MultiSimilarityLoss'``.
        miner: The name of one of its miners, or ``dict(name=..., **arguments)``.
        weight: A factor on the loss.
        embedding_size: For a loss with weights of its own. The model supplies it.
        **options: The loss's arguments. ``distance``, ``reducer``, an inner ``loss`` and the
            regularizers are given as ``miner`` is. ``num_classes`` can be ``'auto'``.
    """

    def __init__(
        self,
        name: str,
        miner: str | Mapping[str, Any] | None = None,
        weight: float = 1.0,
        embedding_size: int | None = None,
        **options: Any,
    ) -> None:
        known = {'embedding_size': embedding_size}
        criterion = _metric_learning('losses', {'name': name, **options}, known)
        chooser = None if miner is None else _metric_learning('miners', miner, {})
        super().__init__(_Mined(criterion, chooser, weight))


def build_metric_loss(config: Mapping[str, Any] | None, width: int) -> nn.Module:
    """A model's ``triplet``, for features of this width. By default a batch-hard triplet loss."""
    settings = {'type': BatchHardTripletLoss, **(config or {})}
    if type_of(MODELS, settings) is MetricLearningLoss:
        settings.setdefault('embedding_size', width)
    return MODELS.build(settings)
