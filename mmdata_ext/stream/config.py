"""What a dataloader config means for a ``Stream``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import ConfigError, check_count
from ..registry import DATASETS
from .foreign import initialised
from .leaves import traits_of


def build_dataset(loader_cfg: Mapping[str, Any]) -> Any:
    if 'dataset' not in loader_cfg:
        raise ConfigError(
            'A dataloader config needs dataset=dict(type=..., ...), but this one has only '
            f'{sorted(loader_cfg)}.'
        )
    dataset = loader_cfg['dataset']
    return initialised(DATASETS.build(dataset) if isinstance(dataset, Mapping) else dataset)


def global_batch_size(loader_cfg: Mapping[str, Any], world_size: int) -> int | None:
    if (total := loader_cfg.get('global_batch_size')) is not None:
        return check_count('global_batch_size', total)
    each = loader_cfg.get('batch_size')
    return None if each is None else check_count('batch_size', each) * world_size


def stream_options(loader_cfg: Mapping[str, Any], dataset: Any, world_size: int) -> dict[str, Any]:
    """The arguments of ``Stream`` that the config states."""
    sampler = loader_cfg.get('sampler') or {}
    options = {'shuffle': loader_cfg.get('shuffle', sampler.get('shuffle', True))}
    size = global_batch_size(loader_cfg, world_size)
    if traits_of(dataset).triplet_shape is None:
        options['batch_size'] = size or world_size
    elif loader_cfg.get('batch_size') != 1:  # mmdet's configs count one group as one sample
        options['batch_size'] = size
    if loader_cfg.get('drop_last'):
        options['last_batch'] = 'drop'
    return options
