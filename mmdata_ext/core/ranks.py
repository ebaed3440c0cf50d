"""Do work once for all the ranks of a job, and give each of them any error.

The barrier for files lives in the process group's key-value store, not in a collective. A
collective would time out under a long download, could not carry an error, and would hang a rank
that builds a dataset alone.
"""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from mmengine.dist import (
    all_gather_object,
    all_reduce,
    broadcast_object_list,
    get_world_size,
    is_main_process,
    master_only,
)

from .. import errors

_Result = TypeVar('_Result')

ARRIVAL_SECONDS = 5.0
SILENCE_SECONDS = 120.0
PATIENCE = datetime.timedelta(days=7)

_ERRORS = (*errors.MMDataError.__subclasses__(), errors.MMDataError)
_inherited_group = False
_patient_groups: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _note_fork() -> None:
    global _inherited_group
    _inherited_group = dist.is_available() and dist.is_initialized()


if os.name == 'posix':
    os.register_at_fork(after_in_child=_note_fork)


def describe_error(error: BaseException) -> str:
    """Text from which :func:`rebuild_error` makes the same error in another process."""
    for number, kind in enumerate(_ERRORS):
        if isinstance(error, kind):
            return json.dumps([number, str(error)])
    return json.dumps([-1, f'{type(error).__name__}: {error}'])


def rebuild_error(description: str) -> errors.MMDataError:
    number, message = json.loads(description)
    return _ERRORS[number](message)


def patient_group() -> Any:
    """A group of all ranks that outwaits NCCL's ten minutes. Every rank calls this, or none.

    It has the job's own backend, so it needs no other network. None outside a job.
    """
    if get_world_size() == 1:
        return None
    job = id(dist.group.WORLD)
    if (group := _patient_groups.get(job)) is None:
        group = _patient_groups[job] = dist.new_group(timeout=PATIENCE)
        all_reduce(torch.zeros(1), group=group)  # NCCL connects at first use, with less patience
    return group


def wait_for_all_ranks() -> None:
    """Before a collective that ranks may reach at very different times."""
    all_reduce(torch.zeros(1), group=patient_group())


def from_rank_zero(compute: Callable[[], _Result]) -> _Result:
    """Run ``compute`` on rank 0, however long it takes. All ranks get its result, or its error."""
    outcome: list[Any] = [None, None]
    group = patient_group()
    if is_main_process():
        try:
            outcome[0] = compute()
        except Exception as error:
            broadcast_object_list([None, describe_error(error)], group=group)
            raise
    broadcast_object_list(outcome, group=group)
    if outcome[1]:
        raise rebuild_error(outcome[1])
    return outcome[0]


def on_any_rank(*flags: bool) -> list[bool]:
    if get_world_size() == 1:
        return list(flags)
    counts = torch.tensor(flags, dtype=torch.int32)
    all_reduce(counts)
    return counts.bool().tolist()


def raise_together(error: Exception | None) -> None:
    """Every rank calls this. If one has an error, all raise it, and none sees a lost connection."""
    if on_any_rank(error is not None)[0]:
        descriptions = all_gather_object(error and describe_error(error))
        raise error or rebuild_error(next(filter(None, descriptions)))


class _Barrier:
    """Waits for the ranks that take part. One that has not arrived in time is not waited for."""

    def __init__(self, task: str) -> None:
        restart = os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')
        self._rounds = dist.PrefixStore(
            f'mmdata/{restart}/{task}', dist.distributed_c10d._get_default_store()
        )
        # Counted in the store, so that ranks meet again after one has built a dataset alone.
        self._round = int(self._rounds.compare_set('round', '', '0'))
        self._store = dist.PrefixStore(str(self._round), self._rounds)
        self._task = task
        self._rank = dist.get_rank()
        self._arrival_deadline = time.monotonic() + ARRIVAL_SECONDS

    def _count(self, name: str, rank: int) -> int:
        return self._store.add(f'{name}/{rank}', 0)

    def mark(self, name: str) -> None:
        self._store.add(f'{name}/{self._rank}', 1)

    def wait_for(self, ranks: Iterable[int]) -> None:
        for rank in ranks:
            pulse, heard = 0, time.monotonic()
            while True:
                done = self._count('done', rank)
                if self._store.check(['error']):
                    raise rebuild_error(self._store.get('error').decode())
                latest, now = self._count('pulse', rank), time.monotonic()
                if done or (not latest and now > self._arrival_deadline):
                    break
                if latest != pulse:
                    pulse, heard = latest, now
                elif now - heard > SILENCE_SECONDS:
                    raise errors.DownloadError(
                        f'Rank {rank} stopped answering while preparing {self._task}. '
                        'See its log, then start the job again.'
                    )
                time.sleep(0.02)

    @contextlib.contextmanager
    def attending(self) -> Iterator[None]:
        stop = threading.Event()

        def beat() -> None:
            with contextlib.suppress(dist.DistError):  # the main thread reports a lost store
                while not stop.wait(1.0):
                    self.mark('pulse')

        self.mark('pulse')
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        except Exception as error:
            with contextlib.suppress(dist.DistError):
                self._store.compare_set('error', '', describe_error(error))
                self._leave(linger=True)
                self._close_round()
            raise
        else:
            self._close_round()
            stop.set()
            heart.join()  # rank 0 may take the store with it once this rank has left
            self._leave(linger=self._rank == 0)
        finally:
            stop.set()
            heart.join()

    def _leave(self, linger: bool) -> None:
        """Stay until the others have read the outcome: an exit may end them, or the store."""
        self.mark('left')
        deadline = time.monotonic() + ARRIVAL_SECONDS
        for rank in range(dist.get_world_size() if linger else 0):
            while not self._count('left', rank):
                patience = deadline if self._count('pulse', rank) else self._arrival_deadline
                if time.monotonic() > patience:
                    break
                time.sleep(0.02)

    def _close_round(self) -> None:
        self._rounds.compare_set('round', str(self._round), str(self._round + 1))


def prepare_in_turn(task: str, prepare: Callable[[], _Result]) -> _Result:
    """The work of ``prepare_once`` in a job: under ``master_only``, and then behind a barrier."""
    if _inherited_group:
        return prepare()
    rank = dist.get_rank()
    node_leader = max(rank - int(os.environ.get('LOCAL_RANK', 0)), 0)
    barrier = _Barrier(task)
    with barrier.attending():
        result = master_only(prepare)()
        if rank != 0:
            barrier.wait_for(sorted({0, node_leader} - {rank}))
            result = prepare()
        barrier.mark('done')
        barrier.wait_for(range(dist.get_world_size()))
    return result
