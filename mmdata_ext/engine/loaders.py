"""Turn a dataloader config into a loader on a Stream."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.dataset import DefaultSampler, InfiniteSampler, default_collate, pseudo_collate
from mmengine.dist import get_dist_info
from mmengine.registry import DATA_SAMPLERS, FUNCTIONS, Registry

from ..core.protocols import OwnLoaders
from ..errors import ConfigError, check_choice, check_count
from ..registry import type_of
from ..stream import Stream, StreamLoader
from ..stream.config import build_dataset, global_batch_size, stream_options

_WORKER_KEYS = ('multiprocessing_context', 'prefetch_factor', 'timeout')
_OWN_KEYS = (
    'dataset',
    'batch_size',
    'global_batch_size',
    'num_workers',
    'pin_memory',
    'drop_last',
    'shuffle',
)
# Stock configs carry these. Workers always persist, and a Stream samples and collates.
_STOCK_KEYS = ('sampler', 'batch_sampler', 'collate_fn', 'persistent_workers')
_REPLACEABLE: dict[str, tuple[Registry, tuple]] = {
    'sampler': (DATA_SAMPLERS, (DefaultSampler, InfiniteSampler)),
    'collate_fn': (FUNCTIONS, (pseudo_collate, default_collate, torch.utils.data.default_collate)),
    'batch_sampler': (DATA_SAMPLERS, ()),
    'worker_init_fn': (FUNCTIONS, ()),
    'num_batch_per_epoch': (FUNCTIONS, ()),
}


def custom_part(loader_cfg: Mapping[str, Any]) -> str | None:
    """The key, if any, that only torch's own sampling can honour."""
    for key, (registry, replaceable) in _REPLACEABLE.items():
        value = loader_cfg.get(key)
        if value is not None and type_of(registry, value) not in replaceable:
            return key
    return None


def build_loader(loader_cfg: Mapping[str, Any], seed: int, training: bool) -> Any:
    """This rank's loader.

    In training, ranks share each batch. In evaluation they take whole batches in turn, so no
    sample is padded in, and each one's batch is the same for any number of ranks.
    """
    for key in loader_cfg:
        check_choice('A key of a dataloader', key, (*_OWN_KEYS, *_WORKER_KEYS, *_STOCK_KEYS))
    if None not in (loader_cfg.get('batch_size'), loader_cfg.get('global_batch_size')):
        raise ConfigError(
            'A dataloader takes batch_size (for each process) or global_batch_size, not both. '
            'Set the other to None.'
        )
    rank, world_size = get_dist_info()
    dataset, batch_size = build_dataset(loader_cfg), global_batch_size(loader_cfg, world_size)
    if isinstance(dataset, OwnLoaders):
        loader = dataset.make_loader(batch_size or world_size, rank, world_size, training)
        if loader is not None:
            return loader
    workers = loader_cfg.get('num_workers', 0)
    options = {
        'num_workers': 0 if workers == 'auto' else check_count('num_workers', workers, least=0),
        'pin_memory': torch.cuda.is_available() and loader_cfg.get('pin_memory', True),
        **{key: loader_cfg[key] for key in _WORKER_KEYS if key in loader_cfg},
    }
    if not training:
        stream = Stream(dataset, max((batch_size or 1) // world_size, 1), seed, shuffle=False)
        return StreamLoader(stream, steps=range(rank, len(stream), world_size), **options)

    stated = {'last_batch': 'balance', **stream_options(loader_cfg, dataset, world_size)}
    stream = Stream(dataset, seed=seed, rank=rank, world_size=world_size, **stated)
    if stream.sampler.smallest_batch < world_size:
        raise ConfigError(
            f"An epoch's last batch has {stream.sampler.smallest_batch} sample(s) for {world_size} "
            'processes. Set train_dataloader.drop_last=True, or raise the batch size.'
        )
    return StreamLoader(stream, **options)
