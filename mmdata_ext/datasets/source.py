"""A dataset, inside any wrappers, as one source of batches."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmengine.dataset import ClassBalancedDataset, RepeatDataset
from torch.utils.data import ConcatDataset, IterableDataset

from ..core.batch import Batch, RowsDropped, concatenate, take_rows
from ..core.protocols import Traits
from ..core.triplets import TripletShape
from ..errors import ConfigError
from ..storage.files import digest
from .base import TableDataset
from .foreign import BatchSource, ForeignDataset, adapt, classes_of, initialised
from .labels import Renumbering, align_classes, number_identities, refuse_clashes

WRAPPERS = (ConcatDataset, RepeatDataset, ClassBalancedDataset)


def facts_of(dataset: Any) -> dict[str, Any]:
    """The answers to ``'auto'``, also for a dataset with no random access."""
    return (Source(dataset) if isinstance(dataset, WRAPPERS) else adapt(dataset)).facts()


def traits_of(dataset: Any) -> Traits:
    """What a dataset declares, also inside wrappers or with no random access."""
    wrapped = isinstance(dataset, WRAPPERS)
    return Source(dataset).traits if wrapped else adapt(dataset).declared_traits()


class Mix(ConcatDataset):
    """Datasets end to end, and the share of the draws that each is to have."""

    shares: np.ndarray
    triplet_shape: TripletShape | None = None
    shares_are_heeded = False


class Source:
    """The datasets inside any wrappers, with one index and one numbering of their labels.

    Attributes:
        datasets: Those inside the wrappers.
        parts: The same, each behind one interface. :meth:`by_part` says which rows they give.
        mixes: The wrappers that are a ``MixedDataset``.
        positions: Where each index lies in the parts' concatenation. None without a wrapper.
        weights: How often an epoch draws each index. None without a mix.
        classes: The names of a mix's labels. A part itself keeps its own numbering.
        renumberings: What each part's labels become.
    """

    def __init__(self, dataset: Any) -> None:
        name = type(dataset).__name__
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, '__getitem__'):
            raise ConfigError(f'A Stream needs a map-style dataset, not a {name}.')
        self.dataset, self.size = dataset, len(initialised(dataset))
        if not self.size:
            raise ConfigError(f'The {name} has no samples.')
        self.datasets: list[Any] = []
        self.mixes: list[Mix] = []
        self._shapes: list[TripletShape | None] = []  # what a mix asks of each part
        self.positions: np.ndarray | None = None
        self.weights: np.ndarray | None = None
        if isinstance(dataset, WRAPPERS):
            self.positions, weights = self._unwrap(dataset, None)
            self.weights = weights if self.mixes else None
        else:
            self.datasets, self._shapes = [dataset], [None]
        self.parts = list(map(adapt, self.datasets))
        self._starts = np.cumsum([0, *map(len, self.parts)])
        self.classes: list[str] = []
        self.renumberings = [Renumbering() for _ in self.parts]
        if self.mixes or len(self.parts) > 1:
            self._number_labels(dataset)

    def _unwrap(self, dataset: Any, shape: TripletShape | None) -> tuple[np.ndarray, np.ndarray]:
        """Collect the datasets inside, and return the position and the weight of each index."""
        if isinstance(dataset, RepeatDataset):
            positions, weights = self._unwrap(dataset.dataset, shape)
            return np.tile(positions, dataset.times), np.tile(weights, dataset.times)
        if isinstance(dataset, ClassBalancedDataset):
            positions, weights = self._unwrap(dataset.dataset, shape)
            return positions[dataset.repeat_indices], weights[dataset.repeat_indices]
        if not isinstance(dataset, ConcatDataset):
            start = sum(map(len, self.datasets))
            self.datasets.append(dataset)
            self._shapes.append(shape)
            return start + np.arange(len(dataset)), np.ones(len(dataset))
        totals: Any = [len(part) for part in dataset.datasets]  # type: ignore[arg-type]
        if isinstance(dataset, Mix):
            self.mixes.append(dataset)
            shape, totals = shape or dataset.triplet_shape, dataset.shares * len(dataset)
        places, each = zip(*(self._unwrap(part, shape) for part in dataset.datasets))
        scaled = [own * (total / (own.sum() or 1)) for own, total in zip(each, totals)]
        return np.concatenate(places), np.concatenate(scaled)

    def _number_labels(self, dataset: Any) -> None:
        identified = [part.declared_traits().has_identities for part in self.parts]
        if all(identified):
            if len(self.parts) > 1:
                self.renumberings = number_identities(self.parts)
        elif any(identified):
            raise ConfigError(
                f'Joined datasets cannot mix identities (set {identified.index(True)}) with other '
                f'labels (set {identified.index(False)}). Read all the sets with ReIDDataset, or '
                'none of them.'
            )
        elif not self.mixes:
            refuse_clashes(self.datasets)
        elif any(self._shapes):
            raise ConfigError('triplet_sampler needs sets of identities, such as ReIDDataset.')
        else:
            self.classes, self.renumberings = align_classes(self.datasets, classes_of(dataset))

    @functools.cached_property
    def traits(self) -> Traits:
        """Those of the parts together."""
        each = [part.declared_traits() for part in self.parts]
        _ = [part.pixels for part in self.parts if isinstance(part, ForeignDataset)]  # before forks
        shapes = {shape or own.triplet_shape for shape, own in zip(self._shapes, each)}
        if len(shapes) > 1:
            raise ConfigError('Give each of the concatenated datasets the same triplet_sampler.')
        limits = [own.rows_ahead for own in each if own.rows_ahead is not None]
        return dataclasses.replace(
            each[0],
            triplet_shape=shapes.pop(),
            has_identities=all(own.has_identities for own in each),
            draws_from_keys=len(each) == 1 and each[0].draws_from_keys,
            skip_broken=any(own.skip_broken for own in each),
            transforms=tuple(step for own in each for step in own.transforms),
            thread_safe=all(own.thread_safe for own in each),
            expects_rows=any(own.expects_rows for own in each),
            rows_ahead=min(limits, default=None),
        )

    def column(self, name: str, missing: int | None = None) -> np.ndarray:
        """One annotation for every index. ``missing`` stands in where a part has none."""
        columns = []
        for part, renumbering in zip(self.parts, self.renumberings):
            values = part.read_column(name)
            if values is None and missing is None:
                raise ConfigError(f'This needs the column "{name}", which a dataset lacks.')
            columns.append(
                np.full(len(part), missing) if values is None else renumbering.column(name, values)
            )
        values = np.concatenate(columns)
        return values if self.positions is None else values[self.positions]

    def find(self, indices: Any) -> tuple[Any, Any]:
        """The number of each index's part, and its row there."""
        positions = indices if self.positions is None else self.positions[indices]
        owners = np.searchsorted(self._starts, positions, side='right') - 1
        return owners, positions - self._starts[owners]

    def owners(self) -> np.ndarray:
        """The number of each index's part."""
        if len(self.parts) == 1:
            return np.zeros(self.size, np.int64)
        return self.find(np.arange(self.size))[0]

    def locate(self, index: int) -> tuple[BatchSource, int]:
        owner, row = self.find(index)
        return self.parts[owner], int(row)

    def facts(self) -> dict[str, Any]:
        each = [part.facts() for part in self.parts]
        facts = {name: value for own in reversed(each) for name, value in own.items()}
        for name in facts.keys() - {'num_classes', 'class_counts'}:
            if others := [own[name] for own in each if own.get(name, facts[name]) != facts[name]]:
                raise ConfigError(
                    f'The joined datasets differ in {name}: {facts[name]!r} and {others[0]!r}. '
                    'One model cannot take both, so give them the same.'
                )
        if self.traits.has_identities:
            facts['num_classes'] = int(self.column('class_index').max()) + 1
        elif 'num_classes' in facts:
            facts['num_classes'] = len(self.classes) or max(f.get('num_classes', 0) for f in each)
        if self.positions is not None:
            facts.pop('class_counts', None)
            if all('class_counts' in own for own in each):  # as often as an epoch draws them
                drawn = np.bincount(self.column('gt_label'), self.weights, facts['num_classes'])
                facts['class_counts'] = np.maximum(drawn.round(), drawn > 0).astype(int).tolist()
        return facts

    def fingerprint(self, version: int) -> str:
        each = [part.fingerprint_as_of(version) for part in self.parts]
        if self.classes:
            each.append(digest(self.classes))
        if version == 1:
            return digest(self.size, each)
        in_order = self.positions is None or (self.positions == np.arange(self.size)).all()
        repeats = b'' if in_order else np.ascontiguousarray(self.positions, '<i8').data
        return digest(self.size, each, hashlib.blake2b(repeats).hexdigest())

    def by_part(self, indices: Any = None) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each part that ``indices`` reach: its number, its slots among them, and its rows.

        Without ``indices``, the slots are the indices of the whole dataset.
        """
        owners, rows = self.find(np.arange(self.size) if indices is None else indices)
        for owner in np.unique(owners).tolist():
            slots = np.flatnonzero(owners == owner)
            yield owner, slots, rows[slots]

    def expect_rows(self, indices: np.ndarray, window: int | None) -> None:
        for owner, _, rows in self.by_part(indices):
            if isinstance(part := self.parts[owner], TableDataset):
                part.expect_rows(rows, window)

    def read_batch(self, indices: np.ndarray, keys: np.ndarray) -> Batch:
        if self.positions is None:
            return self.parts[0].read_batch(indices, keys)
        batches, order = [], []
        for owner, slots, rows in self.by_part(indices):
            try:
                batch = self.parts[owner].read_batch(rows, keys[slots])
            except RowsDropped as dropped:
                dropped.slots = slots[dropped.slots]
                raise
            batches.append(self.renumberings[owner].apply(batch))
            order.append(slots)
        batch = batches[0]
        if len(batches) > 1:
            batch = take_rows(concatenate(batches), np.argsort(np.concatenate(order)))
        if (own := batch.get('sample_idx')) is not None:
            batch['sample_idx'] = (
                own.new_tensor(indices) if torch.is_tensor(own) else indices.copy()
            )
        return batch

    def item(self, index: Any) -> Any:
        """What the index's own dataset gives for it, with the labels numbered anew."""
        if self.positions is None:
            return self.datasets[0][index]
        owner, row = self.find(index)
        item = self.datasets[owner][int(row)]
        return None if item is None else self.renumberings[owner].apply(item)
