"""What our image models share."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from mmengine.model import BaseModel
from torch import nn

from .backbones import Backbone
from .weights import pretrained_last


class ImageModel(BaseModel):
    """A ``BaseModel`` whose ``init_cfg=dict(type='Pretrained')`` reads our checkpoints, safely."""

    backbone: nn.Module

    def init_weights(self) -> None:
        with pretrained_last(self):
            super().init_weights()


def labels_of(columns: Mapping[str, Any]) -> Any:
    """``class_index`` where a batch has it, as identity datasets do, else ``gt_label`` or None."""
    return columns.get('class_index', columns.get('gt_label'))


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
    if not (isinstance(given, Mapping) and isinstance(known, Mapping) and 'description' in known):
        return config
    if os.path.expanduser(given.get('name', '')) != known.get('name'):
        return config
    return {**config, 'backbone': {'description': known['description'], **given}}
