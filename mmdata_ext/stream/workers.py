"""Read a Stream ahead of the model: plan steps, let the source fetch, and read on workers."""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import torch
from mmengine.dist import get_world_size
from torch.utils.data._utils.pin_memory import pin_memory

from ..core.batch import Batch
from ..core.threads import MOST_WORKERS, map_in_threads, usable_cores
from ..errors import ConfigError, check_choice, check_count
from .processes import ProcessOptions, kept_from_forks, read_in_processes
from .stream import Stream

WORKER_OPTIONS = (*ProcessOptions._fields, 'prefetch_factor', 'worker_type')
# Torch's loader takes these, and they make no difference here.
IDLE_OPTIONS = ('persistent_workers', 'pin_memory_device', 'in_order')
_STEPS_ANNOUNCED = 24
_STEPS_ON_THREADS = 100

_Batches = Generator[Batch, None, None]


class Workers:
    """Threads or processes that read ahead. See ``StreamLoader`` for the arguments.

    Threads start at once, and processes are not held up by the GIL. So a pass begins on threads,
    where they are safe, and goes on with forked processes once it has proved to be a long one.
    """

    def __init__(self, stream: Stream, count: Any, pin: bool, options: Mapping[str, Any]) -> None:
        if count != 'auto':
            check_count("num_workers, if not 'auto',", count, least=0)
        options = {name: value for name, value in options.items() if value is not None}
        for name in options:
            check_choice('An option of the workers', name, (*WORKER_OPTIONS, *IDLE_OPTIONS))
        self._options = ProcessOptions(*map(options.get, ProcessOptions._fields))
        self._prefetch = check_count('prefetch_factor', options.get('prefetch_factor', 2))
        self._count, self._pin, self._kind = count, pin, options.get('worker_type')
        if self._kind is not None:
            check_choice('worker_type', self._kind, ('threads', 'processes'))
        if count and self._kind == 'threads' and not self._suit_threads(stream):
            raise ConfigError(
                "worker_type='threads' needs a dataset and transforms that all declare themselves "
                'thread-safe, and no collate_fn, worker_init_fn, timeout or '
                'multiprocessing_context. Leave worker_type out, and processes are used.'
            )

    def _suit_threads(self, stream: Stream) -> bool:
        return self._kind != 'processes' and stream.thread_safe and not any(self._options)

    def read(self, stream: Stream, steps: Iterable[int]) -> _Batches:
        count = self._count
        if count == 'auto':
            ranks = get_world_size()
            cores = usable_cores(min(ranks, torch.cuda.device_count() or ranks))
            may_start = self._suit_threads(stream) or not multiprocessing.current_process().daemon
            count = min(cores, MOST_WORKERS) if cores > 1 and may_start else 0
        if count or stream.source.traits.expects_rows:
            steps = _planned(stream, steps, self._prefetch * count)
        batches = self._read_on(count, stream, iter(steps))
        with contextlib.closing(batches):
            yield from _pinned(batches) if self._pin and torch.cuda.is_available() else batches

    def _read_on(self, count: int, stream: Stream, steps: Iterator[int]) -> _Batches:
        if not count:
            yield from map(stream.__getitem__, steps)
            return
        ahead = self._prefetch * count
        if self._suit_threads(stream):
            moves_on = self._kind is None and self._options.can_fork()
            first = itertools.islice(steps, _STEPS_ON_THREADS if moves_on else None)
            yield from map_in_threads(kept_from_forks(stream.__getitem__), first, count, ahead)
        yield from read_in_processes(stream, steps, count, ahead, self._options)


def _planned(stream: Stream, steps: Iterable[int], with_workers: int) -> Iterator[int]:
    """The steps, each planned as long before it is given out as the source has a use for."""
    traits = stream.source.traits
    lead = _STEPS_ANNOUNCED if traits.expects_rows else 0
    if traits.rows_ahead is not None:
        lead = min(lead, max(traits.rows_ahead // stream.batch_size - with_workers, 0))
    planned: collections.deque[int] = collections.deque()
    for step in steps:
        planned.append(stream.plan(step))
        if len(planned) > lead:
            yield planned.popleft()
    yield from planned


def _pinned(batches: _Batches) -> _Batches:
    device = torch.cuda.current_device()

    def pin(batch: Batch) -> Batch:
        torch.cuda.set_device(device)  # a new thread starts on the first
        return pin_memory(batch)

    return map_in_threads(pin, batches, threads=1, ahead=1)
