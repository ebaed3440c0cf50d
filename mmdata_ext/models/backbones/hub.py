"""Image models of the Hugging Face hub as backbones."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ...errors import ConfigError, DataError, import_extra, inform
from ...registry import MODELS, register
from . import hub_files
from .base import Backbone, ExpectedInput, choose_layers, height_and_width, trial

_MOST_PREFIX_TOKENS = 16
# These make transformers fetch or run something: code, kernels or another model.
_ACTIVE_KEYS = (
    'attn_implementation',
    'auto_map',
    'backbone',
    'experts_implementation',
    'quantization_config',
    'use_pretrained_backbone',
    'use_timm_backbone',
)


def _inert(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if str(node.get('model_type')).startswith('timm_'):
        raise ConfigError("For a model of timm, use the backbone dict(type='TimmBackbone', ...).")
    return {k: _inert(v) for k, v in node.items() if k not in _ACTIVE_KEYS and k[:1] != '_'}


def _describe(name: str, description: str | None, revision: str | None) -> dict[str, Any]:
    if description:
        return json.loads(description)
    return hub_files.describe(os.path.expanduser(name), revision)


@contextlib.contextmanager
def _quietly(transformers: Any) -> Iterator[None]:
    """Without its table of the head's weights, which a backbone is meant to leave unused."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)


