"""Choose how to read ahead, by timing the steps. The batches are the same whichever way wins."""

from __future__ import annotations

import math
import statistics
import time
from typing import NamedTuple

_TOO_QUICK = 0.0003  # seconds; handing a batch over would cost about as much as reading it
_STARVED = 0.05  # of a step spent waiting for its batch
_HANDICAPS = {None: 1.0, 'threads': 1.03, 'processes': 1.06}  # a tie goes to the simpler way
_CLOSE = 1.5  # a way that lost by less may have lost to noise
_AGEING = 8  # a timing is stale once the run is this many times older
_FIRST_TRIAL, _LONGEST_TRIAL = 0.1, 10.0  # seconds
_TRIAL_SHARE = 0.05  # of the pass so far


class Way(NamedTuple):
    """``kind`` is ``'threads'`` or ``'processes'``, or None with no workers."""

    kind: str | None
    workers: int
    start_seconds: float = 0.0


class Tuner:
    """Tries the next way while the model waits for batches, and keeps the quickest.

    The losers get new trials, ever more rarely, since the load on the machine changes.

    Args:
        ways: From the simplest on.
        cores: Those that the workers may use.
    """

    def __init__(self, ways: list[Way], cores: int) -> None:
        self.ways, self._cores = ways, cores
        self._periods: dict[Way, float] = {}
        self._stale_at: dict[Way, float] = {}
        self._clock = 0.0
        self.begin_pass()

    def begin_pass(self) -> None:
        """A short pass ends before it has waited long enough to pay for starting workers."""
        self.way, self._pass_began, self._waited = self.ways[0], self._clock, 0.0
        self.begin_way()

    def begin_way(self) -> None:
        """The first trial begins once each worker has given a batch."""
        self._warm_up = max(self.way.workers, 1)

    def _begin_trial(self) -> None:
        self._waits: list[float] = []
        self._uses: list[float] = []
        share = _TRIAL_SHARE * (self._clock - self._pass_began)
        self._trial_seconds = min(max(share, _FIRST_TRIAL), _LONGEST_TRIAL)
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
        self._clock += waited + used
        self._waited += waited
        rounds, rest = divmod(len(self._waits), max(self.way.workers, 1))  # they come in bursts
        if self._elapsed >= self._trial_seconds and not rest and (rounds > 2 or not self.way.kind):
            self.way = self._judge()
            self._begin_trial()

    def _judge(self) -> Way:
        wait, place = statistics.fmean(self._waits), self.ways.index(self.way)
        period = wait + statistics.median(self._uses)  # validation and saving are not a step
        self._periods[self.way] = period * _HANDICAPS[self.way.kind]
        self._stale_at[self.way] = _AGEING * self._clock + 1
        paid_for = [w for w in self.ways if w == self.way or self._waited >= w.start_seconds]
        best = min(paid_for, key=lambda way: self._periods.get(way, math.inf))
        is_starved = wait > max(_TOO_QUICK, _STARVED * period)
        wants_more = is_starved and self.ways.index(best) <= place and self._leaves_cores_idle()
        # Whatever slowed the earlier trial, such as a cold cache, one thread may do as well now.
        wants_less = self.way.kind == 'threads' and self._busy_cores() < _CLOSE
        for way in paid_for:
            is_close = self._periods.get(way, math.inf) < _CLOSE * period
            may_win = is_close or (wants_more if self.ways.index(way) > place else wants_less)
            if may_win and self._clock > self._stale_at.get(way, 0):
                return way
        return best

    def _leaves_cores_idle(self) -> bool:
        """Threads that keep their cores busy are not held up by the GIL, so processes gain none."""
        return not self.way.kind or self._busy_cores() < 0.75 * min(self.way.workers, self._cores)

    def _busy_cores(self) -> float:
        return (time.process_time() - self._cpu_before) / self._elapsed
