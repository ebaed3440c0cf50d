"""Timing, memory, and the row that a measurement becomes."""

from __future__ import annotations

import ctypes
import gc
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REPEATS = 5
TURN_SECONDS = 0.3

Job = Callable[[], Any]


class Skipped(Exception):
    """A row cannot be measured here, for the reason given."""


@dataclass
class Row:
    """One line of a table. A target bounds ``result``: ``ours / values[against]``, or ``ours``."""

    label: str
    unit: str
    values: dict[str, float]
    against: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    table: str = 'general'
    result: float = field(init=False)
    met: bool | None = field(init=False)

    def __post_init__(self) -> None:
        self.result = self.values['ours'] / (self.values[self.against] if self.against else 1)
        self.met = None
        if self.at_least is not None:
            self.met = self.result >= self.at_least
        elif self.at_most is not None:
            self.met = self.result <= self.at_most


def seconds(jobs: dict[str, Job], wall: bool = False, repeats: int = REPEATS) -> dict[str, float]:
    """Seconds a call: the median over turns that the jobs take in rotation, after a warm-up."""
    clock = time.perf_counter if wall else time.process_time
    found: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(repeats + 1):
        for name, job in jobs.items():
            for _ in range(5 * wall):  # what workers read ahead during the other jobs' turns
                job()
            calls, start = 0, clock()
            while not calls or clock() - start < TURN_SECONDS * (3 if wall else 1):
                job()
                calls += 1
            found[name].append((clock() - start) / calls)
    return {name: statistics.median(times[1:]) for name, times in found.items()}


def rates(jobs: dict[str, Job], batch_size: int, **options: Any) -> dict[str, float]:
    return {name: batch_size / cost for name, cost in seconds(jobs, **options).items()}


def reading(loader: Iterable, finish: Callable[[Any], Any] = lambda batch: batch) -> Job:
    """A job that takes the next batch, epoch after epoch."""

    def endless() -> Iterator:
        while True:
            yield from loader

    batches = endless()
    return lambda: finish(next(batches))


def megabytes(file: str, *names: str) -> float:
    """The sum of some fields of a Linux file about this process's memory."""
    lines = Path('/proc/self', file).read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.split(':')[0] in names) * 1024 / 1e6


def cost(job: Job) -> tuple[float, float]:
    """The CPU seconds of one call, and the megabytes that it adds at its peak."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse freed pages unseen
    Path('/proc/self/clear_refs').write_text('5')  # resets the peak
    before, start = megabytes('status', 'VmRSS'), time.process_time()
    job()
    return time.process_time() - start, megabytes('status', 'VmHWM') - before
