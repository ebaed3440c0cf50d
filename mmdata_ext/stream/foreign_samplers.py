"""The edge to other libraries' samplers: run one, seeded, and note which rows it gives."""

from __future__ import annotations

import collections
import copy
import itertools
import json
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from mmengine.dataset import DefaultSampler
from mmengine.registry import Registry
from torch.utils import data

from ..errors import ConfigError, inform, suggest, warn
from ..keys import borrowed_globals, make_key, seed_globals
from .samplers import Sampler

_STEPS_AT_ONCE = 256
_STEPS_KEPT = 4096
_LONG_REPLAY = 20_000
_UNSHARED = (
    data.RandomSampler,
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
)


def resolved(registry: Registry, part: Any) -> Any:
    """A config with its ``type`` looked up now, while the right scope is the default."""
    if not isinstance(part, Mapping):
        return part
    settings = dict(part)
    with registry.switch_scope_and_registry(settings.pop('_scope_', None)) as scoped:
        name = settings.get('type')
        settings['type'] = scoped.get(name) if isinstance(name, str) else name
        if not callable(settings['type']):
            raise ConfigError(
                f'There is no {registry.name} of the type {name!r}. '
                f'{suggest(str(name), {*registry.module_dict, *scoped.module_dict})} '
                "Another library's needs its name in front, as in 'mmpretrain.RepeatAugSampler'."
            )
    return settings


def describe(part: Any) -> str:
    """The same on every rank and in every run, unless the part has changed."""
    if isinstance(part, Mapping):
        kind, settings = part['type'], {k: v for k, v in part.items() if k != 'type'}
    else:
        kind = type(part)
        settings = {
            name: value
            for name, value in getattr(part, '__dict__', {}).items()
            if isinstance(value, int | float | str)
            and not any(word in name for word in ('rank', 'epoch', 'num_samples'))
        }
    plain = json.dumps(settings, sort_keys=True, skipkeys=True, default=lambda _: '...')
    return f'{getattr(kind, "__name__", "")}({plain[1:-1]})'


def _nested(sampler: Any) -> Iterator[Any]:
    """A batch sampler, and the samplers inside it."""
    while sampler is not None:
        yield sampler
        sampler = getattr(sampler, 'sampler', None)


def _processes_known_to(sampler: Any) -> int | None:
    for part in _nested(sampler):
        for name in ('world_size', 'num_replicas', '_world_size', '_num_replicas'):
            if isinstance(count := getattr(part, name, None), int):
                return count
        if type(part) in _UNSHARED:
            return 1
    return None


def _build(part: Mapping[str, Any], **defaults: Any) -> Any:
    settings = {**defaults, **part}
    kind = settings.pop('type')
    try:
        return kind(**settings)
    except TypeError as error:
        raise ConfigError(
            f'Cannot build {describe(part)}: {error}. It is also given {" and ".join(defaults)}.'
        ) from error


