"""Find or build entries of the cache folder, and keep each kind within its limit.

A *kind* is a subfolder, and an *entry* is a file or folder directly in it.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import ConfigError, DataError
from .columns import Buffer, read_columns
from .files import Loaded, build_once, cache_dir, map_file, remove

KINDS = {
    'images': 'decoded images',
    'crops': 'boxes cut out of videos',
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

# Songs are opened anew at any step, so only their dataset knows which may go.
_TRIMMED_KINDS = ('images', 'crops', 'indexes', 'digests')
_ABANDONED_SECONDS = 3600
_UNITS = ('', 'k', 'M', 'G', 'T')

_in_use: set[Path] = set()  # so that the validation set's entry never pushes out the training set's
_trimmed: set[Path] = set()


class CacheEntry(NamedTuple):
    """``last_used`` is in seconds since the epoch."""

    last_used: float
    size: int
    path: Path


def cached(
    kind: str, name: str, build: Callable[[Path], object], load: Callable[[Path], Loaded]
) -> Loaded:
    """``load(path)`` of an entry, which one process makes with ``build(temporary)`` if need be.

    ``load`` raises ``ValueError`` to have a damaged or outdated file built again. Entries that
    this process has asked for are never trimmed by it.
    """
    path = cache_dir(kind) / name
    _in_use.add(path)

    def trim_and_build(temporary: Path) -> None:
        if kind in _TRIMMED_KINDS and path.parent not in _trimmed:
            trim(path.parent)
        build(temporary)

    try:
        loaded = build_once(path, trim_and_build, load)
    except OSError as error:
        if not str(error.filename).startswith(str(path.parent)):
            raise
        raise DataError(
            f'Cannot use the cache folder {path.parent} ({error.strerror}). '
            'Set MMDATA_CACHE to a folder that you can write to.'
        ) from error
    if kind in _TRIMMED_KINDS:
        mark_used(path)
    return loaded


def cached_index(name: str, chunks: Callable[[], Iterable[bytes | memoryview]]) -> Buffer:
    """The mapped bytes of an index, which ``chunks`` gives in the form of ``column_chunks``."""

    def build(path: Path) -> None:
        with path.open('wb') as file:
            file.writelines(chunks())

    def load(path: Path) -> Buffer:
        read_columns(buffer := map_file(path))
        return buffer

    return cached('indexes', name, build, load)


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
        if (hidden and name.endswith('.tmp')) if unfinished else _is_entry(folder / name):
            with contextlib.suppress(FileNotFoundError):  # another process removed it
                entries.append(_entry(folder / name))
    return sorted(entries)


def _is_entry(path: Path) -> bool:
    """``$MMDATA_CACHE`` may name a folder whose ``images`` or ``weights`` are the user's own."""
    if path.name.startswith('.') or re.fullmatch(r'\.(?!pixels|h5|npy)[A-Za-z]\w*', path.suffix):
        return False
    has_hash = re.search('[0-9a-f]{16}', path.name) is not None
    is_hashed = path.parent.name in KINDS and path.parent.name != 'generated'
    return has_hash or not (is_hashed and (path.suffix or path.is_dir()))


def _entry(path: Path) -> CacheEntry:
    status = path.lstat()
    if path.is_symlink() or not path.is_dir():
        return CacheEntry(max(status.st_atime, status.st_mtime), status.st_size, path)
    # Listing a folder counts as reading it, so its files tell when it was used.
    inside = [Path(top, name).lstat() for top, _, names in os.walk(path) for name in names]
    times = (max(file.st_atime, file.st_mtime) for file in inside)
    return CacheEntry(max(times, default=status.st_mtime), sum(f.st_size for f in inside), path)


def abandoned_in(folder: Path) -> list[CacheEntry]:
    """What killed jobs left unfinished."""
    before = time.time() - _ABANDONED_SECONDS
    return [entry for entry in entries_of(folder, unfinished=True) if entry.last_used < before]


def trim(folder: Path, room: int = 0, keep: Iterable[Path] = (), limit: int | None = None) -> int:
    """Remove the least recently used entries, until ``room`` more bytes fit within the limit.

    Those in ``keep`` or in use here stay, as do those that cannot be removed. Returns the bytes
    that are left.
    """
    _trimmed.add(folder)
    for entry in abandoned_in(folder):
        with contextlib.suppress(OSError):
            remove(entry.path)
    entries, kept = entries_of(folder), _in_use.union(keep)
    total, limit = sum(entry.size for entry in entries), cache_limit() if limit is None else limit
    for entry in entries:
        if total + room > limit and entry.path not in kept:
            with contextlib.suppress(OSError):
                remove(entry.path)
                total -= entry.size
    return total
