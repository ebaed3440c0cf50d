"""Epochs that are no plain shuffle: rows drawn by weight, and kept to a window of shards."""

from __future__ import annotations

import functools
import hashlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from mmengine.registry import DATA_SAMPLERS
from torch.utils import data

from ..core.table import Groups
from ..datasets.source import Source
from ..errors import ConfigError, check_choice, check_count
from ..keys import make_key, permutation, spread, uniform
from ..registry import register

DRAW_OPTIONS = ('weights', 'balance_classes', 'epoch_size', 'shuffle_window')


def stated_draws(options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of ``Draws`` that are set among the options."""
    values = ((name, options.get(name)) for name in DRAW_OPTIONS)
    return {name: value for name, value in values if value is not None and value is not False}


def fractions(key: int, count: int) -> np.ndarray:
    return uniform(spread(key, np.arange(count)))


def apportion(key: int, expected: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Round each number up or down at random, keeping the total and, within 1, each stratum's."""
    counts = np.floor(expected).astype(np.int64)
    order = permutation(make_key(key, 0), len(expected))
    order = order[np.argsort(strata[order], kind='stable')]
    left = round(expected.sum()) - int(counts.sum())
    if left:
        ends = np.cumsum((expected - counts)[order])
        marks = (np.arange(left) + fractions(make_key(key, 1), 1)) * (ends[-1] / left)
        counts[order[np.searchsorted(ends, marks).clip(max=len(ends) - 1)]] += 1
    return counts


class Draws:
    """How often an epoch draws each index, and in what order. See ``Stream`` for the arguments.

    Attributes:
        weights: For each index, or None if all are drawn once.
        parts: Which set of a mix each index belongs to. Every stretch of an epoch has its shares.
        shards: Each index's shard, numbered through all the sets, or None without a window.
        size: The draws in an epoch.
    """

    def __init__(
        self,
        source: Source,
        weights: Any = None,
        balance_classes: bool | float = False,
        epoch_size: int | None = None,
        shuffle_window: int | None = None,
    ) -> None:
        self.size = source.size if epoch_size is None else check_count('epoch_size', epoch_size)
        owners = source.owners()
        self.parts = np.zeros_like(owners) if source.weights is None else owners
        self.window, self.shards = shuffle_window, None
        if shuffle_window is not None:
            check_count('shuffle_window', shuffle_window)
            shards = source.column('shard', missing=-1)
            if shards.dtype.kind not in 'iu' or (shards < 0).all():
                raise ConfigError(
                    'shuffle_window counts shards, but this data has none. Write them with '
                    '"mmdata pack", or leave shuffle_window out.'
                )
            self.shards = pairs(owners, shards)
        self.weights, self._strata = None, self.parts
        self._peers: Groups | None = None
        if weights is not None or balance_classes or epoch_size or source.weights is not None:
            self._weigh(source, weights, balance_classes)

    def _weigh(self, source: Source, stated: Any, balance: Any) -> None:
        if not isinstance(balance, numbers.Real) or not 0 <= float(balance) <= 1:
            raise ConfigError(
                f'balance_classes must be True, False or a power from 0 to 1, not {balance!r}.'
            )
        shares = np.ones(source.size) if source.weights is None else source.weights
        weights = shares * (1 if stated is None else _stated_weights(source, stated))
        if balance:
            self._strata = pairs(self.parts, _labels(source))
            totals = np.bincount(self._strata, weights)[self._strata]
            weights = weights / np.where(totals, totals, 1) ** float(balance)
        wanted, present = np.bincount(self.parts, shares), np.bincount(self.parts, weights)
        if ((wanted > 0) & (present == 0)).any():
            raise ConfigError('weights is 0 for every sample of a dataset, so none can be drawn.')
        scale = wanted * (self.size / wanted.sum()) / np.where(present, present, 1)
        self.weights = weights * scale[self.parts]

    def describe(self) -> str:
        """Differs when the draws would."""
        facts = []
        if self.weights is not None:
            facts.append(f'{self.size} draws by the weights {_digest(self.weights, "<f4")}')
        if self.shards is not None:
            facts.append(f'within {self.window} of the shards {_digest(self.shards, "<i8")}')
        return ', '.join(facts)

    def peers(self) -> Groups:
        """A dropped row is replaced from its own set and shard, and never by a weight of 0."""
        if self._peers is None:
            drawn = False if self.weights is None else self.weights > 0
            self._peers = Groups(2 * (self.parts if self.shards is None else self.shards) + drawn)
        return self._peers

    def epoch(self, key: int) -> np.ndarray:
        if self.weights is None:
            return self.order(make_key(key, 'order'), slice(None))
        counts = apportion(make_key(key, 'counts'), self.weights, self._strata)
        indices = np.arange(len(counts)).repeat(counts)
        return indices[self.order(make_key(key, 'order'), indices)]

    def order(self, key: int, indices: np.ndarray | slice) -> np.ndarray:
        """A permutation that shuffles within the window, and spreads each set evenly."""
        parts = self.parts[indices]
        shards = None if self.shards is None else self.shards[indices]
        if not parts.any():
            return self._shuffle(make_key(key, 0), len(parts), shards)
        moments = np.empty(len(parts))
        for part in np.flatnonzero(np.bincount(parts)).tolist():
            own = np.flatnonzero(parts == part)
            shuffle = self._shuffle(
                make_key(key, part), len(own), None if shards is None else shards[own]
            )
            places = np.arange(len(own)) + fractions(make_key(key, part, 2), len(own))
            moments[own[shuffle]] = places / len(own)
        return _sorting(moments)

    def _shuffle(self, key: int, count: int, shards: np.ndarray | None) -> np.ndarray:
        """Each row gets a time at which its shard is open. At each whole time, one shard closes
        and the next opens."""
        times = fractions(make_key(key, 0), count)
        if shards is not None and self.window is not None:
            present = np.flatnonzero(np.bincount(shards))
            place = np.zeros(present[-1] + 1, np.int64)
            place[present] = permutation(make_key(key, 1), len(present))
            end = max(len(present) - self.window, 0) + 1
            opens, closes = np.maximum(place - self.window + 1, 0), np.minimum(place + 1, end)
            times *= ((closes - opens) / end)[shards]
            times += (opens / end)[shards]
        return _sorting(times)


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


def _sorting(times: np.ndarray) -> np.ndarray:
    """A stable ``argsort`` of numbers from 0 to 1. With the places in the low bits, it is quick."""
    bits = len(times).bit_length()
    packed = (times * 2.0 ** (62 - bits)).astype(np.int64)
    packed <<= bits
    packed |= np.arange(len(times))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed


def pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A dense number for each distinct pair, in their sorted order."""
    second = _dense(second)
    return _dense(first * (second.max() + 1) + second) if first.any() else second


def _dense(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == 'i' and 0 <= values.min() <= values.max() <= len(values):
        return (np.cumsum(np.bincount(values) > 0) - 1)[values]  # a sort of millions takes seconds
    return np.unique(values, return_inverse=True)[1]


def _digest(values: np.ndarray, dtype: str) -> str:
    return hashlib.blake2b(np.ascontiguousarray(values, dtype).data, digest_size=6).hexdigest()


def _labels(source: Source) -> np.ndarray:
    labels = source.column('class_index' if source.traits.has_identities else 'gt_label')
    if labels.ndim != 1:
        raise ConfigError('Weighing classes needs one label for each sample.')
    return labels


def _stated_weights(source: Source, stated: Any) -> np.ndarray:
    if isinstance(stated, Mapping):
        stated = _weights_of_classes(source, {str(name): w for name, w in stated.items()})
    elif isinstance(stated, str):
        stated = source.column(stated)
    try:
        weights = np.asarray(stated, np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(f'weights must be numbers: {error}.') from None
    if weights.shape != (source.size,):
        raise ConfigError(
            f'weights needs a number for each of the {source.size} samples, not {weights.size}. '
            "It may also be a column's name, or a dict of class names and weights."
        )
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise ConfigError(
            f'Sample {bad[0]} has the weight {weights[bad[0]]}. Expected a number from 0 up.'
        )
    return weights


def _weights_of_classes(source: Source, by_name: dict[str, Any]) -> list[Any]:
    classes = pairs(source.owners(), _labels(source))
    places = map(source.locate, np.unique(classes, return_index=True)[1].tolist())
    labels = functools.cache(lambda part: part.read_column('gt_label'))
    names = [part.name_of_label(int(labels(part)[row])) for part, row in places]
    for name in by_name:
        check_choice('A class in weights', name, set(names))
    return np.array([by_name.get(name, 1) for name in names], object)[classes].tolist()
