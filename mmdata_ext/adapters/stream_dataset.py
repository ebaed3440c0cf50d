"""A ``Stream`` as a ``grain.MapDataset``. Only ``to_grain`` imports this, as Grain is optional."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import ConfigError
from ..stream import Stream
from .arrays import map_leaves, to_numpy
from .pipelines import import_grain

_MapDataset: Any = import_grain().MapDataset


def _plain(column: Any) -> Any:
    """Lists that can be arrays become arrays: to other frameworks, a list is structure."""
    if not isinstance(column, list):
        return map_leaves(to_numpy, column)
    column = [to_numpy(value) for value in column]
    if not column:
        return column
    if all(isinstance(value, dict) and value.keys() == column[0].keys() for value in column):
        return {name: _plain([value[name] for value in column]) for name in column[0]}
    if all(value is None for value in column):
        return None
    if all(isinstance(value, str | int | float | tuple | np.ndarray) for value in column):
        kinds = {(type(value), np.shape(value)) for value in column}
        return np.array(column) if len(kinds) == 1 else column
    return column


class StreamDataset(_MapDataset):
    """Element ``step`` is ``stream[step]``, also beyond one epoch, so ``repeat`` reshuffles."""

    def __init__(self, stream: Stream, channels: str) -> None:
        super().__init__()
        self.stream, self.channels = stream, channels

    def __len__(self) -> int:
        return len(self.stream)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        step = int(index) + len(self) * (index < 0)
        batch = self.stream[step]
        if not isinstance(batch, Mapping):  # a collate function may give anything
            if self.channels == 'last':
                raise ConfigError("channels='last' needs a collate_fn that gives a dict.")
            return map_leaves(to_numpy, batch)
        batch = {name: _plain(column) for name, column in batch.items()}
        if self.channels == 'first':
            return batch
        return {name: _channels_last(name, column, batch) for name, column in batch.items()}

    def __repr__(self) -> str:
        return f'to_grain({self.stream!r}, channels={self.channels!r})'


def _channels_last(name: str, column: Any, batch: dict[str, Any]) -> Any:
    if isinstance(column, np.ndarray):
        packed_images = name == 'inputs' and column.ndim >= 4
        audio = 'mixture' in batch and column.ndim == 3 and column.dtype.kind == 'f'
        if packed_images or audio:
            return np.ascontiguousarray(np.moveaxis(column, -2 if audio else -3, -1))
    return column
