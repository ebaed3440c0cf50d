"""Read a Stream ahead of the model: plan steps, let the source fetch, and read on workers."""

from __future__ import annotations

import collections
import contextlib
import itertools
import multiprocessing
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import torch
from mmengine.dist import get_world_size
from torch.utils.data._utils.pin_memory import pin_memory

from ..core.batch import Batch
from ..core.threads import map_in_threads, usable_cores
from ..errors import ConfigError, check_choice, check_count
from .processes import ProcessOptions, kept_from_forks, read_in_processes
from .stream import Stream
from .tuning import Tuner, Way

STEPS_ANNOUNCED = 24
WORKER_OPTIONS = (*ProcessOptions._fields, 'prefetch_factor', 'worker_type')
# Torch's loader takes these, and they make no difference here.
IDLE_OPTIONS = ('persistent_workers', 'pin_memory_device', 'in_order')
_MOST_WORKERS = 16
_SECONDS_TO_FORK, _SECONDS_TO_SPAWN = 0.25, 10.0
_FORKS_TO_WAIT_FOR = 16  # where 'auto' has threads, a fork seldom gains enough to try it at once

_Batches = Generator[Batch, None, None]


class Reader:
    """See ``StreamLoader`` for the arguments."""

    def __init__(
        self, stream: Stream, num_workers: int | str, pinning: bool, options: Mapping[str, Any]
    ) -> None:
        if num_workers != 'auto':
            check_count("num_workers, if not 'auto',", num_workers, least=0)
        options = {name: value for name, value in options.items() if value is not None}
        for name in options if num_workers else ():
            check_choice('An option of the workers', name, (*WORKER_OPTIONS, *IDLE_OPTIONS))
        self._process_options = ProcessOptions(
            **{name: options[name] for name in ProcessOptions._fields if name in options}
        )
        self._prefetch = check_count('prefetch_factor', options.get('prefetch_factor', 2))
        self._pinning, self._count, self._kind = pinning, num_workers, options.get('worker_type')
        if self._kind is not None:
            check_choice('worker_type', self._kind, ('threads', 'processes'))
        self.tuner = Tuner([Way(None, 0)], 1)
        self._renew_tuner(stream)

    def _renew_tuner(self, stream: Stream) -> None:
        """A process group or a start method may have been set since the last pass."""
        if self._count:
            world_size = get_world_size()
            cores = usable_cores(min(world_size, torch.cuda.device_count() or world_size))
            if (ways := self._ways(stream, cores)) != self.tuner.ways:
                self.tuner = Tuner(ways, cores)

    def _ways(self, stream: Stream, cores: int) -> list[Way]:
        count: Any = self._count
        kind = self._kind
        suits_threads = stream.thread_safe and not any(self._process_options)
        if kind == 'threads' and not suits_threads:
            raise ConfigError(
                "worker_type='threads' needs a dataset and transforms that all declare themselves "
                'thread-safe, and no collate_fn, worker_init_fn, timeout or '
                'multiprocessing_context. Leave worker_type out, and processes are used.'
            )
        ways = [Way(None, 0)] if count == 'auto' else []
        if ways and cores == 1:
            return ways
        count = min(cores, _MOST_WORKERS) if count == 'auto' else count
        if suits_threads and kind != 'processes':
            ways.append(Way('threads', count))
        # Only a fork needs nothing of the user's program, so only that is tried beside threads.
        forks = self._process_options.context().get_start_method() == 'fork'
        needed = kind == 'processes' or not suits_threads
        possible = not ways or not multiprocessing.current_process().daemon
        if kind != 'threads' and (needed or forks) and possible:
            seconds = _SECONDS_TO_FORK if forks else _SECONDS_TO_SPAWN
            patience = _FORKS_TO_WAIT_FOR if len(ways) > 1 else 1
            ways.append(Way('processes', count, patience * seconds))
        return ways

    def read(self, stream: Stream, steps: Iterable[int]) -> _Batches:
        if not (self._count or self._pinning or stream.source.traits.expects_rows):
            return (stream[step] for step in steps)
        self._renew_tuner(stream)
        planned = self._announced(stream, steps)
        if len(self.tuner.ways) == 1:
            return self._read_by(self.tuner.way, stream, planned)
        return self._read_tuning(stream, planned)

    def _announced(self, stream: Stream, steps: Iterable[int]) -> Iterator[int]:
        """The steps, each planned as long before it is given out as the source has a use for."""
        traits = stream.source.traits
        lead = STEPS_ANNOUNCED if traits.expects_rows else 0
        if traits.rows_ahead is not None:
            with_workers = self._prefetch * self.tuner.ways[-1].workers
            lead = min(lead, max(traits.rows_ahead // stream.batch_size - with_workers, 0))
        planned: collections.deque[int] = collections.deque()
        for step in steps:
            planned.append(stream.plan(step))
            if len(planned) > lead:
                yield planned.popleft()
        yield from planned

    def _read_tuning(self, stream: Stream, steps: Iterator[int]) -> _Batches:
        tuner = self.tuner
        tuner.begin_pass()
        for first in steps:
            way = tuner.way
            tuner.begin_way()
            own = itertools.chain([first], self._until_change(way, steps))
            with contextlib.closing(self._read_by(way, stream, own)) as batches:
                asked = time.perf_counter()
                for batch in batches:
                    came = time.perf_counter()
                    yield batch
                    waited, asked = came - asked, time.perf_counter()
                    if tuner.way == way:
                        tuner.note(waited, asked - came)

    def _until_change(self, way: Way, steps: Iterator[int]) -> Iterator[int]:
        while self.tuner.way == way and (step := next(steps, None)) is not None:
            yield step

    def _read_by(self, way: Way, stream: Stream, steps: Iterator[int]) -> _Batches:
        ahead = self._prefetch * way.workers
        if way.kind == 'threads':
            batches = map_in_threads(kept_from_forks(stream.__getitem__), steps, way.workers, ahead)
        elif way.kind == 'processes':
            batches = read_in_processes(stream, steps, way.workers, ahead, self._process_options)
        else:
            batches = (stream[step] for step in steps)
        with contextlib.closing(batches):
            yield from _pinned(batches) if self._pinning and torch.cuda.is_available() else batches


def _pinned(batches: _Batches) -> _Batches:
    device = torch.cuda.current_device()

    def pin(batch: Batch) -> Batch:
        torch.cuda.set_device(device)  # a new thread starts on the first
        return pin_memory(batch)

    return map_in_threads(pin, batches, threads=1, ahead=1)
