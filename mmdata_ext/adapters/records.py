"""Read a Grain pipeline record by record, pass after pass, from a position that can be saved."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import ConfigError, DataError
from . import pipelines
from .arrays import detach, leading_size, map_leaves

_READ_AHEAD = {False: 256, True: 8}  # records, or batches


def _unbatch(batch: Any) -> list[Any]:
    size = leading_size(batch)
    if size is None:
        raise DataError(
            'GrainDataset has batched=True, but an element holds no array with a batch axis. '
            'Remove batched=True, or end the Grain pipeline with .batch(...).'
        )

    def split(column: Any) -> list[Any]:
        if column is None:
            return [None] * size
        if isinstance(column, Mapping):
            parts = {name: split(value) for name, value in column.items()}
            return [{name: rows[at] for name, rows in parts.items()} for at in range(size)]
        if isinstance(column, tuple | list) and {leading_size(part) for part in column} == {size}:
            return list(zip(*map(split, column)))
        shape = (len(column),) if isinstance(column, tuple | list) else getattr(column, 'shape', ())
        if tuple(shape[:1]) != (size,):
            raise DataError(
                f'GrainDataset has batched=True, but a batch of {size} rows has a column of shape '
                f'{tuple(shape)}. If the elements are single records, remove batched=True.'
            )
        return list(column)

    return split(batch)


class RecordReader:
    """The records of a pipeline, in its own order.

    Args:
        pipeline: Any of Grain's three types.
        batched: Whether its elements are batches, to be taken apart.
    """

    def __init__(self, pipeline: Any, batched: bool) -> None:
        self.pipeline, self.batched = pipeline, batched
        self._iterator: Any = None
        self._open(0)

    def rest_of_pass(self) -> Iterator[Any]:
        while self._offset < len(self._rows) or self._advance():
            self._offset += 1
            yield self._rows[self._offset - 1]

    def read(self, count: int) -> list[Any]:
        """The next records, going on into a new pass where one ends."""
        records = list(itertools.islice(self.rest_of_pass(), count))
        while missing := count - len(records):
            self._open(self._pass + 1)
            if not (more := list(itertools.islice(self.rest_of_pass(), missing))):
                raise DataError(
                    f'Pass {self._pass + 1} over the Grain pipeline gave no record. Check its '
                    'filters, and that it can be iterated more than once.'
                )
            records += more
        return records

    def get_state(self) -> dict[str, Any]:
        """Plain data. Inside a batch, it is the state before that batch and the rows used."""
        inside = self._offset < len(self._rows)
        state = self._before if inside else self._iterator.get_state()
        text = state.decode() if isinstance(state, bytes) else json.dumps(state)
        return {'pass': self._pass, 'iterator': text, 'offset': self._offset if inside else 0}

    def set_state(self, state: dict[str, Any]) -> None:
        self._open(state['pass'])
        text = state['iterator']
        is_loader = isinstance(self.pipeline, pipelines.import_grain().DataLoader)
        try:
            self._iterator.set_state(text.encode() if is_loader else json.loads(text))
        except (KeyError, TypeError, ValueError) as error:
            raise ConfigError(
                'The saved position does not fit this Grain pipeline. Resume with the pipeline '
                f'that wrote the checkpoint, or use load_from. Grain says: {error}'
            ) from error
        if state['offset']:
            self._advance()
            self._offset = state['offset']

    def close(self) -> None:
        pipelines.stop(self._iterator)
        self._iterator = None

    def _open(self, number: int) -> None:
        self.close()
        pipeline, indexed = self.pipeline, pipelines.random_access(self.pipeline)
        if number and indexed is not None:
            # Beyond its length, a MapDataset shuffles and augments anew.
            size = len(indexed)
            span = pipelines.import_grain().MapDataset.range(number * size, (number + 1) * size)
            pipeline = span.map(indexed.__getitem__)
        self._iterator = pipelines.start(pipeline, _READ_AHEAD[self.batched])
        self._pass, self._offset = number, 0
        self._rows: list[Any] = []
        self._before = None

    def _advance(self) -> bool:
        self._rows, self._offset = [], 0
        while not self._rows:
            if self.batched:
                self._before = self._iterator.get_state()
            try:
                element = map_leaves(detach, next(self._iterator))
            except StopIteration:
                return False
            self._rows = _unbatch(element) if self.batched else [element]
        return True
