"""What our backbones declare, and what a model needs to use anybody else's."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmengine.model.weight_init import initialize
from torch import nn

from ...errors import ConfigError, check_count, import_extra
from ...registry import MODELS, type_of
from .pooling import pool_features

IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class ExpectedInput(NamedTuple):
    """The images that pretrained weights were made for.

    Attributes:
        mean: For each channel in RGB order, on the scale of 0 to 255.
        std: Likewise.
        size: Height and width.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    size: tuple[int, int]


class Backbone(nn.Module):
    """The base of our backbones. Any other module can be a backbone too, but declares nothing.

    Attributes:
        feature_width: D of its pooled features.
        block_widths: The parts that D is made of, if it joins several layers.
        expected_input: None if it has no pretrained weights.
        brings_normalisation: A model with no ``mean`` and ``std`` takes ``expected_input``'s.
        takes_pooling: It pools before its last layers, so ``forward`` takes a model's ``pooling``.
        init_cfg: MMEngine's initialisers, applied after its own.
    """

    feature_width: int
    block_widths: tuple[int, ...] | None = None
    expected_input: ExpectedInput | None = None
    brings_normalisation = False
    takes_pooling = False
    init_cfg: Any = None
    _frozen: tuple[nn.Module, ...] = ()

    def init_weights(self) -> None:
        self.start_weights()
        if self.init_cfg:
            initialize(self, self.init_cfg)

    def start_weights(self) -> None:
        """Read the pretrained weights, if any. A model restored from a checkpoint does not."""

    def portable_arguments(self) -> dict[str, Any]:
        """Plain arguments with which it can be built again without a network."""
        return {}

    @classmethod
    def size_of_weights(cls, arguments: Mapping[str, Any]) -> tuple[int, int] | None:
        """The height and width that the weights were made for, without reading them."""
        return None

    def freeze_stages(self, stages: Sequence[nn.Module], count: int) -> None:
        """Stop the first ``count`` stages, and all that comes before them, from learning."""
        if not check_count('frozen_stages', count, least=0):
            return
        if count > len(stages):
            raise ConfigError(
                f'frozen_stages is {count}, but this {type(self).__name__} has {len(stages)} '
                'stages that can be frozen.'
            )
        modules, last = list(self.modules()), stages[count - 1]
        frozen = modules[: modules.index(last)] + list(last.modules())
        for module in frozen:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        # What encloses the last frozen stage encloses those that learn, too.
        self._frozen = tuple(m for m in frozen if m is last or last not in m.modules())
        self.train(self.training)

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        for module in self._frozen:
            module.training = False  # or batch norm would still follow the data
        return self

    def measure_blocks(self, size: Sequence[int]) -> None:
        """Set the widths by a trial of :meth:`blocks`."""
        blocks = trial(self, self.blocks, size)
        self.block_widths = tuple(block.shape[1] for block in blocks)
        self.feature_width = sum(self.block_widths)

    def blocks(self, images: torch.Tensor) -> list[torch.Tensor]:
        """N×D features of each chosen layer, in a backbone that joins several."""
        raise NotImplementedError


def choose_layers(layers: int | Sequence[int], depth: int) -> list[int]:
    """Layer numbers, from 1. A count spreads that many evenly, ending with the last."""
    if isinstance(layers, numbers.Integral):
        count = min(check_count('layers', layers), depth)
        return [-(-depth * step // count) for step in range(1, count + 1)]
    if (
        not isinstance(layers, list | tuple)
        or not layers
        or not all(isinstance(layer, int) and 1 <= layer <= depth for layer in layers)
    ):
        raise ConfigError(
            f'layers must be a count, or a list of layer numbers from 1 to {depth}, not {layers!r}.'
        )
    return sorted(set(layers))


def height_and_width(size: Any) -> tuple[int, int]:
    pair = size if isinstance(size, list | tuple) else (size, size)
    if len(pair) != 2:
        raise ConfigError(f'input_size must be a side or (height, width), not {size!r}.')
    return check_count('input_size', pair[0]), check_count('input_size', pair[1])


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
    return pool_features(trial(backbone, backbone, (224, 224))).shape[1]


def trial(module: nn.Module, call: Callable[[torch.Tensor], Any], size: Sequence[int]) -> Any:
    """What ``call`` gives for a blank image, without changing the module's statistics."""
    convolutions = (own for own in module.modules() if isinstance(own, nn.Conv2d))
    channels = next((convolution.in_channels for convolution in convolutions), 3)
    was_training = module.training
    module.eval()
    with torch.no_grad():
        result = call(torch.zeros(1, channels, *size))
    module.train(was_training)
    return result
