"""The losses of pytorch-metric-learning."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ...errors import ConfigError, check_choice, import_extra
from ...registry import MODELS, register
from .across_ranks import AcrossRanks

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
            rows = features, labels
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
        num_classes: Likewise, where the model has one. Otherwise it can be ``'auto'``.
        **options: The loss's arguments. ``distance``, ``reducer``, an inner ``loss`` and the
            regularizers are given as ``miner`` is.
    """

    def __init__(
        self,
        name: str,
        miner: str | Mapping[str, Any] | None = None,
        weight: float = 1.0,
        embedding_size: int | None = None,
        num_classes: int | None = None,
        **options: Any,
    ) -> None:
        known = {'embedding_size': embedding_size, 'num_classes': num_classes}
        criterion = _metric_learning('losses', {'name': name, **options}, known)
        chooser = None if miner is None else _metric_learning('miners', miner, {})
        super().__init__(_Mined(criterion, chooser, weight))
