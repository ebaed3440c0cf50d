"""The one thread pool, for work that releases the GIL, such as reading and decoding."""

from __future__ import annotations

import collections
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar('_Item')
_Result = TypeVar('_Result')

_MOST_THREADS = 16


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == 'linux' else os.cpu_count() or 1


def map_in_threads(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int | None = None,
    ahead: int | None = None,
) -> Iterator[_Result]:
    """``map``, in order, with at most ``ahead`` results held. ``items`` may be endless."""
    threads = threads or min(usable_cores(), _MOST_THREADS)
    pool = ThreadPoolExecutor(threads)
    pending: collections.deque[Future[_Result]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or 4 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
