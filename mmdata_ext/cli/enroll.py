"""Add named photographs to a gallery, or rename, remove and list what it holds."""

from __future__ import annotations

import argparse

from ..errors import ConfigError
from . import models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser, required=False)
    parser.add_argument('--gallery', required=True, metavar='FILE', help='made if it is not there')
    naming = parser.add_mutually_exclusive_group()
    naming.add_argument('--name', help="who all the photos show; default: each photo's folder")
    naming.add_argument(
        '--layout', metavar='PATTERN', help="where the name is in a path, as in '{identity}_*'"
    )
    upkeep = parser.add_argument_group('without MODEL and PHOTOS').add_mutually_exclusive_group()
    upkeep.add_argument('--rename', nargs=2, metavar=('OLD', 'NEW'), help='NEW may be in use')
    upkeep.add_argument(
        '--remove', nargs='+', action='extend', metavar='NAME', help='names, or enrolled files'
    )
    upkeep.add_argument('--list', action='store_true', help='count the photos of each name')


def run(args: argparse.Namespace) -> None:
    from ..inference import Gallery
    from ..visualization.tables import printable

    if bool(args.photos) == bool(args.rename or args.remove or args.list):
        raise ConfigError('Give either MODEL and PHOTOS, or one of --rename, --remove and --list.')
    gallery = Gallery(args.gallery, models.embedder_from(args) if args.photos else None)
    if args.photos:
        done = gallery.enroll(args.photos, args.name, args.skip_broken, args.layout)
        print(f'Added {done.added:,}, updated {done.updated:,}, already there {done.skipped:,}.')
    elif args.rename:
        print(f'Renamed {gallery.rename(*args.rename):,} photo(s).')
    elif args.remove:
        print(f'Removed {gallery.remove(*args.remove):,} photo(s).')
    counts = gallery.counts()
    if args.list:
        models.print_table(('name', 'photos'), list(counts.items()))
    examples = ', '.join([*map(printable, list(counts)[:5]), *['…'] * (len(counts) > 5)])
    print(
        f'{args.gallery} holds {sum(counts.values()):,} photo(s) of {len(counts):,} name(s)'
        + (f': {examples}' if counts else '.')
    )
