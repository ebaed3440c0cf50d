"""ResNet as a backbone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import mmcv.cnn
import torch
from torch import nn

from ...errors import ConfigError
from ...registry import MODELS, register
from ..weights import load_pretrained
from .base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Backbone,
    ExpectedInput,
    choose_layers,
    height_and_width,
)
from .pooling import pool_features


class _InstanceBatchNorm(nn.Module):
    """Instance norm on the first half of the channels, and batch norm on the rest."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.IN = nn.InstanceNorm2d(channels // 2, affine=True)
        self.BN = nn.BatchNorm2d(channels // 2)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        first, rest = maps.chunk(2, 1)
        return torch.cat([self.IN(first), self.BN(rest)], 1)


@register(MODELS)
class ResNet(mmcv.cnn.ResNet, Backbone):
    """ResNet with torchvision's weight names. Gives the last stage's map.

    Args:
        depth: 18, 34, 50, 101 or 152.
        last_stride: 1 doubles the resolution of the last stage, as is usual in re-identification.
        pretrained: A ``.pth`` or ``.safetensors`` file, a URL or ``hf://owner/name``. It is read by
            ``init_weights``, so a model restored from a checkpoint does not need it.
        layers: Give N×D features in place of the map: the means of so many of the four stages,
            or of those with these numbers, from 1.
        input_size: Answers ``'auto'`` in the pipelines' sizes. None is 224.
        frozen_stages: So many stages, and the stem, do not learn.
        init_cfg: MMEngine's initialisers, applied after ``pretrained``.
        ibn: IBN-Net's variant a (Pan et al. 2018), with its weight names. The first norm of each
            block in the first three stages is half instance norm, which helps on unseen cameras.
    """

    arch_settings: dict[int, Any]
    feat_dim: int
    res_layers: list[str]

    def __init__(
        self,
        depth: int = 50,
        last_stride: int = 2,
        pretrained: str | None = None,
        layers: int | Sequence[int] | None = None,
        input_size: int | Sequence[int] | None = None,
        frozen_stages: int = 0,
        init_cfg: Any = None,
        ibn: bool = False,
    ):
        if depth not in self.arch_settings or last_stride not in (1, 2):
            raise ConfigError(
                f'ResNet takes a depth in {sorted(self.arch_settings)} and a last_stride of 1 or '
                f'2, not {depth!r} and {last_stride!r}.'
            )
        stages = [3] if layers is None else [layer - 1 for layer in choose_layers(layers, 4)]
        super().__init__(depth, strides=(1, 2, 2, last_stride), out_indices=stages, bn_eval=False)
        for stage in self.res_layers[:3] if ibn else ():
            for block in self.get_submodule(stage).children():
                block.bn1 = _InstanceBatchNorm(len(block.get_parameter('bn1.weight')))
        self.pretrained, self.init_cfg = pretrained, init_cfg
        widths = tuple(self.feat_dim >> (3 - stage) for stage in stages)
        self.block_widths, self.feature_width = None if layers is None else widths, sum(widths)
        size = height_and_width(input_size or self.size_of_weights({}))
        self.expected_input = ExpectedInput(IMAGENET_MEAN, IMAGENET_STD, size)
        self.freeze_stages(list(map(self.get_submodule, self.res_layers)), frozen_stages)

    @classmethod
    def size_of_weights(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        return 224, 224

    def init_weights(self) -> None:
        Backbone.init_weights(self)

    def start_weights(self) -> None:
        if self.pretrained:
            self.pretrained = load_pretrained(self, self.pretrained)
        else:
            mmcv.cnn.ResNet.init_weights(self)

    def portable_arguments(self) -> dict[str, Any]:
        return {'pretrained': self.pretrained} if str(self.pretrained).startswith('hf://') else {}

    def train(self, mode: bool = True) -> ResNet:
        super().train(mode)
        return self

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps = super().forward(x)
        if self.block_widths is None:
            return maps
        return torch.cat(list(map(pool_features, maps if isinstance(maps, tuple) else [maps])), 1)
