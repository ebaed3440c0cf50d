"""Time contenders that cannot share a process, because they bring threads or clashing libraries."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

from . import measure
from .measure import Job

TURNS = 15  # the margins are small here, and a busy host moves single turns by a quarter


def _contend(make: Callable[[], Job], referee: Connection) -> None:
    """Take a turn whenever asked, and answer with the CPU seconds for each call."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.dup2(sys.__stderr__.fileno(), 1)  # keeps the peers' chatter out of the tables
    job = make()
    referee.send(None)
    while referee.recv():
        calls, start = 0, time.process_time()
        while not calls or time.process_time() - start < measure.TURN_SECONDS:
            job()
            calls += 1
        # A turn starts and ends with full queues, so what threads read ahead is counted exactly.
        before = start
        while time.process_time() - before > 0.002:
            before = time.process_time()
            time.sleep(0.05)
        referee.send((time.process_time() - start) / calls)


def race(makers: dict[str, Callable[[], Job]]) -> dict[str, float]:
    """CPU seconds a call, as ``measure.seconds`` gives them, with a process for each job."""
    context, pipes = multiprocessing.get_context('fork'), {}

    def answer(name: str) -> float:
        try:
            return pipes[name].recv()
        except EOFError:
            raise RuntimeError(f'{name} failed; see above') from None

    with contextlib.ExitStack() as processes:
        for name, make in makers.items():
            pipes[name], theirs = context.Pipe()
            process = context.Process(target=_contend, args=(make, theirs))
            process.start()
            theirs.close()
            processes.callback(process.join)
            processes.callback(process.kill)
            answer(name)
        found: dict[str, list[float]] = {name: [] for name in makers}
        for _ in range(TURNS + 1):
            for name, pipe in pipes.items():
                pipe.send(True)
                found[name].append(answer(name))
    return {name: statistics.median(times[1:]) for name, times in found.items()}
