"""Feature extractors, and what a model needs to use anybody else's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import mmcv.cnn
import torch
from torch import nn

from ..errors import ConfigError, check_count, check_probability, import_extra
from ..registry import MODELS, register
from .weights import load_pretrained


def build_backbone(backbone: Mapping[str, Any] | nn.Module) -> nn.Module:
    """Build one of ours, or another library's by its prefix, as in ``'mmpretrain.ResNet'``."""
    if isinstance(backbone, nn.Module):
        return backbone
    config = dict(backbone)
    scope, _, name = str(config.get('type')).rpartition('.')
    scope = config.get('_scope_', scope)
    if scope.startswith('mm') and scope not in ('mmdata_ext', 'mmengine', 'mmcv'):
        import_extra(f'{scope}.models', None)
        config.update(type=name, _scope_=scope)
    return MODELS.build(config)


def pool_features(output: Any) -> torch.Tensor:
    """N×D features from a backbone's output: its last stage, averaged over positions."""
    while isinstance(output, tuple | list):
        output = output[-1]
    if output.ndim == 3:  # a transformer's N×tokens×D
        return output.mean(1)
    return output.mean((2, 3)) if output.ndim == 4 else output


def feature_width(backbone: nn.Module) -> int:
    """D of :func:`pool_features`: the backbone's ``feature_width``, or else found by a trial."""
    if isinstance(width := getattr(backbone, 'feature_width', None), int):
        return width
    convolutions = (module for module in backbone.modules() if isinstance(module, nn.Conv2d))
    channels = next((convolution.in_channels for convolution in convolutions), 3)
    was_training = backbone.training
    backbone.eval()
    with torch.no_grad():
        width = pool_features(backbone(torch.zeros(2, channels, 224, 224))).shape[1]
    backbone.train(was_training)
    return width


@register(MODELS)
class ConvNet(nn.Module):
    """A small convolutional net that trains in minutes on a CPU. Gives N×D features.

    Args:
        in_channels: 3 for colour, 1 for grey.
        widths: The channels of each layer: a 3×3 convolution, max pooling, batch norm and ReLU.
        pools: Each layer's pooling factor; 1 is none. By default all are 2.
        stem_stride: The stride of the first convolution.
        grid: The last map is averaged down to this (rows, columns), then flattened. More than one
            cell keeps where a feature was seen.
        embedding: The width of a closing linear layer, with batch norm. None leaves it out.
        dropout: Applied to the flattened grid.
    """

    def __init__(
        self,
        in_channels: int = 3,
        widths: Sequence[int] = (32, 64, 128),
        pools: Sequence[int] | None = None,
        stem_stride: int = 1,
        grid: int | Sequence[int] = 1,
        embedding: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        pools = [2] * len(widths) if pools is None else pools
        if not widths or len(pools) != len(widths):
            raise ConfigError(f'ConvNet needs one pool for each width, not {pools} for {widths}.')
        rows, columns = (grid, grid) if isinstance(grid, int) else grid
        self.grid = check_count('grid', rows), check_count('grid', columns)
        self.in_channels = channels = check_count('in_channels', in_channels)
        stride = check_count('stem_stride', stem_stride)
        self.layers = nn.Sequential()
        for width, pool in zip(widths, pools):
            layer = nn.Sequential(
                nn.Conv2d(channels, check_count('A width', width), 3, stride, 1, bias=False),
                # Pooling first leaves a quarter of the work to the next two.
                nn.MaxPool2d(pool, ceil_mode=True) if pool != 1 else nn.Identity(),
                nn.BatchNorm2d(width),
                nn.ReLU(inplace=True),
            )
            self.layers.append(layer)
            channels, stride = width, 1
        self.feature_width = channels * rows * columns
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(check_probability('dropout', dropout)))
        if embedding is not None:
            self.head.append(nn.Linear(self.feature_width, check_count('embedding', embedding)))
            self.head.append(nn.BatchNorm1d(embedding))
            self.feature_width = embedding

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[1] != self.in_channels:
            raise ConfigError(
                f'The images have {images.shape[1]} channel(s), but ConvNet has in_channels='
                f'{self.in_channels}. Set model.backbone.in_channels={images.shape[1]}.'
            )
        # Pooling is several times faster channels-last, and one channel counts as either layout.
        maps = self.layers(images.to(memory_format=torch.channels_last))
        if maps.shape[2:] != self.grid:
            maps = nn.functional.adaptive_avg_pool2d(maps, self.grid)
        return self.head(maps)


@register(MODELS)
class ResNet(mmcv.cnn.ResNet):
    """ResNet with torchvision's weight names. Gives the last stage's map.

    Args:
        depth: 18, 34, 50, 101 or 152.
        last_stride: 1 doubles the resolution of the last stage, as is usual in re-identification.
        pretrained: A ``.pth`` or ``.safetensors`` file, a URL or ``hf://owner/name``. It is read by
            ``init_weights``, so a model restored from a checkpoint does not need it.
    """

    def __init__(self, depth: int = 50, last_stride: int = 2, pretrained: str | None = None):
        if depth not in self.arch_settings or last_stride not in (1, 2):
            raise ConfigError(
                f'ResNet takes a depth in {sorted(self.arch_settings)} and a last_stride of 1 or '
                f'2, not {depth!r} and {last_stride!r}.'
            )
        super().__init__(depth, strides=(1, 2, 2, last_stride), out_indices=(3,), bn_eval=False)
        self.pretrained = pretrained
        self.feature_width = self.feat_dim

    def init_weights(self) -> None:
        if self.pretrained:
            load_pretrained(self, self.pretrained)
        else:
            super().init_weights()

    def train(self, mode: bool = True) -> ResNet:
        super().train(mode)
        return self


@register(MODELS)
class TimmBackbone(nn.Module):
    """Any model of timm, without its classifier. Gives N×D features.

    Args:
        model_name: As for ``timm.create_model``, which also gets the other keyword arguments.
        pretrained: True for timm's own weights, or a source as for :class:`ResNet`.
    """

    def __init__(self, model_name: str, pretrained: bool | str = False, **options: Any) -> None:
        super().__init__()
        self.pretrained = pretrained
        self._arguments = {'model_name': model_name, 'num_classes': 0, **options}
        timm = import_extra('timm', 'timm')
        try:
            self.net = timm.create_model(**self._arguments)
        except (RuntimeError, TypeError) as error:
            raise ConfigError(f'timm cannot build {model_name!r}: {error}') from error
        self.feature_width = getattr(self.net, 'head_hidden_size', None) or self.net.num_features

    def init_weights(self) -> None:
        if isinstance(self.pretrained, str):
            load_pretrained(self.net, self.pretrained)
        elif self.pretrained:
            trained = import_extra('timm', 'timm').create_model(pretrained=True, **self._arguments)
            self.net.load_state_dict(trained.state_dict())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.net(images)
