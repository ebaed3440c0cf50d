"""Turn a dataloader config into a loader on a Stream."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from mmengine.dataset import pseudo_collate
from mmengine.dist import get_dist_info
from torch.utils.data import IterableDataset

from ..core.protocols import OwnLoaders
from ..datasets.foreign import adapt
from ..errors import ConfigError, check_choice, inform, warn
from ..registry import DATASETS, type_of
from ..stream import Stream, StreamLoader
from ..stream.config import (
    build_dataset,
    global_batch_size,
    has_foreign_part,
    stock_collate_of,
    stream_options,
)
from ..stream.draws import DRAW_OPTIONS, stated_draws
from ..stream.foreign_samplers import ForeignSampler
from ..stream.stream import as_function
from ..stream.workers import IDLE_OPTIONS, WORKER_OPTIONS
from ..transforms.stock import StockPipeline
from .history import datasets_in

_KEYS = (
    *('dataset', 'batch_size', 'global_batch_size', 'drop_last', 'shuffle', *DRAW_OPTIONS),
    *('sampler', 'batch_sampler', 'collate_fn', 'num_workers', 'pin_memory'),
    *(*WORKER_OPTIONS, *IDLE_OPTIONS, 'disable_subprocess_warning'),
)


def custom_part(loader_cfg: Mapping[str, Any]) -> str | None:
    """The key, if any, that only MMEngine's own loader can honour."""
    dataset = loader_cfg.get('dataset')
    kind = type_of(DATASETS, dataset) if isinstance(dataset, Mapping) else type(dataset)
    if isinstance(kind, type) and issubclass(kind, IterableDataset):
        return 'dataset'
    keys = ('num_batch_per_epoch', 'generator')
    return next((key for key in keys if loader_cfg.get(key) is not None), None)


def with_stock_collate(loader_cfg: Mapping[str, Any]) -> Mapping[str, Any]:
    """Beside a foreign part, a model expects MMEngine's default: lists, where we give columns."""
    names_sampler = any(loader_cfg.get(key) is not None for key in ('sampler', 'batch_sampler'))
    if names_sampler and loader_cfg.get('collate_fn') is None and has_foreign_part(loader_cfg):
        return {**loader_cfg, 'collate_fn': pseudo_collate}
    return loader_cfg


def build_loader(
    loader_cfg: Mapping[str, Any], seed: int, training: bool, kernels: bool = True
) -> Any:
    """This rank's loader.

    In training, ranks share each batch. In evaluation they take whole batches in turn, so no
    sample is padded in, and each one's batch is the same for any number of ranks. A sampler of
    anybody's that knows the ranks shares out the rows in its own way. With ``kernels``, stock
    transforms are replaced by their counterparts for batches.
    """
    for key in loader_cfg:
        check_choice('A key of a dataloader', key, _KEYS)
    if None not in (loader_cfg.get('batch_size'), loader_cfg.get('global_batch_size')):
        raise ConfigError(
            'A dataloader takes batch_size (for each process) or global_batch_size, not both. '
            'Set the other to None.'
        )
    rank, world_size = get_dist_info()
    dataset, batch_size = build_dataset(loader_cfg), global_batch_size(loader_cfg, world_size)
    chooses_rows = has_foreign_part(loader_cfg) or stated_draws(loader_cfg)
    if isinstance(dataset, OwnLoaders) and not chooses_rows:
        loader = dataset.make_loader(batch_size or world_size, rank, world_size, training)
        if loader is not None:
            return loader
    collate = stock_collate_of(loader_cfg)
    if kernels:
        _use_kernels(dataset, collate not in (None, pseudo_collate))
    options = {
        **{key: loader_cfg.get(key) for key in WORKER_OPTIONS},
        'num_workers': loader_cfg.get('num_workers', 0),
        'pin_memory': loader_cfg.get('pin_memory', True),
        'worker_init_fn': as_function(loader_cfg.get('worker_init_fn')),
    }
    stated = stream_options(loader_cfg, dataset, world_size, training)
    if not training:
        stream, steps = _evaluation(dataset, stated, batch_size, seed)
        stream.stock_collate = collate
        return StreamLoader(stream, steps=steps, **options)

    stated = {'last_batch': 'balance', **stated}
    stream = Stream(dataset, seed=seed, rank=rank, world_size=world_size, **stated)
    if stream.source.mixes and not stream.shuffle:
        raise ConfigError("A MixedDataset's weights draw at random, so they need shuffle=True.")
    stream.stock_collate = collate
    stream.require_rows_for_every_rank('train_dataloader.drop_last=True')
    return StreamLoader(stream, **options)


def _use_kernels(dataset: Any, stacks: bool) -> None:
    names: dict[str, None] = {}
    for part in datasets_in(dataset):
        adapt(part).use_kernels()
        if isinstance(pipeline := getattr(part, 'pipeline', None), StockPipeline):
            pipeline.stacks = stacks
            names |= dict.fromkeys(type(step).__name__ for step in pipeline.replaced)
    if names:
        inform(f'Running {", ".join(names)} on batches. replace_transforms=False turns that off.')


def _evaluation(
    dataset: Any, stated: dict[str, Any], batch_size: int | None, seed: int
) -> tuple[Stream, range]:
    rank, world_size = get_dist_info()
    each = max((batch_size or 1) // world_size, 1)
    if 'sampler' in stated:
        stream = Stream(dataset, seed=seed, rank=rank, world_size=world_size, **stated)
        if not stream.sampler.splits_itself and world_size > 1:
            stream = Stream(dataset, seed=seed, world_size=1, **{**stated, 'batch_size': each})
    else:
        collate_fn = stated.get('collate_fn')
        stream = Stream(dataset, each, seed, world_size=1, shuffle=False, collate_fn=collate_fn)
    sampler = stream.sampler
    steps = range(
        sampler.first_pass_length() if isinstance(sampler, ForeignSampler) else len(stream)
    )
    return stream, steps if stream.sampler.splits_itself else steps[rank::world_size]


class _SomeRows(Stream):
    rows: np.ndarray

    def indices(self, step: int) -> np.ndarray:
        return self.rows[step * self.batch_size : (step + 1) * self.batch_size]


def loader_of_rows(loader: Any, rows: np.ndarray, seed: int) -> StreamLoader:
    """One pass over some indices of a loader's dataset, in order. Ranks take batches in turn."""
    rank, world_size = get_dist_info()
    collate_fn = getattr(getattr(loader, 'stream', loader), 'collate_fn', None)
    size = getattr(loader, 'batch_size', None) or 1
    stream = _SomeRows(loader.dataset, size, seed, 0, 1, shuffle=False, collate_fn=collate_fn)
    stream.stock_collate = getattr(getattr(loader, 'stream', None), 'stock_collate', None)
    stream.rows, steps = rows, range(rank, -(-len(rows) // size), world_size)
    return StreamLoader(stream, getattr(loader, 'num_workers', 0), steps=steps)


def for_runner(loader_cfg: Mapping[str, Any], stage: str, seed: int, kernels: bool) -> Any:
    """A stage's loader, or its config if only MMEngine can build it."""
    if custom := custom_part(loader_cfg):
        warn(
            f"{stage}_dataloader.{custom} needs torch's own sampling: these batches are not read "
            'from a Stream, and resuming will not be exact.'
        )
        return loader_cfg
    return build_loader(with_stock_collate(loader_cfg), seed, stage == 'train', kernels)
