"""A dataset, inside any wrappers, as one source of batches."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..core.batch import Batch, RowsDropped, concatenate, take_rows
from ..core.protocols import BatchSource, Traits
from ..core.triplets import TripletShape
from ..datasets.base import TableDataset
from ..datasets.joined import WRAPPERS, Joined
from ..errors import ConfigError, warn
from ..storage.files import digest
from ..transforms.pipeline import run_seeded
from .foreign import adapt, initialised, require_map_style


def facts_of(dataset: Any) -> dict[str, Any]:
    """The answers to ``'auto'``, also for a dataset with no random access."""
    return (Source(dataset) if isinstance(dataset, WRAPPERS) else adapt(dataset)).facts()


def traits_of(dataset: Any) -> Traits:
    """What a dataset declares, also inside wrappers or with no random access."""
    wrapped = isinstance(dataset, WRAPPERS)
    return Source(dataset).traits if wrapped else adapt(dataset).declared_traits()


class Source:
    """A dataset, seen as the ``leaves`` inside its wrappers.

    Attributes:
        positions: Where each index lies in the leaves' concatenation. None without a wrapper.
        weights: How often an epoch draws each index. None without a ``MixedDataset``.
        classes: The names of a mix's labels. A leaf itself keeps its own numbering.
        traits: Those of the leaves together.
    """

    def __init__(self, dataset: Any) -> None:
        require_map_style(dataset)
        self.size = len(initialised(dataset))
        if not self.size:
            raise ConfigError(f'The {type(dataset).__name__} has no samples.')
        self._joined = joined = Joined(dataset)
        self.leaves = [adapt(leaf) for leaf in joined.leaves]
        self.positions, self.weights = joined.positions, joined.weights
        self.classes = joined.classes
        self.traits = _join_traits(
            [_completed(leaf, shape) for leaf, shape in zip(self.leaves, joined.triplet_shapes)]
        )

    def column(self, name: str, missing: int | None = None) -> np.ndarray:
        """One annotation for every index. ``missing`` stands in where a leaf has none."""
        parts = []
        for leaf, renumbering in zip(self.leaves, self._joined.renumberings):
            values = leaf.read_column(name)
            if values is None and missing is None:
                raise ConfigError(f'This needs the column "{name}", which a dataset lacks.')
            parts.append(
                np.full(len(leaf), missing) if values is None else renumbering.column(name, values)
            )
        values = np.concatenate(parts)
        return values if self.positions is None else values[self.positions]

    def owners(self) -> np.ndarray:
        """The number of each index's leaf."""
        if len(self.leaves) == 1:
            return np.zeros(self.size, np.int64)
        return self._joined.locate(np.arange(self.size))[0]

    def locate(self, index: int) -> tuple[BatchSource, int]:
        owner, row = self._joined.locate(index)
        return self.leaves[owner], int(row)

    def facts(self) -> dict[str, Any]:
        each = [leaf.facts() for leaf in self.leaves]
        facts = {name: value for own in reversed(each) for name, value in own.items()}
        for name in facts.keys() - {'num_classes', 'class_counts'}:
            if any(own.get(name, facts[name]) != facts[name] for own in each):
                warn(f'The joined datasets differ in {name}. The model gets {facts[name]!r}.')
        if self.traits.has_identities:
            facts['num_classes'] = int(self.column('class_index').max()) + 1
        elif self.classes:
            facts['num_classes'] = len(self.classes)
        elif counts := [own.get('num_classes', 0) for own in each if 'num_classes' in facts]:
            facts['num_classes'] = max(counts)
            self._warn_of_shared_labels(counts)
        if self.positions is not None:
            facts.pop('class_counts', None)
            if all('class_counts' in own for own in each):  # as often as an epoch draws them
                drawn = np.bincount(self.column('gt_label'), self.weights, facts['num_classes'])
                facts['class_counts'] = np.maximum(drawn.round(), drawn > 0).astype(int).tolist()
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
        if self.classes:
            parts.append(digest(self.classes))
        if version == 1:
            return digest(self.size, parts)
        in_order = self.positions is None or (self.positions == np.arange(self.size)).all()
        repeats = b'' if in_order else np.ascontiguousarray(self.positions, '<i8').data
        return digest(self.size, parts, hashlib.blake2b(repeats).hexdigest())

    def _by_leaf(self, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each leaf's number, its slots among the indices, and their rows in it."""
        owners, rows = self._joined.locate(indices)
        for owner in np.unique(owners):
            slots = np.flatnonzero(owners == owner)
            yield owner, slots, rows[slots]

    def expect(self, indices: np.ndarray, window: int | None) -> None:
        if self.positions is None:
            return self.leaves[0].expect_rows(indices, window)
        for owner, _, rows in self._by_leaf(indices):
            self.leaves[owner].expect_rows(rows, window)

    def read(self, indices: np.ndarray, keys: np.ndarray) -> Batch:
        if self.positions is None:
            return self.leaves[0].read_batch(indices, keys)
        parts, order = [], []
        for owner, slots, rows in self._by_leaf(indices):
            try:
                part = self.leaves[owner].read_batch(rows, keys[slots])
            except RowsDropped as dropped:
                dropped.slots = slots[dropped.slots]
                raise
            parts.append(self._joined.renumberings[owner].apply(part))
            order.append(slots)
        batch = parts[0]
        if len(parts) > 1:
            batch = take_rows(concatenate(parts), np.argsort(np.concatenate(order)))
        if (own := batch.get('sample_idx')) is not None:
            batch['sample_idx'] = (
                own.new_tensor(indices) if torch.is_tensor(own) else indices.copy()
            )
        return batch

    def read_items(self, indices: np.ndarray, keys: np.ndarray) -> list[Any]:
        """What ``dataset[index]`` gives, None included, which a collate function may expect."""
        boxed = run_seeded(lambda index: [self._joined.item(index)], indices.tolist(), keys)
        return [item for (item,) in boxed]


def _completed(leaf: BatchSource, shape: TripletShape | None) -> Traits:
    """A leaf's traits, with the triplets that a mix asks for."""
    traits = leaf.declared_traits()
    listens = type(leaf).expect_rows is not TableDataset.expect_rows
    return dataclasses.replace(
        traits,
        triplet_shape=shape or traits.triplet_shape,
        expects_rows=traits.expects_rows and listens,
    )


def _join_traits(each: list[Traits]) -> Traits:
    if len(each) == 1:
        return each[0]
    limits = [traits.rows_ahead for traits in each if traits.rows_ahead is not None]
    if len({traits.triplet_shape for traits in each}) > 1:
        raise ConfigError('Give each of the concatenated datasets the same triplet_sampler.')
    return dataclasses.replace(
        each[0],
        has_identities=all(traits.has_identities for traits in each),
        draws_from_keys=False,
        skip_broken=any(traits.skip_broken for traits in each),
        transforms=tuple(step for traits in each for step in traits.transforms),
        thread_safe=all(traits.thread_safe for traits in each),
        expects_rows=any(traits.expects_rows for traits in each),
        rows_ahead=min(limits, default=None),
    )
