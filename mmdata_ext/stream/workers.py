"""Read a Stream ahead of the model: plan steps, let the source fetch, and read on workers."""

from __future__ import annotations

import contextlib
import functools
import math
import multiprocessing
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import torch
from mmengine.dist import get_world_size
from torch.utils.data._utils.pin_memory import pin_memory

from ..core.batch import Batch
from ..core.threads import MOST_WORKERS, map_in_threads, run_ahead, usable_cores
from ..errors import ConfigError, check_choice, check_count
from .processes import ProcessOptions, read_in_processes, reading_threads
from .stream import Stream

WORKER_OPTIONS = (*ProcessOptions._fields, 'prefetch_factor', 'worker_type')
# Torch's loader takes these, and they make no difference here.
IDLE_OPTIONS = ('persistent_workers', 'pin_memory_device', 'in_order')
_STEPS_ANNOUNCED = 24
# Seconds that the model must have waited before it pays to start workers, to fork in place of
# threads, and to spawn.
_WAIT_TO_START, _WAIT_TO_FORK, _WAIT_TO_SPAWN = 0.25, 1.0, 10.0

_Batches = Generator[Batch, None, None]


class Workers:
    """Threads or processes that read ahead. See ``StreamLoader`` for the arguments.

    Reading in place costs least, threads start at once, and processes are not held up by the GIL.
    So a pass moves from one to the next only after the model has been kept waiting.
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
            steps = run_ahead(map(stream.plan, steps), _lead(stream, self._prefetch * count))
        batches = self._read_on(count, stream, iter(steps)) if count else _in_place(stream, steps)
        return _pinned(batches) if self._pin and torch.cuda.is_available() else batches

    def _read_on(self, count: int, stream: Stream, steps: Iterator[int]) -> _Batches:
        ahead, forks = self._prefetch * count, self._options.can_fork()
        if self._count == 'auto' and self._options.worker_init_fn is None:
            wait = _WAIT_TO_START if forks or self._suit_threads(stream) else _WAIT_TO_SPAWN
            yield from _until_waited(wait, functools.partial(_in_place, stream), steps)
        if self._suit_threads(stream):
            wait = _WAIT_TO_FORK if forks and self._kind is None else math.inf
            read = functools.partial(reading_threads.read, stream)
            yield from _until_waited(wait, lambda s: map_in_threads(read, s, count, ahead), steps)
        yield from read_in_processes(stream, steps, count, ahead, self._options)


def _in_place(stream: Stream, steps: Iterable[int]) -> _Batches:
    return (stream[step] for step in steps)


def _until_waited(
    seconds: float, read: Callable[[Iterator[int]], _Batches], steps: Iterator[int]
) -> _Batches:
    """Give steps to ``read`` until the model has waited that long, and not just once."""
    lost, asked = 0.0, time.perf_counter()
    own = iter(lambda: next(steps, -1) if lost < seconds else -1, -1)
    with contextlib.closing(read(own)) as batches:
        for batch in batches:
            came = time.perf_counter()
            yield batch
            waited, asked = came - asked, time.perf_counter()
            # Workers would not win back 0.3 ms, a twentieth of a step, or any of a 3 ms step.
            waited -= max(0.0003, (asked - came) / 20, 0.003 - (asked - came))
            lost = max(lost + min(waited, seconds / 2), 0)


def _lead(stream: Stream, with_workers: int) -> int:
    """How many steps before it is given out a step is announced to the source."""
    traits = stream.source.traits
    lead = _STEPS_ANNOUNCED if traits.expects_rows else 0
    if traits.rows_ahead is None:
        return lead
    return min(lead, max(traits.rows_ahead // stream.batch_size - with_workers, 0))


def _pinned(batches: _Batches) -> _Batches:
    device = torch.cuda.current_device()

    def pin(batch: Batch) -> Batch:
        torch.cuda.set_device(device)  # a new thread starts on the first
        return pin_memory(batch)

    with contextlib.closing(batches):
        yield from map_in_threads(pin, batches, threads=1, ahead=1)
