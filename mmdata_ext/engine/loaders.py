"""Turn a dataloader config into a loader on a Stream."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.dist import get_dist_info

from ..errors import ConfigError, check_choice, check_count
from ..registry import DATASETS
from ..stream import Stream, StreamLoader
from ..stream.loader import asks_to_shuffle
from ..stream.source import Source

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
_REPLACEABLE = {
    'sampler': ('DefaultSampler', 'InfiniteSampler'),
    'collate_fn': ('pseudo_collate', 'default_collate'),
    'batch_sampler': (),
    'worker_init_fn': (),
    'num_batch_per_epoch': (),
}


def build_dataset(loader_cfg: Mapping[str, Any]) -> Any:
    if 'dataset' not in loader_cfg:
        raise ConfigError('A dataloader config needs dataset=dict(type=..., ...).')
    dataset = loader_cfg['dataset']
    if isinstance(dataset, Mapping):
        dataset = DATASETS.build(dataset)
    if hasattr(dataset, 'full_init'):
        dataset.full_init()
    return dataset


def custom_part(loader_cfg: Mapping[str, Any]) -> str | None:
    """The key, if any, that only torch's own sampling can honour."""
    for key, replaceable in _REPLACEABLE.items():
        value = loader_cfg.get(key)
        kind = value.get('type') if isinstance(value, Mapping) else value
        if value is not None and getattr(kind, '__name__', kind) not in replaceable:
            return key
    return None


def build_loader(loader_cfg: Mapping[str, Any], seed: int, training: bool) -> Any:
    """This rank's loader.

    In training, ranks share each batch. In evaluation they take whole batches in turn, so no
    sample is padded in, and each one's batch is the same for any number of ranks.
    """
    for key in loader_cfg:
        check_choice('A key of a dataloader', key, (*_OWN_KEYS, *_WORKER_KEYS, *_STOCK_KEYS))
    rank, world_size = get_dist_info()
    dataset = build_dataset(loader_cfg)
    batch_size = _global_batch_size(loader_cfg, world_size)
    if hasattr(dataset, 'make_loader'):
        loader = dataset.make_loader(batch_size or world_size, rank, world_size, training)
        if loader is not None:
            return loader
    options = {
        'num_workers': check_count('num_workers', loader_cfg.get('num_workers', 0), least=0),
        'pin_memory': torch.cuda.is_available() and loader_cfg.get('pin_memory', True),
        **{key: loader_cfg[key] for key in _WORKER_KEYS if key in loader_cfg},
    }
    if not training:
        stream = Stream(dataset, max((batch_size or 1) // world_size, 1), seed, shuffle=False)
        return StreamLoader(stream, steps=range(rank, len(stream), world_size), **options)

    if Source(dataset).triplet_shape is None:
        batch_size = batch_size or world_size
    elif loader_cfg.get('batch_size') == 1:
        batch_size = None  # mmdet's configs count one group as one sample
    shuffle = asks_to_shuffle(loader_cfg)
    last_batch = 'drop' if loader_cfg.get('drop_last') else 'balance'
    stream = Stream(dataset, batch_size, seed, rank, world_size, shuffle, last_batch)
    if stream.sampler.smallest_batch < world_size:
        raise ConfigError(
            f"An epoch's last batch has {stream.sampler.smallest_batch} sample(s) for {world_size} "
            'processes. Set train_dataloader.drop_last=True, or raise the batch size.'
        )
    return StreamLoader(stream, **options)


def _global_batch_size(loader_cfg: Mapping[str, Any], world_size: int) -> int | None:
    each, total = loader_cfg.get('batch_size'), loader_cfg.get('global_batch_size')
    if each is not None and total is not None:
        raise ConfigError(
            'A dataloader takes batch_size (for each process) or global_batch_size, not both. '
            'Set the other to None.'
        )
    if each is not None:
        return check_count('batch_size', each) * world_size
    return None if total is None else check_count('global_batch_size', total)
