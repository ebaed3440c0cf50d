"""What the cache folder holds, and keeping each kind within its limit.

A *kind* is a subfolder, and an *entry* is a file or folder directly in it.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import ConfigError, DataError, check_choice
from .files import cache_root, remove

KINDS = {
    'images': 'decoded images',
    'features': "a frozen backbone's features",
    'remote': 'files fetched from buckets',
    'indexes': 'where the files of archives lie',
    'digests': 'what each file holds, to tell copies',
    'stems': 'decoded songs',
    'unpacked': 'archives of read-only folders, unpacked',
    'weights': 'downloaded weights',
    'generated': 'the generated demo set',
    'verified': 'notes of checksums that passed',
}
"""Only these are listed and cleared, since ``$MMDATA_CACHE`` may name a folder with more in it."""

DEFAULT_LIMIT = '20G'

_DAY = 24 * 3600
_ABANDONED_SECONDS = 3600
_UNITS = ('', 'k', 'M', 'G', 'T')


class CacheEntry(NamedTuple):
    """``last_used`` is in seconds since the epoch."""

    last_used: float
    size: int
    path: Path


def format_size(size: float) -> str:
    """Three digits and a unit, such as ``41.2 MB``."""
    power = next((at for at in range(len(_UNITS)) if size < 999.5 * 1000**at), len(_UNITS) - 1)
    return f'{size / 1000**power:.3g} {_UNITS[power]}B'


def cache_limit() -> int:
    """The bytes that each kind may take: ``$MMDATA_CACHE_LIMIT``, such as ``500M`` or ``1.5TB``."""
    text = os.environ.get('MMDATA_CACHE_LIMIT') or DEFAULT_LIMIT
    found = re.fullmatch(r'(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?)b?|b)|0', text.strip().lower())
    if found is None:
        raise ConfigError(f'MMDATA_CACHE_LIMIT must be a size such as 50G or 500M, not "{text}".')
    power = ' kmgt'.index(found[2] or ' ')
    return int(float(found[1] or 0) * (1024 if found[3] else 1000) ** power)


def mark_used(path: Path) -> None:
    """Make an entry the last that :func:`trim` removes. A read-only one stays as it is."""
    with contextlib.suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def entries_of(folder: Path, unfinished: bool = False) -> list[CacheEntry]:
    """Least recently used first. ``unfinished`` gives what is being written, or was when killed."""
    entries = []
    for name in os.listdir(folder) if folder.is_dir() else ():
        hidden = name.startswith('.')
        if (hidden and name.endswith('.tmp')) if unfinished else not hidden:
            with contextlib.suppress(FileNotFoundError):  # another process removed it
                entries.append(_entry(folder / name))
    return sorted(entries)


def _entry(path: Path) -> CacheEntry:
    status = path.lstat()
    if path.is_symlink() or not path.is_dir():
        return CacheEntry(max(status.st_atime, status.st_mtime), status.st_size, path)
    # Listing a folder counts as reading it, so its files tell when it was used.
    inside = [Path(top, name).lstat() for top, _, names in os.walk(path) for name in names]
    times = (max(file.st_atime, file.st_mtime) for file in inside)
    return CacheEntry(max(times, default=status.st_mtime), sum(f.st_size for f in inside), path)


def _abandoned(folder: Path) -> list[CacheEntry]:
    before = time.time() - _ABANDONED_SECONDS
    return [entry for entry in entries_of(folder, unfinished=True) if entry.last_used < before]


def trim(folder: Path, room: int = 0, keep: Iterable[Path] = (), limit: int | None = None) -> int:
    """Remove the least recently used entries, until ``room`` more bytes fit within the limit.

    Those in ``keep`` stay, and so do those that cannot be removed. Returns the bytes that are left.
    """
    for entry in _abandoned(folder):
        with contextlib.suppress(OSError):
            remove(entry.path)
    entries, kept = entries_of(folder), set(keep)
    total, limit = sum(entry.size for entry in entries), cache_limit() if limit is None else limit
    for entry in entries:
        if total + room > limit and entry.path not in kept:
            with contextlib.suppress(OSError):
                remove(entry.path)
                total -= entry.size
    return total


def survey(
    kinds: Sequence[str] = (), unused_days: float | None = None
) -> dict[str, list[CacheEntry]]:
    """The entries of each kind (default: all) that has any, with what killed jobs left."""
    for kind in kinds:
        check_choice('A kind of cache', kind, KINDS)
    if unused_days is not None and not unused_days >= 0:
        raise ConfigError(f'The number of days cannot be {unused_days:g}.')
    before = math.inf if unused_days is None else time.time() - unused_days * _DAY
    found = {}
    for kind in kinds or KINDS:
        folder = cache_root() / kind
        if entries := [e for e in entries_of(folder) + _abandoned(folder) if e.last_used < before]:
            found[kind] = entries
    return found


def clear(entries: Iterable[CacheEntry]) -> None:
    """Remove all that can be removed, and then name the first that could not."""
    failures = []
    for entry in entries:
        try:
            remove(entry.path)
        except OSError as error:
            failures.append(f'{entry.path} ({error.strerror})')
    if failures:
        raise DataError(f'Cannot remove {len(failures)} item(s), such as {failures[0]}.')
