"""See through MMEngine's wrappers, to the datasets inside and a mapping of indices to them."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

import numpy as np
import torch
from mmengine.dataset import ClassBalancedDataset, RepeatDataset
from torch.utils.data import ConcatDataset

from ..core.batch import Batch, RowsDropped, concatenate, take_rows
from ..core.protocols import BatchSource, Traits
from ..errors import ConfigError, warn
from ..io.files import digest
from .foreign import adapt, initialised, require_map_style

_WRAPPERS = (ConcatDataset, RepeatDataset, ClassBalancedDataset)


def _flatten(dataset: Any) -> tuple[list[BatchSource], np.ndarray]:
    """The datasets inside the wrappers, and where each index lies in their concatenation."""
    if isinstance(dataset, ConcatDataset):
        leaves: list[BatchSource] = []
        positions = []
        for part in dataset.datasets:
            part_leaves, part_positions = _flatten(part)
            positions.append(part_positions + sum(map(len, leaves)))
            leaves += part_leaves
        return leaves, np.concatenate(positions)
    if isinstance(dataset, RepeatDataset):
        leaves, inner = _flatten(dataset.dataset)
        return leaves, np.tile(inner, dataset.times)
    if isinstance(dataset, ClassBalancedDataset):
        leaves, inner = _flatten(dataset.dataset)
        return leaves, inner[dataset.repeat_indices]
    return [adapt(dataset)], np.arange(len(dataset))


def facts_of(dataset: Any) -> dict[str, Any]:
    """The answers to ``'auto'``, also for a dataset with no random access."""
    return (Source(dataset) if isinstance(dataset, _WRAPPERS) else adapt(dataset)).facts()


def traits_of(dataset: Any) -> Traits:
    """What a dataset declares, also inside wrappers or with no random access."""
    wrapped = isinstance(dataset, _WRAPPERS)
    return Source(dataset).traits if wrapped else adapt(dataset).declared_traits()


class Source:
    """A dataset, seen as the ``leaves`` inside its wrappers.

    Attributes:
        positions: Where each index lies in the leaves' concatenation. None without a wrapper.
        traits: Those of the leaves together.
    """

    def __init__(self, dataset: Any) -> None:
        require_map_style(dataset)
        self.size = len(initialised(dataset))
        if not self.size:
            raise ConfigError(f'The {type(dataset).__name__} has no samples.')
        self.positions: np.ndarray | None
        self.leaves, self.positions = (
            _flatten(dataset) if isinstance(dataset, _WRAPPERS) else ([adapt(dataset)], None)
        )
        self._starts = np.cumsum([0, *map(len, self.leaves)])
        each = [leaf.declared_traits() for leaf in self.leaves]
        self.traits = _join_traits(each)
        self._identities = self._number_identities(each) if self.traits.has_identities else None

    def _number_identities(self, each: list[Traits]) -> np.ndarray:
        """A dense identity for each position. Sets share identities only if they say so."""
        if len(self.leaves) == 1:
            return self.leaves[0].read_column('class_index')
        spaces = [traits.identity_space or number for number, traits in enumerate(each)]
        space_of = np.repeat([spaces.index(space) for space in spaces], np.diff(self._starts))
        labels = np.concatenate([leaf.read_column('identity') for leaf in self.leaves])
        dense = np.unique(labels, return_inverse=True)[1]
        return np.unique(space_of * len(labels) + dense, return_inverse=True)[1]

    def column(self, name: str) -> np.ndarray:
        """One annotation column, for every index."""
        if name == 'class_index' and self._identities is not None:
            values = self._identities
        else:
            parts = [leaf.read_column(name) for leaf in self.leaves]
            if any(part is None for part in parts):
                raise ConfigError(f'This needs the column "{name}", which a dataset lacks.')
            values = np.concatenate(parts)
        return values if self.positions is None else values[self.positions]

    def locate(self, index: int) -> tuple[BatchSource, int]:
        position = index if self.positions is None else self.positions[index]
        leaf = np.searchsorted(self._starts, position, side='right') - 1
        return self.leaves[leaf], int(position - self._starts[leaf])

    def facts(self) -> dict[str, Any]:
        each = [leaf.facts() for leaf in self.leaves]
        facts = {name: value for own in reversed(each) for name, value in own.items()}
        for name in facts.keys() - {'num_classes'}:
            if any(own.get(name, facts[name]) != facts[name] for own in each):
                warn(f'The joined datasets differ in {name}. The model gets {facts[name]!r}.')
        if self._identities is not None:
            facts['num_classes'] = int(self._identities.max()) + 1
        elif counts := [own.get('num_classes', 0) for own in each if 'num_classes' in facts]:
            facts['num_classes'] = max(counts)
            self._warn_of_shared_labels(counts)
        return facts

    def _warn_of_shared_labels(self, counts: list[int]) -> None:
        for label in range(max(counts) if len(counts) > 1 else 0):
            names = {leaf.name_of_label(label) for leaf, n in zip(self.leaves, counts) if label < n}
            if len(names - {str(label)}) > 1:
                return warn(
                    f'In the joined datasets, the label {label} means {" and ".join(sorted(names))}'
                    ', which the model takes for one class. Give the datasets one class list.'
                )

    def fingerprint(self, version: int) -> str:
        parts = [leaf.fingerprint_as_of(version) for leaf in self.leaves]
        if version == 1:
            return digest(self.size, parts)
        in_order = self.positions is None or (self.positions == np.arange(self.size)).all()
        repeats = b'' if in_order else np.ascontiguousarray(self.positions, '<i8').data
        return digest(self.size, parts, hashlib.blake2b(repeats).hexdigest())

    def read(self, indices: np.ndarray, keys: np.ndarray) -> Batch:
        if self.positions is None:
            return self.leaves[0].read_batch(indices, keys)
        positions = self.positions[indices]
        owners = np.searchsorted(self._starts, positions, side='right') - 1
        parts = []
        for leaf in np.unique(owners):
            slots = np.flatnonzero(owners == leaf)
            rows = positions[slots] - self._starts[leaf]
            try:
                parts.append(self.leaves[leaf].read_batch(rows, keys[slots]))
            except RowsDropped as dropped:
                dropped.slots = slots[dropped.slots]
                raise
        batch = parts[0]
        if len(parts) > 1:
            batch = take_rows(concatenate(parts), np.argsort(np.argsort(owners, kind='stable')))
        _replace(batch, 'sample_idx', indices)
        if self._identities is not None:
            _replace(batch, 'class_index', self._identities[positions])
        return batch


def _join_traits(each: list[Traits]) -> Traits:
    if len({traits.triplet_shape for traits in each}) > 1:
        raise ConfigError('Give each of the concatenated datasets the same triplet_sampler.')
    return dataclasses.replace(
        each[0],
        has_identities=all(traits.has_identities for traits in each),
        draws_from_keys=len(each) == 1 and each[0].draws_from_keys,
        skip_broken=any(traits.skip_broken for traits in each),
        transforms=tuple(step for traits in each for step in traits.transforms),
    )


def _replace(batch: Batch, name: str, values: np.ndarray) -> None:
    if name in batch:
        column = batch[name]
        batch[name] = column.new_tensor(values) if torch.is_tensor(column) else values.copy()
