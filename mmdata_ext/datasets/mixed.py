"""Several datasets, drawn from in given shares."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.triplets import TripletShape
from ..errors import ConfigError, warn
from ..registry import DATASETS, register
from .source import Mix, Source


@register(DATASETS)
class MixedDataset(Mix):
    """Draws from several sets in given shares, whatever their sizes.

    Classes of one name get one label. Identities of different sets stay apart: ``gt_label`` and
    ``class_index`` both number them through the whole mix.

    By index it is its sets end to end, which is how evaluation reads it. The shares apply where
    a ``Stream`` or a ``WeightedSampler`` chooses the indices.

    Args:
        datasets: Map-style datasets or their configs, each with its own pipeline.
        weights: One number for each set, such as ``[3, 1]``. By default the shares are equal.
        triplet_sampler: As for ``ReIDDataset``, over the identities of all the sets.
        metainfo: As for any dataset. The names in ``classes`` get the first labels, and the
            others follow in the order of the sets.
    """

    def __init__(
        self,
        datasets: Sequence[Any],
        weights: Sequence[float] | None = None,
        triplet_sampler: Mapping[str, Any] | None = None,
        metainfo: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(datasets, list | tuple) or not datasets:
            raise ConfigError('MixedDataset needs datasets=[dict(type=...), dict(type=...)].')
        self.shares = _shares([1] * len(datasets) if weights is None else weights, len(datasets))
        if triplet_sampler is not None:
            self.triplet_shape = TripletShape.parse(triplet_sampler)
        parts = [DATASETS.build(part) if isinstance(part, Mapping) else part for part in datasets]
        for number, part in enumerate(parts):
            if not (hasattr(part, '__getitem__') and hasattr(part, '__len__') and len(part)):
                raise ConfigError(
                    f'Set {number} of MixedDataset, a {type(part).__name__}, has no samples that '
                    'can be read by index.'
                )
        super().__init__(parts)
        self._metainfo = {**getattr(parts[0], 'metainfo', {}), 'classes': (), **(metainfo or {})}
        self._source = Source(self)
        self._metainfo['classes'] = tuple(self._source.classes)
        if not self._source.classes:
            del self._metainfo['classes']

    @property
    def metainfo(self) -> dict[str, Any]:
        return copy.deepcopy(self._metainfo)

    def full_init(self) -> None:
        """MMEngine's wrappers call this. The sets are loaded already."""

    def __getitem__(self, idx: int) -> Any:
        if self.triplet_shape is not None:
            raise ConfigError(
                'The triplet_sampler of a MixedDataset needs a Stream. Train with "mmdata train", '
                'or read Stream(dataset)[step].'
            )
        if not self.shares_are_heeded:
            self.shares_are_heeded = True  # one warning is enough
            warn(
                'A MixedDataset is being read by index, so its weights do not apply. To train on '
                "it, use a Stream, or sampler=dict(type='mmdata_ext.WeightedSampler')."
            )
        return self._source.item(range(len(self))[idx])

    def get_data_info(self, idx: int) -> dict[str, Any]:
        owner, row = self._source.find(range(len(self))[idx])
        info = self._source.datasets[owner].get_data_info(int(row))
        renumbering = self._source.renumberings[owner]
        return {name: renumbering.column(name, value) for name, value in info.items()}

    def get_cat_ids(self, idx: int) -> list[int]:
        owner, row = self._source.find(range(len(self))[idx])
        labels = list(self._source.datasets[owner].get_cat_ids(int(row)))
        return self._source.renumberings[owner].column('gt_label', labels)


def _shares(weights: Any, count: int) -> np.ndarray:
    listed = list(weights) if isinstance(weights, list | tuple | np.ndarray) else []
    usable = all(isinstance(w, numbers.Real) and 0 <= float(w) < math.inf for w in listed)
    if len(listed) != count or not usable or not any(listed):
        raise ConfigError(
            f'MixedDataset has {count} datasets, so weights must be {count} numbers, none of them '
            f'negative and not all 0. It is {weights!r}.'
        )
    return np.array(listed, np.float64) / math.fsum(listed)
