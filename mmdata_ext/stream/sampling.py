"""Which sampler a Stream's arguments stand for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from mmengine.registry import DATA_SAMPLERS
from torch.utils import data

from ..core.table import Groups
from ..core.triplets import TripletShape
from ..datasets.source import Source
from ..errors import ConfigError, check_count
from ..keys import make_key
from ..registry import register
from .draws import Draws
from .foreign_samplers import ForeignSampler, resolved
from .samplers import RowSampler, Sampler, SubsetSampler, TripletSampler
from .triplet_draws import WeightedTripletSampler, WindowTripletSampler

DRAW_OPTIONS = ('weights', 'balance_classes', 'epoch_size', 'shuffle_window')


def stated_draws(options: Mapping[str, Any]) -> dict[str, Any]:
    values = {name: options.get(name) for name in DRAW_OPTIONS}
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }


@register(DATA_SAMPLERS.children['mmdata_ext'])
class WeightedSampler(data.Sampler):
    """A ``Stream``'s draws as a torch sampler, for the stock ``Runner`` or under a batch sampler.

    It follows a ``MixedDataset``'s shares. Like ``DefaultSampler``, it gives each rank its part,
    and needs ``set_epoch``.

    Args:
        dataset: Any map-style dataset.
        seed: The same on every rank. By default they agree on one.
        **draws: ``weights``, ``balance_classes``, ``epoch_size`` and ``shuffle_window``, as for
            ``Stream``.
    """

    def __init__(self, dataset: Any, seed: int | None = None, **draws: Any) -> None:
        source = Source(dataset)
        if source.traits.triplet_shape:
            raise ConfigError(
                'WeightedSampler cannot draw for a triplet_sampler. Leave it out: a Stream weighs '
                'triplets by itself.'
            )
        for mix in source.mixes:
            mix.shares_are_heeded = True
        self.dataset, self._draws = dataset, Draws(source, **draws)
        self.seed, self.epoch = sync_random_seed() if seed is None else seed, 0
        self.rank, self.world_size = get_dist_info()

    def __len__(self) -> int:
        return -(-self._draws.size // self.world_size)

    def __iter__(self) -> Iterator[int]:
        rows = self._draws.epoch(make_key(self.seed, self.epoch, 0))
        rows = np.resize(rows, len(self) * self.world_size)
        return iter(rows[self.rank :: self.world_size].tolist())

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


class Request(NamedTuple):
    """The arguments of ``Stream`` that choose the rows."""

    batch_size: int | None
    shuffle: bool
    last_batch: str
    draws: Mapping[str, Any]
    sampler: Any
    batch_sampler: Any


def make_sampler(request: Request, source: Source, seed: int, rank: int, ranks: int) -> Sampler:
    """The sampler for a request, which is known to suit so many ranks."""
    size, shuffle, last_batch, stated, sampler, batch_sampler = request
    if sampler is not None or batch_sampler is not None:
        parts = [resolved(DATA_SAMPLERS, part) for part in (sampler, batch_sampler)]
        is_whole = not isinstance(batch_sampler, Mapping | None)
        inner = getattr(batch_sampler, 'sampler', None) if is_whole else parts[0]
        kind = inner['type'] if isinstance(inner, Mapping) else type(inner)
        if stated or (source.mixes and kind is not WeightedSampler):
            raise ConfigError(
                f'{next(iter(stated), "MixedDataset")} and a sampler cannot both choose the rows. '
                'Leave the sampler out. Under a batch_sampler, use '
                "sampler=dict(type='mmdata_ext.WeightedSampler', ...)."
            )
        size = None if is_whole else _shared(size, ranks)
        return ForeignSampler(source, parts, size, last_batch == 'drop', seed, rank, ranks)
    if stated and not shuffle:
        raise ConfigError(f'{next(iter(stated))} draws at random, so it needs shuffle=True.')
    draws = Draws(source, **stated) if shuffle and (stated or source.mixes) else None
    shape = source.traits.triplet_shape
    if shape is None:
        reorders = shuffle and (draws is not None or not source.traits.draws_from_keys)
        rows = RowSampler(source.size, _shared(size, ranks), reorders, last_batch, draws)
        rows.description = draws.describe() if draws else shuffle
        return rows
    if size not in (None, shape.size):
        raise ConfigError(
            f'triplet_sampler makes a global batch of {shape.num_ids} × {shape.ins_per_id} = '
            f'{shape.size}, not {size}. Leave the batch size out.'
        )
    if not shuffle:
        raise ConfigError('triplet_sampler draws at random. To read in order, set it to None.')
    triplets = _triplet_sampler(source, shape, draws, ranks)
    notes = [draws.describe()] if draws else []
    triplets.description = ', '.join(notes + ['across cameras'] * shape.across_cameras) or True
    return triplets


def _shared(batch_size: int | None, ranks: int) -> int:
    size = check_count('batch_size', batch_size)
    if size % ranks:
        lower = size - size % ranks
        raise ConfigError(
            f'{ranks} processes cannot share a global batch of {size} evenly. '
            f'Use {f"{lower} or " if lower else ""}{lower + ranks}.'
        )
    return size


def _triplet_sampler(
    source: Source, shape: TripletShape, draws: Draws | None, ranks: int
) -> Sampler:
    weights = None if draws is None else draws.weights
    identities, rows = source.column('class_index'), np.arange(source.size)
    if source.positions is not None:
        # A wrapper may list one image many times, and a group must not hold it twice.
        _, rows, image = np.unique(source.positions, return_index=True, return_inverse=True)
        weights = None if weights is None else np.bincount(image, weights)
    if weights is not None:
        rows, weights = rows[weights > 0], weights[weights > 0]
    groups = Groups(identities[rows])
    shape.check(len(groups), ranks)
    cameras = source.column('camera', missing=-1)[rows] if shape.across_cameras else None
    if cameras is not None and (cameras == cameras[0]).all():
        raise ConfigError(
            'triplet_sampler has across_cameras=True, but the data names no cameras, or only '
            'one. Give the list a camera column, or leave across_cameras out.'
        )
    if draws is None or weights is None:
        sampler = TripletSampler(groups, shape, cameras)
    else:
        sampler = WeightedTripletSampler(groups, shape, cameras, draws, rows, weights)
    if draws is not None and draws.shards is not None:
        sampler = WindowTripletSampler(sampler, cameras, draws, rows)
    if source.positions is None and weights is None:
        sampler.pool = groups
        return sampler
    repeats = source.size / len(rows) if weights is None else 1
    return SubsetSampler(sampler, rows, repeats, Groups(identities))