@register(MODELS)
class HubBackbone(Backbone):
    """An image model that ``transformers`` ships, with several layers pooled. Gives N×D features.

    A layer gives its mean over positions and, if it has one, its class token. A model with this
    backbone and no ``mean`` and ``std`` takes those of the weights. No code of the hub's is run.

    Args:
        name: Such as ``'facebook/dinov2-small'``, or a local folder with the same files.
        layers: How many layers to pool, evenly spaced up to the last; or their numbers, from 1.
        input_size: Answers ``'auto'`` in the pipelines' sizes: a side, or (height, width). None
            is the size that the weights were made for.
        frozen_stages: So many layers, and the stem, do not learn.
        description: JSON of the architecture and its input, as a checkpoint records it. With it,
            only ``init_weights`` needs ``name``.
        init_cfg: MMEngine's initialisers, applied after the weights are read.
        revision: A branch, tag or commit on the hub. A checkpoint records the commit.
    """

    brings_normalisation = True

    def __init__(
        self,
        name: str,
        layers: int | Sequence[int] = 4,
        input_size: int | Sequence[int] | None = None,
        frozen_stages: int = 0,
        description: str | None = None,
        init_cfg: Any = None,
        revision: str | None = None,
    ) -> None:
        super().__init__()
        self.name = os.path.expanduser(os.fspath(name))
        self.init_cfg = init_cfg
        transformers = import_extra('transformers', 'photos')
        described = _describe(name, description, revision)
        self.revision = described.get('revision')
        self._description = json.dumps(described, sort_keys=True)
        size = height_and_width(input_size or described['size'])
        if mean := described['mean']:
            self.expected_input = ExpectedInput(tuple(mean), tuple(described['std']), size)
        self.input_size = size
        self.net = self._build(transformers, _inert(described['architecture']))
        takes = inspect.signature(self.net.forward).parameters
        self._options = {key: True for key in ('interpolate_pos_encoding',) if key in takes}
        try:
            depth = len(trial(self, self._states, size))
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise ConfigError(
                f'"{name}" gives no layers for an image of {size[0]}×{size[1]} pixels ({error}). '
                'Name a model that encodes an image alone, and an input_size that it takes.'
            ) from error
        self.layers = choose_layers(layers, depth)
        self.measure_blocks(size)
        lists = (m for m in self.net.modules() if isinstance(m, nn.ModuleList | nn.Sequential))
        self.freeze_stages(list(next((m for m in lists if len(m) == depth), ())), frozen_stages)

    def _build(self, transformers: Any, architecture: dict[str, Any]) -> Any:
        kind = architecture.get('model_type')
        try:
            settings = transformers.CONFIG_MAPPING[kind]
            network = transformers.MODEL_MAPPING[settings]
        except KeyError:
            raise ConfigError(
                f'"{self.name}" is of the type {kind!r}, which is not an image encoder of '
                f'transformers {transformers.__version__}. Upgrade that, or name another model.'
            ) from None
        network = network[0] if isinstance(network, tuple) else network
        if network.main_input_name != 'pixel_values':
            raise ConfigError(f'"{self.name}" is not an image model: its type is {kind!r}.')
        if 'backbone_config' in settings.sub_configs:
            raise ConfigError(f'"{self.name}" ({kind}) is built on another model. Name that one.')
        takes = inspect.signature(network).parameters
        self._arguments = {key: False for key in ('add_pooling_layer',) if key in takes}
        if kind == 'vit_mae':
            architecture['mask_ratio'] = 0.0
        try:
            return network(settings.from_dict(architecture), **self._arguments).float()
        except Exception as error:  # each architecture checks its config in a way of its own
            raise DataError(f'Cannot build {self.name} from its config.json: {error}') from error

    def start_weights(self) -> None:
        transformers = import_extra('transformers', 'photos')
        read = functools.partial(
            type(self.net).from_pretrained,
            config=self.net.config,
            revision=self.revision,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,
            **self._arguments,
        )
        try:
            with _quietly(transformers):
                try:
                    trained, report = read(self.name, local_files_only=True)
                except OSError:
                    trained, report = read(self.name)
        except OSError as error:
            raise hub_files.cannot_fetch(self.name, error) from error
        except Exception as error:  # a damaged file can raise anything
            raise DataError(
                f'The weights of {self.name} are damaged, or do not fit its config.json '
                f'({str(error).strip().splitlines()[0]}). Fetch them again.'
            ) from error
        unneeded = ('mask_token', 'num_batches_tracked')
        if missing := sorted(key for key in report['missing_keys'] if not key.endswith(unneeded)):
            raise DataError(
                f'{self.name} lacks {len(missing)} of the weights that its config.json describes, '
                f'such as "{missing[0]}".'
            )
        self.net.load_state_dict(trained.state_dict())
        inform(f'Loaded the backbone from {self.name}.')

    def portable_arguments(self) -> dict[str, Any]:
        return {'name': self.name, 'revision': self.revision, 'description': self._description}

    @classmethod
    def size_of_weights(cls, arguments: Mapping[str, Any]) -> tuple[int, int]:
        name, description = arguments.get('name', ''), arguments.get('description')
        return height_and_width(_describe(name, description, arguments.get('revision'))['size'])

    def _states(self, images: torch.Tensor) -> Sequence[torch.Tensor]:
        config, options = self.net.config, dict[str, Any](self._options)
        if config.model_type == 'vit_mae':  # or it shuffles the patches
            patches = math.prod(side // config.patch_size for side in images.shape[2:])
            options['noise'] = torch.arange(patches).to(images).expand(images.shape[0], -1)
        elif config.model_type == 'swin':  # a last stage that is smaller than a window is padded
            stride = config.patch_size * 2 ** (len(config.depths) - 1)
            options['always_partition'] = -(-min(images.shape[2:]) // stride) < config.window_size
        return self.net(pixel_values=images, output_hidden_states=True, **options).hidden_states[1:]

    def blocks(self, images: torch.Tensor) -> list[torch.Tensor]:
        return self._pool(self._states(images), images)

    def features_and_map(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """``forward``'s features, and the last layer's as N×H×W×C, for square images."""
        states = self._states(images)
        if (last := states[-1]).ndim == 4:
            grid = last.movedim(1, -1)
        else:
            side = math.isqrt(last.shape[1] - self._count_prefix(last.shape[1], *images.shape[2:]))
            grid = last[:, -side * side :].unflatten(1, (side, side))
        return torch.cat(self._pool(states, images), 1), grid

    def _pool(self, states: Sequence[torch.Tensor], images: torch.Tensor) -> list[torch.Tensor]:
        blocks = []
        for state in (states[layer - 1] for layer in self.layers):
            if state.ndim == 4:
                blocks.append(state.mean((2, 3)))
            elif prefix := self._count_prefix(state.shape[1], *images.shape[2:]):
                blocks += [state[:, 0], state[:, prefix:].mean(1)]
            else:
                blocks.append(state.mean(1))
        return blocks

    def _count_prefix(self, tokens: int, height: int, width: int) -> int:
        """The class token and any registers, which come before the patches."""
        patch = getattr(self.net.config, 'patch_size', None)
        if not isinstance(patch, int):
            return 0
        extra = tokens - (height // patch) * (width // patch)
        return extra if 0 < extra <= _MOST_PREFIX_TOKENS else 0

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat(self.blocks(images), 1)
