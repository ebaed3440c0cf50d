"""Batches of a Grain pipeline for numpy, torch, JAX and TensorFlow."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from ..errors import ConfigError, DataError, import_extra
from . import arrays, pipelines
from .arrays import leading_size, map_leaves

_PEEK = 3  # The third batch tells whether a short second one was the last.
_READ_AHEAD = 8


class GrainAdapter:
    """Hand the batches of a Grain pipeline to any framework.

    Each ``get_*_iterator()`` call, and each pass over the ``tf.data`` dataset or the torch loader,
    is one fresh pass over the pipeline. Dicts, tuples and lists keep their structure, and every
    batch owns its memory.

    A count is None while it cannot be known. A finite, unfiltered ``MapDataset`` has its counts
    at once, and any other finite pipeline after one whole pass.

    Args:
        dataset: A ``grain.MapDataset``, ``grain.IterDataset`` or ``grain.DataLoader`` of batches.
    """

    builtin_prefetch = True

    def __init__(self, dataset: Any) -> None:
        self.dataset = pipelines.check_pipeline('The dataset of GrainAdapter', dataset)
        self._count = pipelines.known_length(dataset)
        self._head: list[Any] | None = None
        self._begun: Iterator[Any] | None = None  # stands just after _head
        self._last: list[Any] = []

    @property
    def num_batches(self) -> int | None:
        if self._count is None:
            self._peek()
        return self._count

    @property
    def batch_size(self) -> int | None:
        """Rows in a full batch, or None if the first two full ones disagree."""
        head = self._peek()
        sizes = [leading_size(batch) for batch in head[: 1 if len(head) == 2 else 2]]
        if len(set(sizes)) != 1 or sizes[0] is None or (self._last_size() or 0) > sizes[0]:
            return None
        return sizes[0]

    @property
    def has_partial_batch(self) -> bool | None:
        full, last = self.batch_size, self._last_size()
        return None if full is None or last is None else last < full

    @property
    def partial_batch_size(self) -> int | None:
        return self._last_size() if self.has_partial_batch else None

    def get_numpy_iterator(self) -> Iterator[Any]:
        """Dense leaves become numpy arrays. Sparse ones stay as they are."""
        return self._converted(arrays.to_numpy)

    def get_jax_iterator(self) -> Iterator[Any]:
        """Numeric leaves become JAX arrays, and sparse ones ``BCOO``."""
        import_extra('jax', None)
        return self._converted(arrays.to_jax)

    def get_torch_dataloader(self) -> DataLoader:
        """Numeric leaves become tensors, and sparse ones COO tensors. Nothing is batched again."""
        return DataLoader(_TorchBatches(self), batch_size=None, collate_fn=lambda batch: batch)

    def get_tf_dataset(self, output_signature: Any = None) -> Any:
        """A ``tf.data.Dataset``. Lists become tuples, and None an empty ``Optional``.

        Args:
            output_signature: Needed only if a shape starts to vary after the first batches.
        """
        tf = import_extra('tensorflow', None)
        if output_signature is None:
            if not self._peek():
                raise DataError('The Grain pipeline is empty, so its types are unknown.')
            samples = self._peek() + self._last_batch()
            output_signature = map_leaves(arrays.tensorflow_spec, *samples, tuples=True)
        dataset = tf.data.Dataset.from_generator(
            lambda: self._converted(arrays.to_tensorflow, tuples=True),
            output_signature=output_signature,
        )
        count = pipelines.known_length(self.dataset)
        return dataset.apply(tf.data.experimental.assert_cardinality(count)) if count else dataset

    def close(self) -> None:
        """Stop the workers that looking at the first batches started, if no pass took them over."""
        pipelines.stop(self._begun)
        self._begun = None

    def _peek(self) -> list[Any]:
        if self._head is None:
            iterator = pipelines.start(self.dataset, 0)
            self._head = [_own(batch) for batch in itertools.islice(iterator, _PEEK)]
            if len(self._head) < _PEEK:
                self._count, self._last = len(self._head), self._head[-1:]
            if not pipelines.is_map(self.dataset):
                # The next pass goes on from here, as a source may give each batch only once.
                self._begun = iterator
        return self._head

    def _last_batch(self) -> list[Any]:
        if self._count and not self._last:
            batch = pipelines.random_access(self.dataset)[self._count - 1]
            self._last = [] if batch is None else [_own(batch)]
        return self._last

    def _last_size(self) -> int | None:
        return leading_size(self._last_batch())

    def _converted(self, convert: Callable[[Any], Any], tuples: bool = False) -> Iterator[Any]:
        if not pipelines.is_map(self.dataset):
            self._peek()  # it may not give its first batches again
        head, iterator, self._begun = self._head or [], self._begun, None
        if iterator is None:
            head, iterator = [], pipelines.start(self.dataset, _READ_AHEAD)
        count, last = 0, []
        exiting = sys.is_finalizing  # Keras keeps a pass open until modules are torn down
        try:
            for batch in itertools.chain(head, iterator):
                count, last = count + 1, [batch]
                yield map_leaves(lambda leaf: convert(arrays.detach(leaf)), batch, tuples=tuples)
            self._count, self._last = count, _own(last)
        finally:
            if not exiting():
                pipelines.stop(iterator)


def _own(batch: Any) -> Any:
    return map_leaves(arrays.detach, batch)


class _TorchBatches(IterableDataset):
    def __init__(self, adapter: GrainAdapter) -> None:
        self.adapter = adapter

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            raise ConfigError(
                "Each of torch's workers would repeat every batch. Use Grain's mp_prefetch instead."
            )
        return self.adapter._converted(arrays.to_torch)

    def __len__(self) -> int:
        count = self.adapter.num_batches
        if count is None:
            raise TypeError('This Grain pipeline has no known length.')
        return count
