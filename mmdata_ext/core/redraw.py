"""Fill the slots of a batch whose rows a transform dropped."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable

import numpy as np

from ..errors import DataError, warn
from ..keys import fold, integers, make_key
from .batch import Batch, RowsDropped
from .table import Groups

Pool = int | Groups | Callable[[], Groups]

_SPARE_ATTEMPTS = 3
_warn_once = functools.lru_cache(maxsize=4096)(warn)


def note_all_skipped(dropped: RowsDropped) -> None:
    """Warn once for each file, not once an epoch."""
    for problem in str(dropped).splitlines():
        _warn_once(f'Skipped: {problem}')


def read_redrawing(
    read: Callable[[np.ndarray, np.ndarray], Batch],
    rows: np.ndarray,
    keys: np.ndarray,
    pool: Pool,
    max_attempts: int,
    may_leave_group: bool = False,
) -> tuple[Batch, int]:
    """Read ``rows``, replacing dropped ones. Returns the batch and the count of broken files met.

    A replacement comes from ``pool``: that many rows, or the dropped row's group. It depends
    only on the slot's key, so it is the same however the batch is split. With ``may_leave_group``,
    another identity stands in for one whose files are all broken.
    """
    try:
        return read(rows.copy(), keys.copy()), 0
    except RowsDropped as dropped:
        first_drop = dropped
    first_rows, rows, keys = rows, rows.copy(), keys.copy()
    attempts = np.zeros(len(rows), np.int64)
    skipped = 0
    broken: dict[int, set[int]] = collections.defaultdict(set)  # the rows that each slot has met

    def replacement(slot: int) -> int:
        key = fold(keys[slot : slot + 1], 'row')
        if isinstance(pool, int):
            return integers(key, pool)[0]
        groups = pool if isinstance(pool, Groups) else pool()
        own = int(groups.of_row[first_rows[slot]])
        candidates = groups.members(own)
        for after in range(len(groups) if may_leave_group else 0):
            if not broken[slot].issuperset(candidates.tolist()):
                break
            candidates = groups.members((make_key(own) + after) % len(groups))
        spare = np.setdiff1d(candidates, first_rows)
        if len(spare) and attempts[slot] <= _SPARE_ATTEMPTS:
            candidates = spare
        return candidates[integers(key, len(candidates))[0]]

    def replace(slots: np.ndarray, dropped: RowsDropped) -> None:
        nonlocal skipped
        failed = slots[dropped.slots]
        attempts[failed] += 1
        if dropped.broken:
            skipped += len(failed)
            note_all_skipped(dropped)
            for slot in failed.tolist():
                broken[slot].add(int(rows[slot]))
        if attempts.max() > max_attempts:
            raise DataError(
                f'No usable replacement for sample {first_rows[attempts.argmax()]} in '
                f'{max_attempts} tries. Check the files and the pipeline. Last: {dropped}'
            ) from None
        keys[failed] = fold(keys[failed], 'redraw')
        rows[failed] = [replacement(slot) for slot in failed]
        if len(failed) < len(slots):
            settle(failed)

    def settle(slots: np.ndarray) -> Batch:
        while True:
            try:
                return read(rows[slots], keys[slots])
            except RowsDropped as dropped:
                replace(slots, dropped)

    replace(np.arange(len(rows)), first_drop)
    return settle(np.arange(len(rows))), skipped
