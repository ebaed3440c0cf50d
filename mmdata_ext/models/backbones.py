"""Feature extractors, and what a model needs to use anybody else's."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import mmcv.cnn
import torch
from torch import nn

from ..errors import ConfigError, check_count, check_probability, import_extra
from ..registry import MODELS, register, type_of
from .base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Backbone,
    ExpectedInput,
    choose_layers,
    height_and_width,
)
from .pooling import average_to_grid, pool_features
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


def input_size_of(backbone: Any) -> tuple[int, int]:
    """The ``input_size`` in a backbone's config, or else the size that its weights are for."""
    arguments = backbone if isinstance(backbone, Mapping) else {}
    if (stated := arguments.get('input_size')) is not None:
        return height_and_width(stated)
    kind = type_of(MODELS, arguments)
    declares = isinstance(kind, type) and issubclass(kind, Backbone)
    if declares and (size := kind.size_of_weights(arguments)):
        return size
    raise ConfigError(
        "A pipeline has the size 'auto', but the model's backbone does not say what size it takes. "
        'Set model.backbone.input_size, or put numbers in the pipelines.'
    )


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
        return self.head(average_to_grid(maps, *self.grid))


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
    ):
        if depth not in self.arch_settings or last_stride not in (1, 2):
            raise ConfigError(
                f'ResNet takes a depth in {sorted(self.arch_settings)} and a last_stride of 1 or '
                f'2, not {depth!r} and {last_stride!r}.'
            )
        stages = [3] if layers is None else [layer - 1 for layer in choose_layers(layers, 4)]
        super().__init__(depth, strides=(1, 2, 2, last_stride), out_indices=stages, bn_eval=False)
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
            load_pretrained(self, self.pretrained)
        else:
            mmcv.cnn.ResNet.init_weights(self)

    def train(self, mode: bool = True) -> ResNet:
        super().train(mode)
        return self

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        maps = super().forward(x)
        if self.block_widths is None:
            return maps
        return torch.cat(list(map(pool_features, maps if isinstance(maps, tuple) else [maps])), 1)


@register(MODELS)
class TimmBackbone(Backbone):
    """Any model of timm, without its classifier. Gives N×D features.

    Args:
        model_name: As for ``timm.create_model``, which also gets the other keyword arguments.
        pretrained: True for timm's own weights, or a source as for :class:`ResNet`.
        layers: Pool so many of its stages or blocks, evenly spaced up to the last; or those with
            these numbers, from 1. None gives timm's own pooled features.
        input_size: Answers ``'auto'`` in the pipelines' sizes. None is the weights' own size. A
            transformer needs the same ``img_size``.
        frozen_stages: So many stages or blocks, and the stem, do not learn.
        init_cfg: MMEngine's initialisers, applied after ``pretrained``.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool | str = False,
        *,
        layers: int | Sequence[int] | None = None,
        input_size: int | Sequence[int] | None = None,
        frozen_stages: int = 0,
        init_cfg: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.pretrained, self.init_cfg = pretrained, init_cfg
        self._arguments = {'model_name': model_name, 'num_classes': 0, **options}
        timm = import_extra('timm', 'timm')
        try:
            self.net = timm.create_model(**self._arguments)
        except (RuntimeError, TypeError) as error:
            raise ConfigError(f'timm cannot build {model_name!r}: {error}') from error
        self.feature_width = getattr(self.net, 'head_hidden_size', None) or self.net.num_features
        known = timm.data.resolve_model_data_config(self.net)
        size = height_and_width(input_size or options.get('img_size') or known['input_size'][1:])
        mean, std = (tuple(round(255 * x, 6) for x in known[key]) for key in ('mean', 'std'))
        self.expected_input = ExpectedInput(mean, std, size)
        stages = [stage['module'] for stage in getattr(self.net, 'feature_info', ())]
        self.layers = None
        if layers is not None:
            try:
                self.layers = choose_layers(layers, len(stages))
                self.measure_blocks(size)
            except (AssertionError, AttributeError, RuntimeError) as error:
                raise ConfigError(
                    f'timm gives no layers of {model_name!r} at {size[0]}×{size[1]} pixels '
                    f'({error}). Give a transformer that img_size, or set layers=None.'
                ) from error
        if frozen_stages:
            self.freeze_stages(list(map(self.net.get_submodule, stages)), frozen_stages)

    @classmethod
    def size_of_weights(cls, arguments: Mapping[str, Any]) -> tuple[int, int] | None:
        if size := arguments.get('img_size'):
            return height_and_width(size)
        known = import_extra('timm', 'timm').get_pretrained_cfg(arguments.get('model_name', ''))
        return known and height_and_width(known.input_size[1:])

    def start_weights(self) -> None:
        if isinstance(self.pretrained, str):
            load_pretrained(self.net, self.pretrained, self._adapt)
        elif self.pretrained:
            trained = import_extra('timm', 'timm').create_model(pretrained=True, **self._arguments)
            self.net.load_state_dict(trained.state_dict())

    def _adapt(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Without the classifier, and with the position embedding at this net's size."""
        heads = self.net.pretrained_cfg.get('classifier') or ()
        heads = tuple(f'{head}.' for head in ([heads] if isinstance(heads, str) else heads))
        bare = {name.removeprefix('net.'): value for name, value in weights.items()}
        kept = {name: value for name, value in bare.items() if not name.startswith(heads)}
        given, own = kept.get('pos_embed'), getattr(self.net, 'pos_embed', None)
        if given is not None and own is not None and own.ndim == 3 and given.shape != own.shape:
            rows, columns = self.net.patch_embed.grid_size
            kept['pos_embed'] = import_extra('timm.layers', 'timm').resample_abs_pos_embed(
                given, (rows, columns), num_prefix_tokens=own.shape[1] - rows * columns
            )
        return kept

    def blocks(self, images: torch.Tensor) -> list[torch.Tensor]:
        takes = inspect.signature(self.net.forward_intermediates).parameters
        tokens = 'return_prefix_tokens' in takes and bool(getattr(self.net, 'num_prefix_tokens', 0))
        outputs = self.net.forward_intermediates(
            images,
            indices=[layer - 1 for layer in self.layers or ()],
            intermediates_only=True,
            **({'return_prefix_tokens': True} if tokens else {}),
        )
        if not tokens:
            return [maps.mean((2, 3)) for maps in outputs]
        return [block for maps, prefix in outputs for block in (prefix[:, 0], maps.mean((2, 3)))]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.net(images) if self.layers is None else torch.cat(self.blocks(images), 1)
