"""Read a Stream ahead of the model. Only step numbers go to the workers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader

from ..core.batch import Batch, unchanged
from ..errors import MMDataError
from .stream import Stream


class _Steps(torch.utils.data.Dataset):
    """Returns our errors as values: raising one in a worker would bury it in a traceback."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def __getitem__(self, step: int) -> Batch | MMDataError:
        try:
            return self.stream[step]
        except MMDataError as error:
            return error


def _start_worker(worker_id: int) -> None:
    cv2.setNumThreads(0)


class StreamLoader:
    """Iterating gives the next epoch of ``stream``; :meth:`batches` goes on from any step.

    Args:
        stream: What to read.
        num_workers: Processes that read ahead. The batches do not depend on it.
        pin_memory: Page-lock tensors, so that copying them to a GPU does not block.
        steps: Read these steps on every pass, in place of the next epoch.
        **worker_options: For torch's ``DataLoader``, such as ``multiprocessing_context``.
    """

    def __init__(
        self,
        stream: Stream,
        num_workers: int = 0,
        pin_memory: bool = False,
        steps: range | None = None,
        **worker_options: Any,
    ) -> None:
        self.stream, self.dataset = stream, stream.dataset
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self.batch_size = stream.batch_size // stream.world_size
        self._steps, self._worker_options = steps, worker_options
        self._epochs = itertools.count()

    def __len__(self) -> int:
        return len(self.stream if self._steps is None else self._steps)

    def __iter__(self) -> Iterator[Batch]:
        start = next(self._epochs) * len(self)
        return self._read(range(start, start + len(self)) if self._steps is None else self._steps)

    def batches(self, start_step: int = 0) -> Iterator[Batch]:
        """Every step from ``start_step`` on. The workers stay alive across epochs."""
        return self._read(itertools.count(start_step))

    def _read(self, steps: Iterable[int]) -> Iterator[Batch]:
        if not self.num_workers and not self.pin_memory:
            yield from map(self.stream.__getitem__, steps)
            return
        options = (
            {'worker_init_fn': _start_worker, **self._worker_options} if self.num_workers else {}
        )
        for batch in DataLoader(
            _Steps(self.stream),
            batch_size=None,
            sampler=steps,
            num_workers=self.num_workers,
            collate_fn=unchanged,
            pin_memory=self.pin_memory,
            generator=torch.Generator(),  # or it would draw from the model's generator
            **options,
        ):
            if isinstance(batch, MMDataError):
                raise batch
            yield batch

    def reseed(self, seed: int) -> None:
        self.stream.seed = seed

    def signature(self) -> dict[str, Any]:
        """What must stay the same for a step number to mean the same batch."""
        stream, shape = self.stream, self.stream.source.traits.triplet_shape
        return {
            'number of samples': stream.source.size,
            'dataset fingerprint': stream.source.fingerprint(1),
            'dataset fingerprint (version 2)': stream.source.fingerprint(2),
            'global batch size': stream.batch_size,
            'images for each identity': shape and shape.ins_per_id,
            'steps in an epoch': len(stream),
            'shuffling': stream.shuffle,
        }

    def state_dict(self) -> dict[str, Any]:
        """Empty: the step number is all the state there is."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Part of the training loader protocol; see :meth:`state_dict`."""
