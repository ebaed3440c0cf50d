"""Put stored weights into a module. MMEngine only warns of those that do not fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ..errors import ConfigError, DataError, inform, warn
from ..io.checkpoints import load_checkpoint, locate_weights, weights_of


def _unfilled(module: nn.Module, weights: Mapping[str, Any]) -> list[str]:
    """The module's weights that are missing from ``weights``, or have another shape there."""
    return [
        name
        for name, value in module.state_dict().items()
        if torch.is_tensor(value) and not name.endswith('num_batches_tracked')
        if not (torch.is_tensor(weights.get(name)) and weights[name].shape == value.shape)
    ]


def load_all_weights(model: nn.Module, checkpoint: dict[str, Any], path: Any) -> None:
    weights = weights_of(checkpoint)
    if misfits := _unfilled(model, weights):
        raise ConfigError(
            f"{path} does not fit this config's model: {len(misfits)} weight(s) are missing or have"
            f' another shape, such as {misfits[0]}. Use the config that it was trained with.'
        )
    if unused := model.load_state_dict(weights, strict=False).unexpected_keys:
        warn(
            f'{path} has {len(unused)} weight(s) that the model does not use, such as {unused[0]}.'
        )


def load_pretrained(module: nn.Module, source: str) -> None:
    """Load every weight of ``module`` from a file, URL or ``hf://`` name. A head is ignored."""
    weights = weights_of(load_checkpoint(locate_weights(source)))
    inner = {
        n.removeprefix('backbone.'): w for n, w in weights.items() if n.startswith('backbone.')
    }
    weights, wanted = inner or weights, module.state_dict()
    # A deeper net of the same family has all of a shallower one's weights, and more.
    parts = {name.partition('.')[0] for name in wanted}
    extra = [name for name in weights if name not in wanted and name.partition('.')[0] in parts]
    if misfits := _unfilled(module, weights) + extra:
        raise DataError(
            f'{source} does not fit this {type(module).__name__}: {len(misfits)} weights are '
            f'missing, extra or of another shape, such as "{misfits[0]}". Check the depth.'
        )
    module.load_state_dict(weights, strict=False)
    inform(f'Loaded the backbone from {source}.')
