"""Build a model's heads and losses from their configs."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..errors import ConfigError, check_number
from ..registry import MODELS, type_of


def build_part(what: str, config: Any, **known: Any) -> nn.Module:
    """Build a registered module, giving it those ``known`` values that its constructor names."""
    if isinstance(config, nn.Module):
        return config
    if not isinstance(config, Mapping) or 'type' not in config:
        raise ConfigError(f'{what} must be like dict(type=...), not {config!r}.')
    if (kind := type_of(MODELS, config)) is None:
        raise ConfigError(
            f'{what} has the type {config["type"]!r}, which is not registered. Check its spelling, '
            'and name the module of a class of your own in custom_imports.'
        )
    named = inspect.signature(kind).parameters
    given = {name: value for name, value in known.items() if name in named and value is not None}
    return MODELS.build({**given, **config})


class WeightedLosses(nn.ModuleDict):
    """A model's ``losses``. Gives each one times its ``weight``, under a name for the log."""

    def __init__(self, configs: Sequence[Any], taken: Sequence[str], **known: Any) -> None:
        super().__init__()
        if not isinstance(configs, list | tuple):
            raise ConfigError(
                f'losses must be a list of dict(type=..., weight=...), not {configs!r}.'
            )
        self.weights: dict[str, float] = {}
        for config in configs:
            weight = 1.0
            if isinstance(config, Mapping):
                config = dict(config)
                weight = check_number("A loss's weight", config.pop('weight', 1.0))
            loss = build_part('Each of the losses', config, **known)
            words = re.findall('[A-Z]*[a-z0-9]*', type(loss).__name__.removesuffix('Loss'))
            name = '_'.join(['loss', *filter(None, words)]).lower()
            if name in self or name in taken:
                name += f'_{len(self) + 1}'
            self[name], self.weights[name] = loss, weight

    def forward(self, features: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {name: self.weights[name] * loss(features, labels) for name, loss in self.items()}
