"""What our image models share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import nn

from ..errors import ConfigError, check_choice
from .backbones.base import Backbone
from .weights import pretrained_last


class ImageModel(BaseModel):
    """A backbone and a head. Its ``init_cfg=dict(type='Pretrained')`` reads our checkpoints safely.

    ``mode='tensor'`` gives :meth:`outputs`, ``'predict'`` a dict for each image, and ``'loss'`` the
    losses. The label is ``class_index`` where a batch has it, and else ``gt_label``.
    """

    backbone: nn.Module
    outputs: Callable[[torch.Tensor], torch.Tensor]
    losses: Callable[[torch.Tensor, Mapping[str, Any]], dict[str, torch.Tensor]]
    predictions: Callable[[torch.Tensor, Mapping[str, Any]], list[dict[str, Any]]]

    def init_weights(self) -> None:
        with pretrained_last(self):
            super().init_weights()

    def forward(self, inputs: torch.Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        check_choice('mode', mode, ('tensor', 'predict', 'loss'))
        if mode == 'loss':
            return self.losses(inputs, data_samples or {})
        outputs = self.outputs(inputs)
        return outputs if mode == 'tensor' else self.predictions(outputs, data_samples or {})


def labels_of(columns: Mapping[str, Any], count: int | None = None) -> torch.Tensor:
    """The labels to train on, checked against the model's ``count`` of classes."""
    if (given := columns.get('class_index', columns.get('gt_label'))) is None:
        raise ConfigError(f'Training needs "class_index" or "gt_label", not {sorted(columns)}.')
    labels = given.long() if torch.is_tensor(given) else torch.tensor(given).long()
    # On a GPU this check would stall every step; the loss asserts the same there.
    if count and labels.is_cpu and not 0 <= labels.min() <= labels.max() < count:
        raise ConfigError(
            f'The labels run from {labels.min()} to {labels.max()}, but the model has '
            f"num_classes={count}. Set model.num_classes='auto'."
        )
    return labels


def portable_config(config: Mapping[str, Any], model: nn.Module) -> dict[str, Any]:
    """A copy of the built ``model``'s config that builds again with no network and no hub cache."""
    portable = dict(config)
    backbone = model.backbone if isinstance(model, ImageModel) else None
    if isinstance(backbone, Backbone) and isinstance(config.get('backbone'), Mapping):
        portable['backbone'] = {**config['backbone'], **backbone.portable_arguments()}
    return portable


def with_stored_description(config: Any, stored: Mapping[str, Any] | None) -> Any:
    """A model's config, with what a checkpoint's portable config knows of the same backbone."""
    known = (stored or {}).get('backbone')
    given = config.get('backbone') if isinstance(config, Mapping) else None
    if not (isinstance(given, Mapping) and isinstance(known, Mapping)):
        return config
    if 'model_name' in known and given.get('model_name') == known['model_name']:
        kept = {'pretrained_cfg_overlay': known.get('pretrained_cfg_overlay', {})}
    elif 'description' in known and os.path.expanduser(given.get('name', '')) == known.get('name'):
        kept = {'description': known['description']}
    else:
        return config
    return {**config, 'backbone': {**kept, **given}}
