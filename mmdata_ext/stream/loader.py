"""A Stream for any training loop: epochs, a position that can be saved, and the rank."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from mmengine.dist import get_dist_info

from ..core.batch import Batch
from ..errors import ConfigError, check_count, inform
from .stream import Stream
from .workers import Workers

_STATE_VERSION = 1


class StreamLoader:
    """Iterating gives the next epoch of ``stream``; :meth:`batches` goes on from any step.

    :meth:`state_dict` and :meth:`load_state_dict` work as those of torchdata's
    ``StatefulDataLoader``. In a process group, each rank reads its part of every batch, unless the
    stream was given a ``world_size`` or the loader ``steps``.

    Args:
        stream: What to read.
        num_workers: Threads or processes that read ahead. ``'auto'`` starts one for each core,
            once the model is kept waiting. The batches do not depend on it.
        pin_memory: Page-lock tensors, so that copying them to a GPU does not block.
        steps: Read these steps on every pass, in place of the next epoch.
        **worker_options: ``worker_type``, which keeps to ``'threads'`` or ``'processes'``; and as
            in torch, ``prefetch_factor``, ``multiprocessing_context``, ``timeout`` and
            ``worker_init_fn``.
    """

    batch_sampler = None  # Lightning asks any loader that has a sampler

    def __init__(
        self,
        stream: Stream,
        num_workers: int | str = 0,
        pin_memory: bool = False,
        steps: range | None = None,
        **worker_options: Any,
    ) -> None:
        if not isinstance(stream, Stream):
            raise ConfigError(
                f'StreamLoader reads a Stream, not a {type(stream).__name__}. '
                'Write StreamLoader(Stream(dataset, batch_size)).'
            )
        self._stream, self.dataset, self._steps = stream, stream.dataset, steps
        self.num_workers = num_workers
        self._workers = Workers(stream, num_workers, pin_memory, worker_options)
        self._epoch = self._handed_out = 0
        self._asked_epoch: int | None = None
        self._resuming = False

    @property
    def stream(self) -> Stream:
        """This rank's. It is looked up late, as Lightning starts its group after the loaders."""
        stream, (rank, world_size) = self._stream, get_dist_info()
        if stream.follows_process_group and self._steps is None and world_size > stream.world_size:
            stream = stream.for_rank(rank, world_size)
            if stream.shuffle:
                stream.require_rows_for_every_rank("last_batch='drop' on the Stream")
            if not rank:
                inform(f'{world_size} processes share each batch of {stream.batch_size}.')
            self._stream = stream
        return stream

    @property
    def batch_size(self) -> int:
        """For each process."""
        return self.stream.batch_size // self.stream.world_size

    @property
    def step(self) -> int:
        """The number of the next batch to be handed out, counted through all epochs."""
        return self._epoch * len(self) + self._handed_out

    @property
    def sampler(self) -> StreamLoader:
        """Itself, since Lightning and loops written for torch call ``sampler.set_epoch``."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass read this epoch, from where a loaded state left it, if it did."""
        self._asked_epoch = check_count('epoch', epoch, least=0)

    def __len__(self) -> int:
        return len(self.stream if self._steps is None else self._steps)

    def __iter__(self) -> Iterator[Batch]:
        self._move_to_start_of_pass()
        return self._read_pass()

    def _move_to_start_of_pass(self) -> None:
        """Doing this twice changes nothing, so an iterator that is never read skips no epoch."""
        asked = self._asked_epoch
        if self._resuming and asked in (None, self._epoch):
            return
        self._epoch = self._epoch + (self._handed_out > 0) if asked is None else asked
        self._handed_out = 0

    def _read_pass(self) -> Iterator[Batch]:
        self._move_to_start_of_pass()  # a state or an epoch may have been set since
        self._asked_epoch, self._resuming = None, False
        epoch, done, length = self._epoch, self._handed_out, len(self)
        steps = range(epoch * length, (epoch + 1) * length) if self._steps is None else self._steps
        with contextlib.closing(self._workers.read(self.stream, steps[done:])) as batches:
            for count, batch in enumerate(batches, done + 1):
                self._epoch, self._handed_out = epoch, count
                yield batch
        self._epoch, self._handed_out = epoch + 1, 0

    def batches(self, start_step: int | None = None) -> Iterator[Batch]:
        """Every step from ``start_step`` on, or from a state that was just loaded.

        The workers stay alive across epochs.
        """
        if start_step is None:
            start_step = self.step if self._resuming else 0
        self._resuming = False
        stream, steps = self.stream, itertools.count(int(start_step))
        length = len(stream)
        with contextlib.closing(self._workers.read(stream, steps)) as batches:
            for step, batch in enumerate(batches, start_step):
                if self._steps is None:
                    self._epoch, self._handed_out = step // length, step % length + 1
                yield batch

    def reseed(self, seed: int) -> None:
        self.stream.seed = seed

    @functools.cached_property
    def _fingerprints(self) -> list[str]:
        return [self.stream.source.fingerprint(version) for version in (1, 2)]

    def signature(self) -> dict[str, Any]:
        """What must stay the same for a step number to mean the same batch."""
        stream, shape = self.stream, self.stream.source.traits.triplet_shape
        return {
            'number of samples': stream.source.size,
            'dataset fingerprint': self._fingerprints[0],
            'dataset fingerprint (version 2)': self._fingerprints[1],
            'global batch size': stream.batch_size,
            'images for each identity': shape and shape.ins_per_id,
            'steps in an epoch': len(stream),
            'shuffling': stream.sampler.description,
        }

    def state_dict(self) -> dict[str, Any]:
        """Plain data, the same on every rank. It counts batches handed out, not read ahead."""
        return {
            'version': _STATE_VERSION,
            'seed': self.stream.seed,
            'epoch': self._epoch,
            'batches': self._handed_out,
            'signature': self.signature(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from there, with that seed. Other data is refused."""
        if state.get('version') != _STATE_VERSION:
            raise ConfigError(
                f'This is not the state of a StreamLoader in version {_STATE_VERSION}: it has the '
                f'version {state.get("version")} and the keys {sorted(state)}.'
            )
        changes = [
            f'the {name} was {state["signature"][name]} and is now {value}'
            for name, value in self.signature().items()
            if state['signature'].get(name, value) != value
        ]
        if changes:
            raise ConfigError(
                f'The saved position would mean other batches: {"; ".join(changes)}. '
                "Undo the change, or leave the loader's state out and start a new epoch."
            )
        self.reseed(state['seed'])
        self._epoch, self._handed_out, self._resuming = state['epoch'], state['batches'], True
