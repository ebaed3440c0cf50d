"""Small convolutional nets that are trained from scratch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from ...errors import ConfigError, check_count, check_probability
from ...registry import MODELS, register
from ..global_batch import KeyedDropout
from .base import Backbone
from .pooling import Pooling, average_to_grid, pool_to_grid


@register(MODELS)
class ConvNet(Backbone):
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
        init_cfg: MMEngine's initialisers.
    """

    takes_pooling = True

    def __init__(
        self,
        in_channels: int = 3,
        widths: Sequence[int] = (32, 64, 128),
        pools: Sequence[int] | None = None,
        stem_stride: int = 1,
        grid: int | Sequence[int] = 1,
        embedding: int | None = None,
        dropout: float = 0.0,
        init_cfg: Any = None,
    ) -> None:
        super().__init__()
        self.init_cfg = init_cfg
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
        self.head = nn.Sequential(nn.Flatten(), KeyedDropout(check_probability('dropout', dropout)))
        if embedding is not None:
            self.head.append(nn.Linear(self.feature_width, check_count('embedding', embedding)))
            self.head.append(nn.BatchNorm1d(embedding))
            self.feature_width = embedding

    def forward(self, images: torch.Tensor, pooling: Pooling | None = None) -> torch.Tensor:
        if images.shape[1] != self.in_channels:
            raise ConfigError(
                f'The images have {images.shape[1]} channel(s), but ConvNet has in_channels='
                f'{self.in_channels}. Set model.backbone.in_channels={images.shape[1]}.'
            )
        # Pooling is several times faster channels-last, and one channel counts as either layout.
        maps = self.layers(images.to(memory_format=torch.channels_last))
        if pooling is not None:
            return self.head(pool_to_grid(maps, *self.grid, pooling))
        return self.head(average_to_grid(maps, *self.grid))


@register(MODELS)
class LeNet5(Backbone):
    """LeNet-5 (LeCun et al. 1998) with ReLU and max pooling, as a backbone. Gives N×84 features.

    Made for 28×28 images; the maps of other sizes are averaged to the same 5×5 grid.
    """

    feature_width = 84

    def __init__(self, in_channels: int = 1, init_cfg: Any = None) -> None:
        super().__init__()
        self.init_cfg = init_cfg
        self.in_channels = check_count('in_channels', in_channels)
        self.convolutions = nn.Sequential(
            nn.Conv2d(in_channels, 6, 5, padding=2),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(6, 16, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )
        self.dense = nn.Sequential(
            nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[1] != self.in_channels or min(images.shape[2:]) < 12:
            raise ConfigError(
                f'LeNet5 takes images of {self.in_channels} channel(s) and at least 12×12 pixels, '
                f'not {tuple(images.shape[1:])}. Set model.backbone.in_channels, or resize.'
            )
        maps = self.convolutions(images.to(memory_format=torch.channels_last))
        return self.dense(average_to_grid(maps, 5, 5))
