"""Annotations as read-only columns, which subsets and forked workers share."""

from __future__ import annotations

import copy
import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ConfigError, DataError
from .batch import Batch, is_tensor, to_column, to_rows
from .columns import Categorical, Constant, TextColumn

FINGERPRINT_VERSION = 2


class _Objects:
    """Any Python values. Reading copies them, so a transform cannot change the table."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray) -> list[Any]:
        return [copy.deepcopy(self.values[row]) for row in rows.tolist()]


def _as_column(values: Any) -> Any:
    if isinstance(values, np.ndarray | TextColumn | Categorical | Constant | _Objects):
        return values
    if len(values) and all(isinstance(value, str) for value in values):
        return TextColumn(values)
    stacked = to_column(list(values), stack_tensors=False) if len(values) else []
    return stacked if isinstance(stacked, np.ndarray) else _Objects(stacked)


class Groups:
    """The rows of each distinct label: ``rows[starts[g] : starts[g] + sizes[g]]`` for group g."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels, self.of_row, self.sizes = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        self.rows = np.argsort(self.of_row, kind='stable')
        self.starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return len(self.labels)

    def members(self, group: int) -> np.ndarray:
        return self.rows[self.starts[group] : self.starts[group] + self.sizes[group]]


class Table(Sequence):
    """A ``Sequence[dict]`` stored by column.

    Args:
        columns: Arrays, lists, :class:`TextColumn` or :class:`Constant`, by name.
        length: Needed only when no column has one.
        remarks: The columns that do not say which sample a row is, and so stay out of the
            fingerprint.
    """

    def __init__(
        self, columns: Mapping[str, Any], length: int | None = None, remarks: Iterable[str] = ()
    ) -> None:
        self._remarks = frozenset(remarks)
        self._columns = {name: _as_column(values) for name, values in columns.items()}
        lengths = {n: len(c) for n, c in self._columns.items() if not isinstance(c, Constant)}
        self._length = next(iter(lengths.values()), 0) if length is None else length
        if set(lengths.values()) - {self._length}:
            raise DataError(f'The columns of a table must have one length, not {lengths}.')
        self._index: np.ndarray | None = None

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, Any]]) -> Table:
        """A table of ``rows``. A key that only some rows have is None in the others."""
        if isinstance(rows, Table):
            return rows
        names = dict.fromkeys(name for row in rows for name in row)
        return cls({name: [row.get(name) for row in rows] for name in names}, len(rows))

    @classmethod
    def concatenate(cls, tables: Sequence[Table]) -> Table:
        """Join tables of arrays and categoricals end to end. What one lacks is blank there."""
        if len(tables) == 1:
            return tables[0]
        columns: dict[str, Any] = {}
        for name in dict.fromkeys(name for table in tables for name in table.names):
            like = next(table.stored(name) for table in tables if name in table.names)
            parts = [t.stored(name) if name in t.names else _blank(like, len(t)) for t in tables]
            is_text = isinstance(like, Categorical)
            columns[name] = Categorical.concatenate(parts) if is_text else np.concatenate(parts)
        return cls(columns)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.take(np.arange(len(self))[index])
        rows = to_rows(self.gather(np.array([range(len(self))[index]])))
        return rows[0] if rows else {}

    def to_dicts(self) -> list[dict[str, Any]]:
        return to_rows(self.gather(np.arange(len(self)))) or [{} for _ in range(len(self))]

    def shares_columns_with(self, other: Table) -> bool:
        """Whether both are one table, or subsets of one."""
        return self._columns is other._columns

    def source_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where ``rows`` stood before any subset was taken."""
        return rows if self._index is None else self._index[rows]

    def gather(self, rows: np.ndarray) -> Batch:
        rows = self.source_rows(rows)
        return {name: _take(column, rows) for name, column in self._columns.items()}

    def column(self, name: str) -> Any:
        return _take(self._columns[name], self.source_rows(np.arange(len(self))))

    def stored(self, name: str) -> Any:
        """A column as :meth:`column` gives it, but a categorical or a constant stays one."""
        column = self._columns[name]
        if self._index is None or isinstance(column, Constant):
            return column
        return column[self._index] if isinstance(column, Categorical) else self.column(name)

    def with_columns(self, **columns: Any) -> Table:
        """A table with these columns added or replaced. None removes one."""
        merged = {n: None if n in columns else self.stored(n) for n in self.names} | columns
        kept = {name: column for name, column in merged.items() if column is not None}
        return Table(kept, len(self), self._remarks)

    def take(self, rows: Sequence[int] | np.ndarray) -> Table:
        """A subset that shares the columns. Negative rows count from the end."""
        rows = np.asarray(rows)
        if rows.size and (rows.dtype.kind not in 'iu' or rows.ndim != 1):
            raise ConfigError(f'indices must be a number or a list of whole numbers, not {rows}.')
        rows = rows.astype(np.int64)
        outside = rows[(rows >= len(self)) | (rows < -len(self))]
        if outside.size:
            raise ConfigError(f'indices has {outside[0]}, but there are only {len(self)} samples.')
        subset = Table({}, len(rows), self._remarks)
        subset._columns = self._columns
        subset._index = self.source_rows(np.where(rows < 0, rows + len(self), rows))
        return subset

    @cached_property
    def groups(self) -> Groups:
        """Rows by ``gt_label``. It belongs to the table, so a subset has its own."""
        return Groups(np.asarray(self.column('gt_label'), np.int64))

    def fingerprint(self, version: int = FINGERPRINT_VERSION) -> str:
        """A hash of the numbers and texts. Moving the data does not change it.

        Version 1, which older checkpoints hold, has only relative paths and flat arrays.
        """
        state = hashlib.blake2b(b'%d' % len(self), digest_size=10)
        names = sorted(self._columns.keys() - self._remarks)
        for column in (self._index, *(self._columns[name] for name in names)):
            for part in _content(column) if version > 1 else [_content_in_version_1(column)]:
                state.update(part)
        return state.hexdigest()


def _blank(like: Any, count: int) -> Any:
    if isinstance(like, Categorical):
        return Categorical.filled('', count)
    return np.full((count, *like.shape[1:]), np.nan if like.dtype.kind == 'f' else 0, like.dtype)


def _content(column: Any) -> list[Any]:
    if isinstance(column, TextColumn):
        return column.portable_bytes()
    if isinstance(column, np.ndarray) and not column.dtype.hasobject:
        return [b'%a' % (column.shape,), column.tobytes()]
    if isinstance(column, np.ndarray | _Objects):
        values = column.tolist() if isinstance(column, np.ndarray) else column.values
        return [json.dumps(list(values), default=_plain, skipkeys=True).encode()]
    return []


def _plain(value: Any) -> Any:
    """An unknown object counts for nothing, as its ``repr`` may hold an address."""
    return (
        value.tolist() if isinstance(value, np.ndarray | np.generic) or is_tensor(value) else None
    )


def _content_in_version_1(column: Any) -> bytes | bytearray | memoryview:
    if isinstance(column, TextColumn) and not os.path.isabs(str(column.buffer[:3], 'latin1')):
        return column.buffer
    flat = isinstance(column, np.ndarray) and column.ndim == 1 and not column.dtype.hasobject
    return column.tobytes() if flat else b''


def _take(column: Any, rows: np.ndarray) -> Any:
    return column.take(rows, axis=0) if isinstance(column, np.ndarray) else column.take(rows)
