"""Keep torch's threads from fighting the machine's other work, and each other.

A thread that waits spins for milliseconds. That is fastest on idle cores, but on busy ones it keeps
the core from the thread that it waits for. So the spin is cut short while cores are scarce.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

_SPIN_SETTINGS = {'OMP_WAIT_POLICY', 'GOMP_SPINCOUNT', 'KMP_BLOCKTIME'}
_THREADS = Path('/proc/self/task')
_SECONDS_A_LOOK, _SECONDS_A_THREAD = 0.2, 0.01
_CALM_LOOKS = 8
# Threads in line for a core, on average. With fewer, the long spin is still the faster.
_CROWDED = 0.45


@contextlib.contextmanager
def sharing_the_machine() -> Iterator[None]:
    """Import torch for a command. What the user has set stays, as does a torch that is running."""
    if 'torch' in sys.modules:
        yield
        return
    watch = False
    if not os.environ.keys() & _SPIN_SETTINGS:
        os.environ['KMP_BLOCKTIME'] = '1'  # Intel's and LLVM's runtimes would spin for 200 ms
        watch = bool(_nanoseconds_in_line())
        if not watch:
            os.environ['GOMP_SPINCOUNT'] = '1000'
    import torch

    from ..core.threads import usable_cores

    is_set = os.environ.keys() & {'OMP_NUM_THREADS', 'MKL_NUM_THREADS'}
    if not is_set and usable_cores() < torch.get_num_threads():  # torch overlooks a CPU quota
        torch.set_num_threads(usable_cores())
    if not (watch and torch.get_num_threads() > 1 and torch.backends.openmp.is_available()):
        yield
        return
    with contextlib.closing(_SpinSwitch(ctypes.CDLL(torch._C.__file__))):
        yield


def _nanoseconds_in_line() -> dict[str, int]:
    """How long each thread has waited for a core. Empty where the system does not tell."""
    waits = {}
    for thread in _THREADS.glob('*'):
        with contextlib.suppress(OSError):  # a thread may end at any time
            _, waited, turns = map(int, (thread / 'schedstat').read_bytes().split())
            if turns:
                waits[thread.name] = waited
    return waits


class _SpinSwitch:
    """GNU OpenMP reads its settings only once, but spins briefly whenever it has more threads than
    cores. So a second team of threads, asleep, is a switch that leaves torch's own team as it is,
    and with it the rounding.
    """

    def __init__(self, linked_to_openmp: ctypes.CDLL) -> None:
        self._openmp = linked_to_openmp
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()

    def _watch(self) -> None:
        while not self._closed.is_set():
            if self._is_crowded():
                leader = threading.Thread(target=self._keep_a_team)  # a team ends with its leader
                leader.start()
                leader.join()

    def _keep_a_team(self) -> None:
        do_nothing = ctypes.CDLL(None).free, None
        self._openmp.GOMP_parallel(*do_nothing, self._openmp.omp_get_num_procs(), 0)
        while any(self._is_crowded() for _ in range(_CALM_LOOKS)):
            pass

    def _is_crowded(self) -> bool:
        start, before = time.monotonic_ns(), _nanoseconds_in_line()
        if self._closed.wait(_SECONDS_A_LOOK + _SECONDS_A_THREAD * len(before)):
            return False
        waited = sum(now - before.get(thread, 0) for thread, now in _nanoseconds_in_line().items())
        return waited > _CROWDED * (time.monotonic_ns() - start)
