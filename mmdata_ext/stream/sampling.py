"""Which sampler a Stream's arguments stand for."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from mmengine.registry import DATA_SAMPLERS
from torch.utils import data

from ..core.protocols import Sampler
from ..core.redraw import Pool
from ..core.table import Groups
from ..core.triplets import TripletShape
from ..datasets.source import Source
from ..errors import ConfigError, check_count
from ..keys import make_key
from ..registry import register
from .draws import Draws
from .foreign_samplers import ForeignSampler, resolved
from .samplers import RowSampler, TripletSampler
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


class Sampling:
    """A stream's sampler, and what follows from it. :meth:`for_rank` completes it.

    Attributes:
        rows: The dataset's index for each of the sampler's, if they differ.
        pool: What a dropped row is replaced from.
        window: The shards in use at a time, or None if any may be.
        description: Differs when the order would. For a plain shuffle or none, True or False.
    """

    sampler: Sampler

    def __init__(
        self,
        dataset: Any,
        source: Source,
        batch_size: int | None,
        shuffle: bool,
        last_batch: str,
        draws: Mapping[str, Any],
        sampler: Any,
        batch_sampler: Any,
    ) -> None:
        self._dataset, self._source = dataset, source
        self._batch_size, self._last_batch = batch_size, last_batch
        self._foreign = [resolved(DATA_SAMPLERS, part) for part in (sampler, batch_sampler)]
        self.is_foreign = sampler is not None or batch_sampler is not None
        self.splits_itself = False
        self.rows: np.ndarray | None = None
        self.pool: Pool = source.size
        self.description: bool | str = shuffle
        draws = stated_draws(draws)
        self.window = draws.get('shuffle_window') if shuffle else 1
        self._repeats = 1.0
        if self.is_foreign:
            self._check_foreign(draws)
            return
        if draws and not shuffle:
            raise ConfigError(f'{next(iter(draws))} draws at random, so it needs shuffle=True.')
        drawn = shuffle and (draws or source.weights is not None)
        self._choose(shuffle, Draws(source, **draws) if drawn else None)

    @property
    def steps(self) -> int:
        return round(len(self.sampler) * self._repeats)

    def for_rank(self, seed: int, rank: int, world_size: int) -> Sampling:
        """A copy that is known to suit so many processes."""
        own, size = copy.copy(self), self._batch_size
        if self._source.traits.triplet_shape and not self.is_foreign:
            self._source.traits.triplet_shape.check(self._identities, world_size)
        elif size is not None and size % world_size:
            lower = size - size % world_size
            raise ConfigError(
                f'{world_size} processes cannot share a global batch of {size} evenly. '
                f'Use {f"{lower} or " if lower else ""}{lower + world_size}.'
            )
        if self.is_foreign:
            sampler, batch_sampler = self._foreign
            dropping = self._last_batch == 'drop'
            own.sampler = foreign = ForeignSampler(
                self._dataset, sampler, batch_sampler, size, dropping, seed, rank, world_size
            )
            own.splits_itself, own.description = foreign.splits_itself, foreign.describe()
        return own

    def _check_foreign(self, draws: Mapping[str, Any]) -> None:
        sampler, batch_sampler = self._foreign
        if isinstance(batch_sampler, Mapping | None):
            check_count('batch_size', self._batch_size)
        else:
            sampler, self._batch_size = getattr(batch_sampler, 'sampler', None), None
        kind = sampler['type'] if isinstance(sampler, Mapping) else type(sampler)
        if draws or (self._source.weights is not None and kind is not WeightedSampler):
            raise ConfigError(
                f'{next(iter(draws), "MixedDataset")} and a sampler cannot both choose the rows. '
                'Leave the sampler out. Under a batch_sampler, use '
                "sampler=dict(type='mmdata_ext.WeightedSampler', ...)."
            )

    def _choose(self, shuffle: bool, draws: Draws | None) -> None:
        source, shape = self._source, self._source.traits.triplet_shape
        if draws is not None:
            self.description = draws.describe()
        if shape is None:
            size, rows, draw = check_count('batch_size', self._batch_size), source.size, None
            if draws is None:
                shuffle = shuffle and not source.traits.draws_from_keys
            else:
                rows, draw, self.pool = draws.size, draws.epoch, draws.peers
            self.sampler = RowSampler(rows, size, shuffle, self._last_batch, draw)
            return
        if self._batch_size not in (None, shape.size):
            raise ConfigError(
                f'triplet_sampler makes a global batch of {shape.num_ids} × {shape.ins_per_id} = '
                f'{shape.size}, not {self._batch_size}. Leave the batch size out.'
            )
        if not shuffle:
            raise ConfigError('triplet_sampler draws at random. To read in order, set it to None.')
        self.sampler = self._triplets(shape, draws)
        if shape.across_cameras:
            self.description = f'{draws.describe()}, across cameras' if draws else 'across cameras'

    def _triplets(self, shape: TripletShape, draws: Draws | None) -> Sampler:
        source, weights = self._source, None if draws is None else draws.weights
        identities, rows = source.column('class_index'), np.arange(source.size)
        self.pool = groups = Groups(identities)
        if source.positions is not None:
            # A wrapper may list one image many times, and a group must not hold it twice.
            _, rows, image = np.unique(source.positions, return_index=True, return_inverse=True)
            if weights is None:
                self._repeats = source.size / len(rows)
            else:
                weights = np.bincount(image, weights)
        if weights is not None:
            rows, weights = rows[weights > 0], weights[weights > 0]
        if source.positions is not None or weights is not None:
            self.rows, groups = rows, Groups(identities[rows])
        self._identities = len(groups)
        shape.check(len(groups))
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
        if draws is None or draws.shards is None:
            return sampler
        return WindowTripletSampler(sampler, cameras, draws, rows)
