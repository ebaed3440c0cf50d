"""What a dataloader config means for a ``Stream``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mmengine.dataset import DefaultSampler, InfiniteSampler, default_collate, pseudo_collate
from mmengine.registry import DATA_SAMPLERS, FUNCTIONS, Registry
from torch.utils import data

from ..datasets.foreign import initialised
from ..datasets.source import Source, traits_of
from ..errors import ConfigError, check_count
from ..registry import DATASETS
from ..transforms import PackDataSamples
from .draws import stated_draws
from .foreign_samplers import resolved

_STOCK_PARTS: dict[str, tuple[Registry, tuple]] = {
    'sampler': (DATA_SAMPLERS, (DefaultSampler, InfiniteSampler)),
    'batch_sampler': (DATA_SAMPLERS, ()),
    'collate_fn': (FUNCTIONS, (pseudo_collate, default_collate, data.default_collate)),
    'worker_init_fn': (FUNCTIONS, ()),
}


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


def _is_stock(key: str, part: Any) -> bool:
    """Whether a Stream does this part's job by itself."""
    if part is None or (isinstance(part, Mapping) and 'type' not in part and key == 'sampler'):
        return True
    registry, stock = _STOCK_PARTS[key]
    settings = resolved(registry, part)
    return (settings['type'] if isinstance(settings, Mapping) else settings) in stock


def has_foreign_part(loader_cfg: Mapping[str, Any]) -> bool:
    """Whether the config has a sampler or function that a Stream would not replace."""
    return not all(_is_stock(key, loader_cfg.get(key)) for key in _STOCK_PARTS)


def counts_groups(loader_cfg: Mapping[str, Any], dataset: Any) -> bool:
    """Whether this is mmdet's way: each image starts a triplet group, and that is one sample."""
    sampler, size = loader_cfg.get('sampler'), loader_cfg.get('batch_size')
    if not (size and ('type' in sampler if isinstance(sampler, Mapping) else sampler is not None)):
        return False
    traits = traits_of(dataset)
    packs_samples = size == 1 and any(isinstance(t, PackDataSamples) for t in traits.transforms)
    return bool(traits.triplet_shape and (traits.pack_group or packs_samples))


def stock_collate_of(loader_cfg: Mapping[str, Any]) -> Any:
    """The function with which MMEngine would join items, unless the config has one of its own."""
    part = loader_cfg.get('collate_fn')
    settings = resolved(FUNCTIONS, part or pseudo_collate)
    function = settings['type'] if isinstance(settings, Mapping) else settings
    return function if _is_stock('collate_fn', part) else None


def stream_options(
    loader_cfg: Mapping[str, Any], dataset: Any, world_size: int, training: bool = True
) -> dict[str, Any]:
    """The arguments of ``Stream`` that the config states.

    Beside one foreign part, the stock ones count as written, so that the order is torch's.
    """
    sampler, draws = loader_cfg.get('sampler'), stated_draws(loader_cfg) if training else {}
    stock = _is_stock('sampler', sampler)
    shuffled = sampler.get('shuffle', True) if stock and isinstance(sampler, Mapping) else True
    options = {'shuffle': training and loader_cfg.get('shuffle', shuffled), **draws}
    if has_foreign_part(loader_cfg) or counts_groups(loader_cfg, dataset):
        options['collate_fn'] = (
            loader_cfg.get('collate_fn') if has_foreign_part(loader_cfg) else None
        )
        batch_sampler = loader_cfg.get('batch_sampler')
        unnamed = stock and 'type' not in (sampler or {})
        if unnamed and batch_sampler is not None:
            sampler = {'type': DefaultSampler, 'shuffle': options['shuffle']}
        elif stock and batch_sampler is None and (unnamed or draws or Source(dataset).mixes):
            sampler = None
        if sampler is not None:
            options |= {'sampler': sampler, 'batch_sampler': batch_sampler, 'shuffle': training}
    size = global_batch_size(loader_cfg, world_size)
    if 'sampler' in options or traits_of(dataset).triplet_shape is None:
        options['batch_size'] = size or world_size
    elif loader_cfg.get('batch_size') != 1:  # mmdet's configs count one group as one sample
        options['batch_size'] = size
    if loader_cfg.get('drop_last'):
        options['last_batch'] = 'drop'
    return options
