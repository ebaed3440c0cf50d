"""OSNet as a backbone."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ...errors import ConfigError, DataError, MissingFileError
from ...registry import MODELS, register
from ..weights import load_pretrained
from .base import IMAGENET_MEAN, IMAGENET_STD, Backbone, ExpectedInput, height_and_width
from .pooling import Pooling, pool_features

_CHANNELS = (64, 256, 384, 512)
_NEGLIGIBLE = 1e-12


def _unit(
    inputs: int, outputs: int, relu: bool = True, norm: type = nn.BatchNorm2d, size: int = 1
) -> nn.Sequential:
    """A convolution and its norm. Only the stem's is larger than 1×1, and it has stride 2."""
    conv = nn.Conv2d(inputs, outputs, size, min(size, 2), size // 2, bias=False)
    unit = nn.Sequential(OrderedDict(conv=conv, bn=norm(outputs, affine=True)))
    return unit.append(nn.ReLU(inplace=True)) if relu else unit


def _lite(channels: int) -> nn.Sequential:
    """The paper's Lite 3×3: pointwise, then depthwise."""
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(channels, channels, 1, bias=False),
            conv2=nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False),
            bn=nn.BatchNorm2d(channels),
            relu=nn.ReLU(inplace=True),
        )
    )


class _Block(nn.Module):
    """A residual block of four streams, 1 to 4 layers deep, which one shared gate weighs."""

    def __init__(self, inputs: int, outputs: int, instance_norm: bool = False) -> None:
        super().__init__()
        inner = outputs // 4
        self.conv1 = _unit(inputs, inner)
        self.conv2a = _lite(inner)
        self.conv2b, self.conv2c, self.conv2d = (
            nn.Sequential(*(_lite(inner) for _ in range(depth))) for depth in (2, 3, 4)
        )
        self.gate = nn.Sequential(
            OrderedDict(
                fc1=nn.Conv2d(inner, inner // 16, 1),
                relu=nn.ReLU(),
                fc2=nn.Conv2d(inner // 16, inner, 1),
                sigmoid=nn.Sigmoid(),
            )
        )
        self.conv3 = _unit(inner, outputs, relu=False)
        self.downsample = nn.Identity() if inputs == outputs else _unit(inputs, outputs, relu=False)
        self.IN = nn.InstanceNorm2d(outputs, affine=True) if instance_norm else nn.Identity()

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        narrow, fused = self.conv1(maps), None
        for stream in (self.conv2a, self.conv2b, self.conv2c, self.conv2d):
            seen = stream(narrow)
            gates = self.gate(nn.functional.avg_pool2d(seen, seen.shape[2:]))
            fused = seen * gates if fused is None else fused + seen * gates
        return self.IN(self.conv3(fused) + self.downsample(maps)).relu_()


def _stage(inputs: int, outputs: int, halves: bool, instance_norm: bool = False) -> nn.Sequential:
    blocks = (_Block(width, outputs, instance_norm) for width in (inputs, outputs))
    stage = nn.Sequential(*blocks)
    return (
        stage.append(nn.Sequential(_unit(outputs, outputs), nn.AvgPool2d(2))) if halves else stage
    )


@register(MODELS)
class OSNet(Backbone):
    """OSNet (Zhou et al. 2019) with torchreid's weight names. Gives N×512 features.

    Args:
        width: A factor on the channels. Weights are published for 0.25, 0.5, 0.75 and 1.
        ibn: Instance norm in the stem and the first stage, which helps on unseen cameras.
        pretrained: The file or URL of torchreid's weights, or of a MODEL's.
        input_size: Answers ``'auto'`` in the pipelines' sizes.
        frozen_stages: So many of the three stages, and the stem, do not learn.
        init_cfg: MMEngine's initialisers, applied after ``pretrained``.
    """

    feature_width = 512
    brings_normalisation = takes_pooling = True

    def __init__(
        self,
        width: float = 0.25,
        ibn: bool = False,
        pretrained: str | None = None,
        input_size: int | Sequence[int] = (256, 128),
        frozen_stages: int = 0,
        init_cfg: Any = None,
    ) -> None:
        super().__init__()
        if not isinstance(width, int | float) or width < 0.25:
            raise ConfigError(f"OSNet's width is a factor of at least 0.25, not {width!r}.")
        self.width, self.ibn, self.pretrained, self.init_cfg = width, ibn, pretrained, init_cfg
        size = height_and_width(input_size)
        self.expected_input = ExpectedInput(IMAGENET_MEAN, IMAGENET_STD, size)
        stem, first, second, third = (round(channels * width) for channels in _CHANNELS)
        self.conv1 = _unit(3, stem, norm=nn.InstanceNorm2d if ibn else nn.BatchNorm2d, size=7)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.conv2 = _stage(stem, first, halves=True, instance_norm=ibn)
        self.conv3 = _stage(first, second, halves=True)
        self.conv4 = _stage(second, third, halves=False)
        self.conv5 = _unit(third, third)
        self.fc = nn.Sequential(nn.Linear(third, 512), nn.BatchNorm1d(512), nn.ReLU())
        self.freeze_stages([self.conv2, self.conv3, self.conv4], frozen_stages)

    @classmethod
    def size_of_weights(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        return 256, 128

    def start_weights(self) -> None:
        if self.pretrained:
            try:
                load_pretrained(self, self.pretrained, self._checked)
                return
            except MissingFileError as error:
                raise MissingFileError(
                    f"{error} Take your tracker's OSNet file, or one from torchreid's model zoo, "
                    'and add --cfg-options model.backbone.pretrained=FILE'
                ) from None
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode='fan_out')

    def _checked(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        found = osnet_arguments(weights)
        if found and found != dict(width=self.width, ibn=self.ibn):
            settings = ' '.join(f'model.backbone.{key}={value}' for key, value in found.items())
            raise DataError(f'{self.pretrained} holds another OSNet. Add --cfg-options {settings}')
        return without_negligible(weights)

    def forward(self, images: torch.Tensor, pooling: Pooling | None = None) -> torch.Tensor:
        maps = self.maxpool(self.conv1(images.contiguous(memory_format=torch.channels_last)))
        return self.fc(pool_features(self.conv5(self.conv4(self.conv3(self.conv2(maps)))), pooling))


def osnet_arguments(weights: Mapping[str, Any]) -> dict[str, Any] | None:
    """The ``width`` and ``ibn`` of a state dict with torchreid's names. None if it is no OSNet."""
    if not {'conv1.conv.weight', 'conv2.0.conv2a.conv1.weight'} <= weights.keys():
        return None
    width = len(weights['conv1.conv.weight']) / _CHANNELS[0]
    return dict(width=width, ibn='conv2.0.IN.weight' in weights)


def without_negligible(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Zero the weights that decay has left near 1e-40, with which a CPU computes very slowly."""
    return {
        name: value * (value.abs() > _NEGLIGIBLE) if torch.is_tensor(value) else value
        for name, value in weights.items()
    }
