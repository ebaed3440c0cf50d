"""Put stored weights into a module. MMEngine only warns of those that do not fit."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from mmengine.model import PretrainedInit
from mmengine.runner.checkpoint import load_state_dict
from torch import nn

from ..codecs.checkpoints import load_checkpoint, locate_weights, weights_of
from ..errors import ConfigError, DataError, inform, warn


def read_weights(source: str) -> dict[str, torch.Tensor]:
    """The state dict in a file, or at a URL or an ``hf://`` name."""
    return weights_of(load_checkpoint(locate_weights(source)))


def _below(weights: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {n.removeprefix(prefix): w for n, w in weights.items() if n.startswith(prefix)}


def _unfilled(module: nn.Module, weights: Mapping[str, Any]) -> list[str]:
    """The module's weights that are missing from ``weights``, or have another shape there."""
    return [
        name
        for name, value in module.state_dict().items()
        if torch.is_tensor(value) and not name.endswith('num_batches_tracked')
        if not (torch.is_tensor(weights.get(name)) and weights[name].shape == value.shape)
    ]


def load_all_weights(model: nn.Module, checkpoint: dict[str, Any], path: Any) -> None:
    weights = weights_of(checkpoint)
    wanted = model.state_dict()  # a deeper net has all of a shallower one's weights, and more
    deeper = [name for name in weights if name.startswith('backbone.') and name not in wanted]
    if misfits := _unfilled(model, weights) + deeper:
        raise ConfigError(
            f"{path} does not fit this config's model: {len(misfits)} weight(s) are missing, extra"
            f' or of another shape, such as {misfits[0]}. Use the config that it was trained with.'
        )
    if unused := model.load_state_dict(weights, strict=False).unexpected_keys:
        warn(
            f'{path} has {len(unused)} weight(s) that the model does not use, such as {unused[0]}.'
        )


def load_pretrained(
    module: nn.Module, source: str, adapt: Callable[[Any], dict[str, Any]] = dict
) -> str:
    """Load every weight of ``module`` from a file, URL or ``hf://`` name. A head is ignored.

    Returns the source, which for the hub ends with the commit that was read.
    """
    weights = read_weights(path := locate_weights(source))
    if source.startswith('hf://'):
        source = f'{source.partition("@")[0]}@{os.path.basename(os.path.dirname(path))}'
    weights, wanted = adapt(_below(weights, 'backbone.') or weights), module.state_dict()
    # A deeper net of the same family has all of a shallower one's weights, and more.
    parts = {name.partition('.')[0] for name in wanted}
    extra = [name for name in weights if name not in wanted and name.partition('.')[0] in parts]
    if misfits := _unfilled(module, weights) + extra:
        raise DataError(
            f'{source} does not fit this {type(module).__name__}: {len(misfits)} weights are '
            f'missing, extra or of another shape, such as "{misfits[0]}". Check the depth, '
            'and ibn.'
        )
    module.load_state_dict(weights, strict=False)
    inform(f'Loaded the backbone from {source}.')
    return source


def _is_ours_to_read(entry: Any) -> bool:
    """MMEngine keeps its own schemes, such as ``torchvision://``."""
    if not isinstance(entry, Mapping) or entry.get('type') not in ('Pretrained', PretrainedInit):
        return False
    source = os.fspath(entry.get('checkpoint', '://'))
    return '://' not in source or source.startswith('hf://')


@contextlib.contextmanager
def pretrained_last(model: nn.Module) -> Iterator[None]:
    """Around ``init_weights``: read the files of ``init_cfg=dict(type='Pretrained')`` after it.

    MMEngine's own reader fails on the log buffers in a checkpoint, unless it may run any pickle.
    """
    taken = []
    for module in model.modules():
        stated = getattr(module, 'init_cfg', None)
        entries = stated if isinstance(stated, list | tuple) else [stated]
        if any(map(_is_ours_to_read, entries)) and not getattr(module, 'is_init', False):
            taken.append((module, stated, list(filter(_is_ours_to_read, entries))))
            vars(module)['init_cfg'] = [e for e in entries if not _is_ours_to_read(e)] or None
    try:
        yield
    finally:
        for module, stated, _ in taken:
            vars(module)['init_cfg'] = stated
    for module, _, entries in reversed(taken):  # a whole model's file overrules its parts'
        for entry in entries:
            _load_what_fits(module, os.fspath(entry['checkpoint']), entry.get('prefix'))


def _load_what_fits(module: nn.Module, source: str, prefix: str | None) -> None:
    weights = read_weights(source)
    chosen = _below(weights, f'{prefix.removesuffix(".")}.') if prefix else weights
    before = {name: value.clone() for name, value in module.named_parameters()}
    load_state_dict(module, chosen, logger='current')
    unchanged = all(value.equal(before[name]) for name, value in module.named_parameters())
    if unchanged and not chosen.keys() & before.keys():
        raise ConfigError(
            f'No weight in {source} has a name that this {type(module).__name__} has: they are '
            f"like \"{next(iter(weights), '')}\". Check init_cfg's prefix, such as 'backbone'."
        )
    inform(f'Loaded the {type(module).__name__} from {source}.')
