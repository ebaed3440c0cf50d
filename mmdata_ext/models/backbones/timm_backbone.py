"""Models of timm as backbones."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ...errors import ConfigError, import_extra
from ...registry import MODELS, register
from ..weights import load_pretrained
from . import hub_files
from .base import (
    Backbone,
    ExpectedInput,
    choose_layers,
    height_and_width,
)


def _input_of_weights(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The mean, std and size of the weights in ``pretrained``, which differ from tag to tag."""
    source = arguments.get('pretrained')
    if 'pretrained_cfg_overlay' in arguments or not isinstance(source, str):
        return arguments.get('pretrained_cfg_overlay') or {}
    timm, name = import_extra('timm', 'timm'), source.removeprefix('hf://timm/')
    if name in timm.list_pretrained():
        stated = timm.get_pretrained_cfg(name).to_dict()
    else:
        stated = hub_files.timm_settings(source)
    return {key: stated[key] for key in ('mean', 'std', 'input_size') if key in stated}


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
        self._arguments['pretrained_cfg_overlay'] = _input_of_weights(
            {'pretrained': pretrained, **options}
        )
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
        if (
            size := arguments.get('img_size')
            or _input_of_weights(arguments).get('input_size', ())[1:]
        ):
            return height_and_width(size)
        known = import_extra('timm', 'timm').get_pretrained_cfg(arguments.get('model_name', ''))
        return known and height_and_width(known.input_size[1:])

    def portable_arguments(self) -> dict[str, Any]:
        stated = {'pretrained_cfg_overlay': self._arguments['pretrained_cfg_overlay']}
        is_from_hub = str(self.pretrained).startswith('hf://')
        return {**stated, 'pretrained': self.pretrained} if is_from_hub else stated

    def start_weights(self) -> None:
        if isinstance(self.pretrained, str):
            self.pretrained = load_pretrained(self.net, self.pretrained, self._adapt)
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
