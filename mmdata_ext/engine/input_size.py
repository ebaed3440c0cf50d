"""Give a config's pipelines the size of image that its pretrained backbone takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..models.backbones import input_size_of

_LOADERS = ('train_dataloader', 'val_dataloader', 'test_dataloader')
_SIZE_KEYS = ('height', 'width', 'size', 'at_least')


def _open_sizes(node: Any, in_pipeline: bool = False) -> Iterator[tuple[dict, str]]:
    if isinstance(node, list | tuple):
        for item in node:
            yield from _open_sizes(item, in_pipeline)
    elif isinstance(node, dict):
        for key, value in node.items():
            if in_pipeline and key in _SIZE_KEYS and isinstance(value, str) and value == 'auto':
                yield node, key
            yield from _open_sizes(value, in_pipeline or key == 'pipeline')


def fill_input_size(cfg: Any) -> None:
    """Replace ``'auto'`` as a transform's ``height``, ``width``, ``size`` or ``at_least``."""
    places = list(_open_sizes([cfg.get(loader) for loader in _LOADERS]))
    if places and isinstance(cfg.get('model'), Mapping):
        height, width = input_size_of(cfg['model'].get('backbone'))
        sizes = dict(zip(_SIZE_KEYS, (height, width, max(height, width), (height, width))))
        for transform, key in places:
            transform[key] = sizes[key]