class ForeignSampler(Sampler):
    """Anybody's sampler or batch sampler, as a function of (seed, step).

    Step *n* is the *n*-th batch that a fresh copy gives, over as many passes as that takes, with
    ``set_epoch`` called and the global generators seeded. A sampler may carry state from pass to
    pass, so reaching a step runs through the indices before it. No sample is read for that.

    ``parts`` are the sampler and the batch sampler, each an object, a resolved config or None.
    """

    def __init__(
        self,
        dataset: Any,
        parts: list[Any],
        batch_size: int | None,
        drop_last: bool,
        seed: int,
        rank: int,
        world_size: int,
    ) -> None:
        if parts[0] is None and isinstance(parts[1], Mapping):
            parts = [dict(type=DefaultSampler), parts[1]]
        self._parts, self._drop_last = parts, drop_last
        self._dataset, self.pool = dataset, len(dataset)
        self.description = ' in '.join(describe(part) for part in parts if part is not None)
        self._rank, self._world_size, self._stated_size = rank, world_size, batch_size
        self.smallest_batch, self._planned = world_size, 0
        self._rewind(seed)
        if self.splits_itself:
            self.description += f' on {world_size} processes'
        if self._known is None and world_size > 1:
            warn(
                f'{self.description} has no world_size or num_replicas. Unless it shares out the '
                'samples in some other way, the processes read the same ones.'
            )
        try:
            self.steps = len(self._batches)
        except TypeError:
            self.steps = self.first_pass_length()
        if not self.steps:
            raise self._empty()
        shares = world_size if self.splits_itself else 1
        self.batch_size = batch_size or len(self.indices(seed, 0)) * shares

    def indices(self, seed: int, step: int) -> np.ndarray:
        with borrowed_globals():  # also the lock, for Grain's threads
            if self._batches is None or seed != self._seed or step < self._planned - _STEPS_KEPT:
                self._rewind(seed)
            if step - self._planned > _LONG_REPLAY:
                inform(f'Running the sampler up to step {step}. No sample is read.')
            while step >= self._planned:
                self._plan_more()
            return self._recent[step - self._planned].copy()

    def first_pass_length(self) -> int:
        """The batches of one pass, which ``len`` may only estimate."""
        while self._first_pass is None:
            if self._planned > 100 * len(self._dataset) + _STEPS_AT_ONCE:
                raise ConfigError(f'{self.description} does not end, so it has no epoch to read.')
            self.indices(self._seed, self._planned)
        return self._first_pass

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), '_batches': None, '_pass': None, '_recent': None}

    def _rewind(self, seed: int) -> None:
        sampler, batch_sampler = self._parts
        with borrowed_globals():
            seed_globals(make_key(seed, 'sampler'))
            whole = not isinstance(batch_sampler, Mapping | None)
            if isinstance(sampler, Mapping) and not whole:
                made = _build(sampler, dataset=self._dataset, seed=seed)
            else:
                made = self._copy(batch_sampler if whole else sampler)
            self._learn_how_it_splits(made)
            self._batches: Any = made if whole else self._in_batches(made, batch_sampler)
        self._seed, self._planned, self._passes = seed, 0, 0
        self._first_pass: int | None = None
        self._pass: Iterator[Any] | None = None
        self._recent: collections.deque[np.ndarray] = collections.deque(maxlen=_STEPS_KEPT)

    def _copy(self, instance: Any) -> Any:
        """The user's object stays as it was given, so that there is a start to go back to."""
        try:
            return copy.deepcopy(instance, {id(self._dataset): self._dataset})
        except TypeError as error:  # it holds a generator, as endless samplers do
            if self._planned:
                raise ConfigError(
                    f'{self.description} cannot be copied ({error}), so it cannot go back to an '
                    'earlier step. Give it as a config: dict(type=..., ...).'
                ) from None
            return instance

    def _learn_how_it_splits(self, sampler: Any) -> None:
        self._known = _processes_known_to(sampler)
        if self._known not in (None, 1, self._world_size):
            raise ConfigError(
                f'The sampler is set up for {self._known} processes, but the Stream for '
                f'{self._world_size}. Give the Stream its rank and world_size.'
            )
        self.splits_itself = self._world_size > 1 and self._known != 1

    def _in_batches(self, sampler: Any, batch_sampler: Any) -> Any:
        assert self._stated_size is not None
        size = self._stated_size // (self._world_size if self.splits_itself else 1)
        if batch_sampler is None:
            return data.BatchSampler(sampler, size, self._drop_last)
        return _build(batch_sampler, sampler=sampler, batch_size=size)

    def _plan_more(self) -> None:
        # One that may not know the ranks should at least draw other rows on each.
        own = self._rank if self._known is None else 0
        seed_globals(make_key(self._seed, 'sampler', own, self._passes, self._planned))
        begins = self._pass is None
        if self._pass is None:
            for part in _nested(self._batches):
                if hasattr(part, 'set_epoch'):
                    part.set_epoch(self._passes)
            self._pass = iter(self._batches)
        batches = [self._as_array(batch) for batch in itertools.islice(self._pass, _STEPS_AT_ONCE)]
        if begins and not batches:
            raise self._empty()
        self._recent.extend(batches)
        self._planned += len(batches)
        if len(batches) < _STEPS_AT_ONCE:
            self._pass, self._passes = None, self._passes + 1
            self._first_pass = self._first_pass or self._planned

    def _as_array(self, batch: Any) -> np.ndarray:
        """Whole numbers, or objects if the dataset takes such indices as (row, size)."""
        batch, size = list(batch), len(self._dataset)
        if not batch:
            raise self._empty()
        try:
            indices = np.fromiter(map(operator.index, batch), np.int64)
        except TypeError:
            indices = np.fromiter(batch, object)
        else:
            if (outside := indices[(indices >= size) | (indices < -size)]).size:
                raise ConfigError(
                    f'{self.description} gave the index {outside[0]}, but there are {size} samples.'
                )
            indices %= size
        too_few = not self.splits_itself and len(indices) < self._world_size
        return np.resize(indices, self._world_size) if too_few else indices

    def _empty(self) -> ConfigError:
        return ConfigError(f'{self.description} gives no batch, or an empty one.')
