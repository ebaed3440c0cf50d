"""Read batches from any map-style dataset, through MMEngine's wrappers."""

from __future__ import annotations

from typing import Any

import numpy as np
from mmengine.dataset import ClassBalancedDataset, RepeatDataset
from torch.utils.data import ConcatDataset, IterableDataset

from ..datasets.base import TableDataset
from ..datasets.triplets import TripletShape
from ..errors import ConfigError
from ..io.files import digest
from ..transforms.batch import Batch, RowsDropped, concatenate, from_rows, take_rows
from ..transforms.pipeline import run_seeded

_WRAPPERS = (ConcatDataset, RepeatDataset, ClassBalancedDataset)


def _flatten(dataset: Any) -> tuple[list[Any], np.ndarray]:
    """The datasets inside the wrappers, and where each index lies in their concatenation."""
    if isinstance(dataset, ConcatDataset):
        leaves: list[Any] = []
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
    return [dataset], np.arange(len(dataset))


def _reads_batches(leaf: Any) -> bool:
    owner = next(cls for cls in type(leaf).__mro__ if '__getitem__' in vars(cls))
    return isinstance(leaf, TableDataset) and owner.__module__.startswith(
        ('mmdata_ext.', 'mmengine.')
    )


class Source:
    """A dataset, seen as the ``leaves`` inside its wrappers and a mapping of indices to them."""

    def __init__(self, dataset: Any) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, '__getitem__'):
            raise ConfigError(
                f'A Stream needs a map-style dataset, not a {type(dataset).__name__}.'
            )
        if hasattr(dataset, 'full_init'):
            dataset.full_init()
        self.size = len(dataset)
        if not self.size:
            raise ConfigError(f'The {type(dataset).__name__} has no samples.')
        self.positions: np.ndarray | None
        self.leaves, self.positions = (
            _flatten(dataset) if isinstance(dataset, _WRAPPERS) else ([dataset], None)
        )
        self._starts = np.cumsum([0, *map(len, self.leaves)])
        self._batched = [_reads_batches(leaf) for leaf in self.leaves]
        self._identities = self._number_identities()

    def _number_identities(self) -> np.ndarray | None:
        """A dense identity for each position. Sets share identities only if they say so."""
        if not all(hasattr(leaf, 'identity_space') for leaf in self.leaves):
            return None
        if len(self.leaves) == 1:
            return self.leaves[0].table.groups.of_row
        spaces = [leaf.identity_space or number for number, leaf in enumerate(self.leaves)]
        space_of = np.repeat([spaces.index(space) for space in spaces], np.diff(self._starts))
        labels = np.concatenate([leaf.identity_labels() for leaf in self.leaves])
        dense = np.unique(labels, return_inverse=True)[1]
        return np.unique(space_of * len(labels) + dense, return_inverse=True)[1]

    @property
    def triplet_shape(self) -> TripletShape | None:
        shapes = {getattr(leaf, 'triplet_shape', None) for leaf in self.leaves}
        if len(shapes) > 1:
            raise ConfigError('Give each of the concatenated datasets the same triplet_sampler.')
        return shapes.pop()

    def column(self, name: str) -> np.ndarray:
        """One annotation column, for every index."""
        if name == 'class_index' and self._identities is not None:
            values = self._identities
        else:
            values = np.concatenate([leaf.table.column(name) for leaf in self.leaves])
        return values if self.positions is None else values[self.positions]

    def locate(self, index: int) -> tuple[Any, int]:
        position = index if self.positions is None else self.positions[index]
        leaf = np.searchsorted(self._starts, position, side='right') - 1
        return self.leaves[leaf], int(position - self._starts[leaf])

    def facts(self) -> dict[str, Any]:
        first = self.leaves[0]
        facts = first.facts() if hasattr(first, 'facts') else {}
        if self._identities is not None:
            facts['num_classes'] = int(self._identities.max()) + 1
        elif not facts and (classes := getattr(first, 'metainfo', {}).get('classes')):
            facts['num_classes'] = len(classes)
        return facts

    def fingerprint(self) -> str:
        parts = [
            leaf.fingerprint() if hasattr(leaf, 'fingerprint') else len(leaf)
            for leaf in self.leaves
        ]
        return digest(self.size, parts)

    def read(self, indices: np.ndarray, keys: np.ndarray) -> Batch:
        if self.positions is None:
            return self._read_leaf(0, indices, keys)
        positions = self.positions[indices]
        owners = np.searchsorted(self._starts, positions, side='right') - 1
        parts = []
        for leaf in np.unique(owners):
            slots = np.flatnonzero(owners == leaf)
            try:
                parts.append(
                    self._read_leaf(leaf, positions[slots] - self._starts[leaf], keys[slots])
                )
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

    def _read_leaf(self, number: int, rows: np.ndarray, keys: np.ndarray) -> Batch:
        leaf = self.leaves[number]
        if self._batched[number]:
            return leaf.prepare_batch(rows, keys)
        return from_rows(run_seeded(leaf.__getitem__, rows.tolist(), keys))


def _replace(batch: Batch, name: str, values: np.ndarray) -> None:
    if name in batch:
        column = batch[name]
        batch[name] = column.new_tensor(values) if hasattr(column, 'new_tensor') else values.copy()
