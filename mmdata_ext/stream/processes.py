"""Read a Stream on worker processes, which end with their parent and never leave it waiting."""

from __future__ import annotations

import contextlib
import itertools
import math
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from multiprocessing import connection, util
from typing import Any, NamedTuple

import cv2
import torch
from torch.utils.data._utils import worker as torch_worker

from ..core.batch import Batch
from ..core.threads import run_ahead
from ..errors import MMDataError
from ..keys import make_key, seed_globals
from .shared_buffers import Parcel, Receiver, Sender
from .stream import Stream

_PULSE_SECONDS = 0.5
_PAUSE_SECONDS = 60


class WorkerError(MMDataError, RuntimeError):
    """A worker process has died, or does not answer."""


class ProcessOptions(NamedTuple):
    """As for torch's ``DataLoader``."""

    multiprocessing_context: Any = None
    timeout: float | None = None
    worker_init_fn: Callable[[int], Any] | None = None

    def context(self) -> Any:
        # Asking for the default context would fix it, and MMEngine sets it later.
        stated = self.multiprocessing_context or multiprocessing.get_start_method(allow_none=True)
        stated = stated or multiprocessing.get_all_start_methods()[0]
        context = multiprocessing.get_context(stated) if isinstance(stated, str) else stated
        # A fork server dies of a SIGTERM to the group, and its workers are lost with it.
        is_served = context.get_start_method() == 'forkserver'
        return multiprocessing.get_context('spawn') if is_served else context

    def can_fork(self) -> bool:
        """Whether processes can start with no help from the user's program."""
        forks = self.context().get_start_method() == 'fork'
        return forks and not multiprocessing.current_process().daemon


class _ReadingThreads:
    """A fork waits for them: the child would inherit any lock that one of them holds, for good."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.changed, self.count = threading.Condition(), 0

    def read(self, stream: Stream, step: int) -> Batch:
        with self.changed:
            self.count += 1
        try:
            return stream[step]
        finally:
            with self.changed:
                self.count -= 1
                self.changed.notify_all()


reading_threads = _ReadingThreads()
if os.name == 'posix':
    os.register_at_fork(after_in_child=reading_threads.forget)


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return WorkerError(f'{type(error).__name__}: {error}')


def _listen(tasks: Any, inbox: queue.SimpleQueue) -> None:
    """Take tasks as they come, and end the worker with its parent, even in the midst of a batch."""
    parent, started_by = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    with contextlib.suppress(EOFError, OSError):
        while parent.is_alive() and os.getppid() == started_by:
            if tasks.poll(_PULSE_SECONDS):
                inbox.put(tasks.recv())
    os._exit(0)


def _work(
    parcel: Parcel, number: int, count: int, start: Callable | None, tasks: Any, results: Any
) -> None:
    # Schedulers and terminals signal the whole group, and the parent may want to finish its step.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    inbox: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(tasks, inbox), daemon=True).start()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    stream, sender = parcel.content, Sender(results)
    while True:
        step, returned = inbox.get()
        sender.take_back(returned)
        try:
            if start is not None:
                _introduce(stream, number, count)
                start(number)
                start = None
            # Otherwise forked workers would all draw the same, where code ignores its keys.
            seed_globals(make_key(stream.seed, stream.rank, int(step), 'worker'))
            batch = stream[step]
            sys.stdout.flush()
            sender.send((batch, None))
        except Exception as error:
            with contextlib.suppress(ConnectionError):  # the parent has gone
                sender.send((_portable(error), traceback.format_exc()))


def _introduce(stream: Stream, number: int, count: int) -> None:
    """A ``worker_init_fn`` finds its dataset through torch's ``get_worker_info``."""
    key = make_key(stream.seed, stream.rank, number, 'start')
    seed_globals(key)
    torch_worker._worker_info = torch_worker.WorkerInfo(
        id=number, num_workers=count, seed=key >> 32, dataset=stream.dataset
    )


class _Worker:
    def __init__(self, stream: Stream, number: int, count: int, options: ProcessOptions) -> None:
        context, parcel = options.context(), Parcel(stream)
        their_tasks, self._tasks = context.Pipe(duplex=False)
        self._results, their_results = context.Pipe()
        self._receiver, self._timeout = Receiver(self._results), options.timeout
        self._process = context.Process(
            target=_work,
            args=(parcel, number, count, options.worker_init_fn, their_tasks, their_results),
            daemon=True,
        )
        with their_tasks, their_results, parcel.files, reading_threads.changed:
            reading_threads.changed.wait_for(lambda: not reading_threads.count, _PAUSE_SECONDS)
            self._process.start()
        # At exit it runs before multiprocessing waits for a SIGTERM to work. Forks skip it.
        self.stop = util.Finalize(None, self._stop, exitpriority=10)

    def _stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._tasks.close()
        self._results.close()

    def ask(self, step: int) -> None:
        with contextlib.suppress(ConnectionError):  # waiting for the answer tells why
            self._tasks.send((step, self._receiver.returned()))

    def answer(self, step: int) -> Batch:
        deadline = time.monotonic() + (self._timeout or math.inf)
        while not connection.wait([self._results], _PULSE_SECONDS):
            if not self._process.is_alive():
                raise self._death(step)
            if time.monotonic() > deadline:
                raise WorkerError(
                    f'A worker did not read step {step} within timeout={self._timeout} seconds.'
                )
        try:
            outcome, where = self._receiver.receive()
        except (EOFError, ConnectionError):
            raise self._death(step) from None
        if where is not None:
            raise outcome from WorkerError(f'In a worker process:\n{where}')
        return outcome

    def _death(self, step: int) -> WorkerError:
        self._process.join(5)
        code = self._process.exitcode or 0
        how = f'was ended by {signal.Signals(-code).name}' if code < 0 else f'exited with {code}'
        hint = 'SIGKILL often means that memory ran out. ' * (code == -9)
        return WorkerError(
            f'A worker process {how} before it had read step {step}. {hint}'
            'With num_workers=0, the cause shows in the main process.'
        )


def read_in_processes(
    stream: Stream, steps: Iterator[int], count: int, ahead: int, options: ProcessOptions
) -> Generator[Batch, None, None]:
    """The steps' batches, in order, with at most ``ahead`` of them under way."""
    workers: list[_Worker] = []

    def ask(number: int, step: int) -> tuple[_Worker, int]:
        if number == len(workers):
            workers.append(_Worker(stream, number, count, options))
        workers[number].ask(step)
        return workers[number], int(step)

    try:
        for worker, step in run_ahead(map(ask, itertools.cycle(range(count)), steps), ahead):
            yield worker.answer(step)
    finally:
        for worker in workers:
            worker.stop()
