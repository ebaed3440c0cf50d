"""What code that also runs without torch needs of a job of several processes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar('_Result')


def job_size() -> int:
    """The number of ranks. A process that has not imported torch is alone."""
    dist = sys.modules.get('torch.distributed')
    return dist.get_world_size() if dist and dist.is_available() and dist.is_initialized() else 1


def prepare_once(task: str, prepare: Callable[[], _Result]) -> _Result:
    """Run ``prepare`` on rank 0, then on each node's first rank, then on the rest.

    ``prepare`` takes a file lock and does nothing when its files exist, so only the first process
    to see each folder works. If it fails on any rank, all raise that error. ``task`` names the
    work alike on every node, so it holds no local path.
    """
    if job_size() == 1:
        return prepare()
    from .ranks import prepare_in_turn

    return prepare_in_turn(task, prepare)
