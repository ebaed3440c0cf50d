"""Add named photographs to a gallery, or rename, remove and list what it holds."""

from __future__ import annotations

import argparse

from ..errors import ConfigError, some_of
from . import models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser, required=False)
    parser.add_argument('--gallery', required=True, metavar='FILE', help='made if it is not there')
    naming = parser.add_mutually_exclusive_group()
    naming.add_argument('--name', help='who all the photos show; default: as training reads them')
    naming.add_argument('--layout', action='append', help="a pattern, such as '{identity}_*'")
    upkeep = parser.add_argument_group('without MODEL and PHOTOS').add_mutually_exclusive_group()
    upkeep.add_argument('--rename', nargs=2, metavar=('OLD', 'NEW'), help='NEW may be in use')
    upkeep.add_argument(
        '--remove', nargs='+', action='extend', metavar='NAME', help='names, or enrolled files'
    )
    upkeep.add_argument('--list', action='store_true', help='count the photos of each name')


def run(args: argparse.Namespace) -> None:
    from ..inference import Embedder, Gallery
    from ..visualization.tables import format_table, printable

    if bool(args.photos) == bool(args.rename or args.remove or args.list):
        raise ConfigError('Give either MODEL and PHOTOS, or one of --rename, --remove and --list.')
    gallery = Gallery(args.gallery, models.open_model(args, Embedder) if args.photos else None)
    if args.photos:
        done = gallery.enroll(args.photos, args.name, args.skip_broken, args.layout)
        print(f'Added {done.added:,}, updated {done.updated:,}, already there {done.skipped:,}.')
        if done.left_out:
            print(f'Left out {done.left_out:,} that were removed. --name brings them back.')
    elif args.rename:
        print(f'Renamed {gallery.rename(*args.rename):,} photo(s).')
    elif args.remove:
        print(f'Removed {gallery.remove(*args.remove):,} photo(s).')
    counts = gallery.counts()
    if args.list:
        print(format_table(('name', 'photos'), counts.items()))
    held = f'{args.gallery} holds {sum(counts.values()):,} photo(s) of {len(counts):,} name(s)'
    print(printable(f'{held}: {some_of(counts)}' if counts else f'{held}.'))
