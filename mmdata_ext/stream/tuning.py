"""Choose how to read ahead, by timing the steps. The batches are the same whichever way wins."""

from __future__ import annotations

import statistics
import time
from typing import NamedTuple

_TOO_QUICK = 0.0003  # seconds; handing a batch over would cost about as much as reading it
_STARVED = 0.05  # of a step spent waiting for its batch
_HANDICAP = 1.03  # for each way, against the simpler one before it
_FIRST_TRIAL, _LONGEST_TRIAL, _MEMORY = 0.1, 60.0, 300.0  # seconds


class Way(NamedTuple):
    """``kind`` is ``'threads'`` or ``'processes'``, or None with no workers."""

    kind: str | None
    workers: int
    start_seconds: float = 0.0


class Tuner:
    """Tries the next way while the model waits for batches, and keeps the quickest.

    Args:
        ways: From the simplest on.
        cores: Those that the workers may use.
    """

    def __init__(self, ways: list[Way], cores: int) -> None:
        self.ways, self._cores = ways, cores
        self._periods: dict[Way, tuple[float, float]] = {}
        self.begin_pass()

    def begin_pass(self) -> None:
        """A short pass ends before it has waited long enough to pay for starting workers."""
        self.way, self._trial_seconds, self._waited = self.ways[0], _FIRST_TRIAL, 0.0
        self.begin_way()

    def begin_way(self) -> None:
        """The first trial begins once each worker has given a batch."""
        self._warm_up = max(self.way.workers, 1)

    def _begin_trial(self) -> None:
        self._waits: list[float] = []
        self._uses: list[float] = []
        self._elapsed, self._cpu_before = 0.0, time.process_time()

    def note(self, waited: float, used: float) -> None:
        """One step: the seconds until its batch came, and those until the next was asked for."""
        if self._warm_up:
            self._warm_up -= 1
            self._begin_trial()
            return
        self._waits.append(waited)
        self._uses.append(used)
        self._elapsed += waited + used
        self._waited += waited
        rounds, rest = divmod(len(self._waits), max(self.way.workers, 1))  # they come in bursts
        if self._elapsed >= self._trial_seconds and not rest and (rounds > 2 or not self.way.kind):
            if (way := self._judge()) != self.way:
                self.way, self._trial_seconds = way, min(2 * self._trial_seconds, _LONGEST_TRIAL)
            self._begin_trial()

    def _judge(self) -> Way:
        wait, now = statistics.fmean(self._waits), time.monotonic()
        period = wait + statistics.median(self._uses)  # validation and saving are not a step
        self._periods = {w: p for w, p in self._periods.items() if now - p[1] < _MEMORY}
        place = self.ways.index(self.way)
        self._periods[self.way] = period * _HANDICAP**place, now
        wanted = min(self._periods, key=self._periods.__getitem__)
        untried = [way for way in self.ways[place + 1 :] if way not in self._periods]
        if untried and wait > max(_TOO_QUICK, _STARVED * period) and self._leaves_cores_idle():
            wanted = untried[0]
        return wanted if self._waited >= wanted.start_seconds else self.way

    def _leaves_cores_idle(self) -> bool:
        """Threads that keep their cores busy are not held up by the GIL, so processes gain none."""
        busy = (time.process_time() - self._cpu_before) / self._elapsed
        return not self.way.kind or busy < 0.75 * min(self.way.workers, self._cores)
