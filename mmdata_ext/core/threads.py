"""The cores that this process has, and the one thread pool, for work that releases the GIL."""

from __future__ import annotations

import collections
import math
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

_Item = TypeVar('_Item')
_Result = TypeVar('_Result')

MOST_WORKERS = 16
_QUOTA_FILES = (('cpu.max',), ('cpu.cfs_quota_us', 'cpu.cfs_period_us'))  # cgroup v2 and v1


def usable_cores(ranks: int = 1) -> int:
    """This process's share: its affinity and cgroup quota, divided among the node's ranks.

    ``ranks`` is a guess at their number, for a launcher that does not tell.
    """
    if sys.platform == 'linux':
        cores = min([len(os.sched_getaffinity(0)), *_quotas(Path('/'))])
    else:
        cores = os.cpu_count() or 1
    return max(cores // _ranks_on_node(ranks), 1)


def _ranks_on_node(guess: int) -> int:
    """Slurm gives each task cores of its own, so its tasks are not counted."""
    for name in ('LOCAL_WORLD_SIZE', 'OMPI_COMM_WORLD_LOCAL_SIZE'):
        if (value := os.environ.get(name, '')).isdigit():
            return max(int(value), 1)
    return 1 if 'SLURM_LOCALID' in os.environ else guess


def _quotas(root: Path) -> Iterator[int]:
    """The limit, in cores, of each control group that holds this process."""
    for line in _text(root / 'proc/self/cgroup').splitlines():
        _, controllers, path = line.split(':', 2)
        if controllers and 'cpu' not in controllers.split(','):
            continue
        # In a container the path may be the host's, and only the top folder exists.
        group = Path(path.lstrip('/'))
        for level in (group, *group.parents):
            folder = root / 'sys/fs/cgroup' / controllers / level
            for names in _QUOTA_FILES:
                words = ' '.join(_text(folder / name) for name in names).split()
                if len(words) == 2 and words[0].isdigit():
                    yield math.ceil(int(words[0]) / int(words[1]))


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ''


def run_ahead(items: Iterable[_Item], count: int) -> Iterator[_Item]:
    """The items, each given out once ``count`` later ones have been taken, or all have."""
    taken: collections.deque[_Item] = collections.deque()
    for item in items:
        taken.append(item)
        if len(taken) > count:
            yield taken.popleft()
    while taken:
        yield taken.popleft()


def map_in_threads(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int | None = None,
    ahead: int | None = None,
) -> Generator[_Result, None, None]:
    """``map``, in order, with at most ``ahead`` results held. ``items`` may be endless."""
    threads = threads or min(usable_cores(), MOST_WORKERS)
    own: set[int] = set()
    pool = ThreadPoolExecutor(threads, initializer=lambda: own.add(threading.get_ident()))
    try:
        futures = (pool.submit(function, item) for item in items)
        yield from map(Future.result, run_ahead(futures, ahead or 4 * threads))
    finally:
        # The garbage collector may close this on one of its own threads, which cannot join itself.
        pool.shutdown(wait=threading.get_ident() not in own, cancel_futures=True)
