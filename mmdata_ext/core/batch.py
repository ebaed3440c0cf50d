"""A batch is a dict of columns: arrays, tensors or lists, each with one entry for each row."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import ConfigError, DataError

Batch = dict[str, Any]

NAME_COLUMNS = ('group', 'encounter', 'tracklet')
"""The columns that name sets of rows, and so stay text."""

CUT_COLUMNS = ('orientation', 'box', 'pixel_range')
"""What our datasets say of an image, and only ``LoadImages`` obeys."""

SCORED_COLUMNS = ('sample_idx', 'camera', 'is_query', 'is_gallery', 'encounter', 'tracklet')
"""What decides a sample's part in scoring re-identification."""

_ARRAYS = (np.ndarray, np.generic)
_PLAIN_NUMBERS = (int, float, np.number, np.bool_)


class RowsDropped(DataError):
    """Some rows gave no result: a transform returned None, or with ``broken``, a file is bad."""

    def __init__(self, message: str, slots: Sequence[int] = (), broken: bool = False) -> None:
        super().__init__(message)
        self.slots = np.asarray(slots, np.int64)
        self.broken = broken


class SharedImages(list):
    """Read-only views of a cache. They are copied when they leave the batch as rows."""


def is_tensor(value: Any) -> bool:
    """Without importing torch, which an exported model runs without."""
    return 'torch' in sys.modules and sys.modules['torch'].is_tensor(value)


def to_list(column: Any) -> list[Any]:
    """The entries of a column, with numbers as Python numbers."""
    if isinstance(column, SharedImages):
        return [image.copy() for image in column]
    if isinstance(column, np.ndarray) and column.ndim == 1 and not column.dtype.names:
        return column.tolist()
    return list(column)


def to_column(values: list[Any], stack_tensors: bool = True) -> Any:
    """Stack numbers, and arrays of one shape and type. Anything else stays a list."""
    first: Any = values[0] if values else None
    if isinstance(first, _PLAIN_NUMBERS):
        if all(isinstance(value, _PLAIN_NUMBERS) for value in values):
            return np.array(values)
    elif isinstance(first, np.ndarray) or (stack_tensors and is_tensor(first)):
        kind, shape, dtype = type(first), first.shape, first.dtype
        if all(type(v) is kind and v.shape == shape and v.dtype == dtype for v in values):
            return sys.modules['torch'].stack(values) if is_tensor(first) else np.array(values)
    return values


def to_tensor(column: Any) -> Any:
    """A numeric column as a tensor, on the same memory where torch allows. Any other stays."""
    import torch

    if isinstance(column, list):
        column = to_column(column)
    if isinstance(column, _ARRAYS) and (dtype := column.dtype).kind in 'biufc':
        if not (column.flags.carray and dtype.isnative):  # contiguous, aligned and writeable
            column = np.array(column, dtype.newbyteorder('='), order='C')
        return torch.from_numpy(column)
    return column


def to_rows(batch: Batch) -> list[dict[str, Any]]:
    return [dict(zip(batch, values)) for values in zip(*map(to_list, batch.values()))]


def from_rows(rows: Sequence[Any]) -> Batch:
    """Rows to columns. A key that only some rows have is None in the others."""
    if not isinstance(rows[0], Mapping):
        if isinstance(rows[0], tuple | list):
            return {str(at): to_column(list(values)) for at, values in enumerate(zip(*rows))}
        return {'data': to_column(list(rows))}
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    # OpenMMLab's preprocessors take a list of inputs beside the list of data samples.
    stack_tensors = 'data_samples' not in names
    return {name: to_column([row.get(name) for row in rows], stack_tensors) for name in names}


def count_rows(batch: Batch) -> int:
    return len(next(iter(batch.values()), ()))


def take_rows(batch: Batch, rows: np.ndarray) -> Batch:
    return {
        name: [column[row] for row in rows] if isinstance(column, list) else column[rows]
        for name, column in batch.items()
    }


def concatenate(batches: Sequence[Batch]) -> Batch:
    import torch

    merged: Batch = {}
    for name in dict.fromkeys(itertools.chain.from_iterable(batches)):
        if any(name not in batch for batch in batches):
            raise ConfigError(
                f'Only some of the concatenated datasets give "{name}". '
                'End their pipelines with the same packing transform.'
            )
        parts = [batch[name] for batch in batches]
        kinds = {(type(part), () if isinstance(part, list) else part.shape[1:]) for part in parts}
        if len(kinds) > 1 or isinstance(parts[0], list):
            merged[name] = [value for part in parts for value in to_list(part)]
        else:
            merged[name] = (torch.cat if torch.is_tensor(parts[0]) else np.concatenate)(parts)
    return merged
