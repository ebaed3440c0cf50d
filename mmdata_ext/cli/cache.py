"""List what the cache folder holds, or clear it.

All of it is made again when it is next needed. The folder is $MMDATA_CACHE, by default
~/.cache/mmdata_ext.
"""

from __future__ import annotations

import argparse
import math
import time

from ..errors import ConfigError, DataError, check_choice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('action', nargs='?', choices=('list', 'clear'), default='list')
    parser.add_argument(
        'kinds', nargs='*', metavar='KIND', help='only these, as "list" names them (default: all)'
    )
    parser.add_argument(
        '--unused-for',
        type=float,
        metavar='DAYS',
        help='only what has not been used for this many days',
    )


def run(args: argparse.Namespace) -> None:
    from ..storage import caches
    from ..storage.files import cache_root, remove

    if args.unused_for is not None and not args.unused_for >= 0:
        raise ConfigError(f'The number of days cannot be {args.unused_for:g}.')
    before = math.inf if args.unused_for is None else time.time() - args.unused_for * 24 * 3600
    found = {}
    for kind in args.kinds or caches.KINDS:
        check_choice('A kind of cache', kind, caches.KINDS)
        entries = caches.entries_of(cache_root() / kind) + caches.abandoned_in(cache_root() / kind)
        if unused := [entry for entry in entries if entry.last_used < before]:
            found[kind] = unused
    total = caches.format_size(sum(entry.size for entries in found.values() for entry in entries))
    if args.action == 'clear':
        failures = []
        for entry in (entry for entries in found.values() for entry in entries):
            try:
                remove(entry.path)
            except OSError as error:
                failures.append(f'{entry.path} ({error.strerror})')
        if failures:
            raise DataError(f'Cannot remove {len(failures)} item(s), such as {failures[0]}.')
        print(f'Freed {total} in {cache_root()}.')
        return
    print(f'{cache_root()} holds {total}{" that is unused" * (args.unused_for is not None)}.')
    if found:
        print(f'\n{"kind":<11}{"entries":>8}{"size":>10}  {"last used":<12}what')
    for kind, entries in found.items():
        size = caches.format_size(sum(entry.size for entry in entries))
        day = time.strftime('%Y-%m-%d', time.localtime(max(entries).last_used))
        print(f'{kind:<11}{len(entries):>8,}{size:>10}  {day:<12}{caches.KINDS[kind]}')
