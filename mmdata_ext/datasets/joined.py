"""See through wrappers, to the datasets inside and a mapping of indices to them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from mmengine.dataset import ClassBalancedDataset, RepeatDataset
from torch.utils.data import ConcatDataset

from ..core.triplets import TripletShape
from ..errors import ConfigError
from .base import TableDataset
from .labels import Renumbering, align_classes, classes_of, number_identities

WRAPPERS = (ConcatDataset, RepeatDataset, ClassBalancedDataset)


class Mix(ConcatDataset):
    """Datasets end to end, and the share of the draws that each is to have."""

    shares: np.ndarray
    triplet_shape: TripletShape | None = None
    shares_are_heeded = False


def heed_shares(dataset: Any) -> None:
    """Tell the mixes inside that a sampler follows their shares, so that they do not warn."""
    if isinstance(dataset, Mix):
        dataset.shares_are_heeded = True
    if isinstance(dataset, WRAPPERS):
        for part in dataset.datasets if isinstance(dataset, ConcatDataset) else [dataset.dataset]:
            heed_shares(part)


class _Flat(NamedTuple):
    leaves: list[Any]
    shapes: list[TripletShape | None]  # what a mix around each leaf asks for
    positions: np.ndarray
    weights: np.ndarray | None


def _flatten(dataset: Any) -> _Flat:
    if isinstance(dataset, ConcatDataset):
        return _flatten_parts(dataset)
    if isinstance(dataset, RepeatDataset | ClassBalancedDataset):
        inner = _flatten(dataset.dataset)
        if isinstance(dataset, RepeatDataset):
            picked = np.tile(np.arange(len(inner.positions)), dataset.times)
        else:
            picked = np.asarray(dataset.repeat_indices)
        weights = None if inner.weights is None else inner.weights[picked]
        return inner._replace(positions=inner.positions[picked], weights=weights)
    return _Flat([dataset], [None], np.arange(len(dataset)), None)


def _flatten_parts(dataset: ConcatDataset) -> _Flat:
    parts = [_flatten(part) for part in dataset.datasets]
    starts = np.cumsum([0, *(sum(map(len, part.leaves)) for part in parts)])
    positions = np.concatenate([part.positions + start for part, start in zip(parts, starts)])
    shapes = [shape for part in parts for shape in part.shapes]
    totals, weights = [len(part.positions) for part in parts], None
    if isinstance(dataset, Mix):
        totals = dataset.shares * len(positions)
        shapes = [dataset.triplet_shape or shape for shape in shapes]
    if isinstance(dataset, Mix) or any(part.weights is not None for part in parts):
        each = [np.ones(len(p.positions)) if p.weights is None else p.weights for p in parts]
        weights = np.concatenate([own * (total / own.sum()) for own, total in zip(each, totals)])
    return _Flat([leaf for part in parts for leaf in part.leaves], shapes, positions, weights)


class Joined:
    """A dataset as the ``leaves`` inside its wrappers, with one numbering of their labels.

    Attributes:
        positions: Where each index lies in the leaves' concatenation. None without a wrapper.
        weights: How often an epoch draws each index. None without a mix.
        triplet_shapes: What a mix asks of each leaf.
        classes: The names that a mix's labels stand for.
        renumberings: What each leaf's labels become.
    """

    def __init__(self, dataset: Any) -> None:
        self.positions: np.ndarray | None = None
        self.weights: np.ndarray | None = None
        self.leaves: list[Any] = [dataset]
        self.triplet_shapes: list[TripletShape | None] = [None]
        if isinstance(dataset, WRAPPERS):
            self.leaves, self.triplet_shapes, self.positions, self.weights = _flatten(dataset)
        self.starts = np.cumsum([0, *map(len, self.leaves)])
        self.classes: list[str] = []
        self.renumberings = [Renumbering() for _ in self.leaves]
        if self.positions is not None:
            self._number_labels(dataset)

    def _number_labels(self, dataset: Any) -> None:
        mixed = self.weights is not None
        identified = [
            isinstance(leaf, TableDataset) and leaf.declared_traits().has_identities
            for leaf in self.leaves
        ]
        if all(identified):
            if len(self.leaves) > 1:
                self.renumberings = number_identities(self.leaves, mixed)
        elif mixed and any(identified):
            raise ConfigError(
                f'MixedDataset cannot mix identities (set {identified.index(True)}) with other '
                f'labels (set {identified.index(False)}). Read all the sets with ReIDDataset, or '
                'none of them.'
            )
        elif any(self.triplet_shapes):
            raise ConfigError('triplet_sampler needs sets of identities, such as ReIDDataset.')
        elif mixed:
            self.classes, self.renumberings = align_classes(self.leaves, classes_of(dataset))

    def locate(self, indices: Any) -> tuple[Any, Any]:
        """The number of each index's leaf, and its row there."""
        positions = indices if self.positions is None else self.positions[indices]
        owners = np.searchsorted(self.starts, positions, side='right') - 1
        return owners, positions - self.starts[owners]

    def item(self, index: Any) -> Any:
        """What the index's leaf gives for it, with the labels numbered anew."""
        if self.positions is None:
            return self.leaves[0][index]
        owner, row = self.locate(index)
        item = self.leaves[owner][int(row)]
        return None if item is None else self.renumberings[owner].apply(item)
