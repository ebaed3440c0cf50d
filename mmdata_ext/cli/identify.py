"""Say who each photograph shows, or that it is someone new."""

from __future__ import annotations

import argparse

from ..errors import ConfigError
from . import models
from .options import add_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser)
    parser.add_argument('--gallery', required=True, metavar='FILE', help='from "mmdata enroll"')
    models.add_threshold(parser)
    parser.add_argument(
        '--strangers', metavar='FOLDER', help='individuals who are not enrolled, for the threshold'
    )
    parser.add_argument('--top', type=int, metavar='N', help='give the N likeliest names too')
    parser.add_argument(
        '--encounter',
        nargs='?',
        const=True,
        default=False,
        metavar='PATTERN',
        help="take all the photos as one query; or those of each sighting, as '{encounter}_*'",
    )
    models.add_csv(parser, 'path', 'name', 'similarity')
    add_picture(parser, 'each photo with its match')


def run(args: argparse.Namespace) -> None:
    from ..inference import Embedder, Gallery, sheets

    if args.strangers and args.threshold is not None:
        raise ConfigError('--strangers measures a threshold, so leave out --threshold.')
    gallery = Gallery(args.gallery, models.open_model(args, Embedder))
    threshold, basis = args.threshold, ''
    if threshold is None:
        threshold = gallery.threshold(args.false_accept_rate, args.strangers)
        basis = f', aiming at {args.false_accept_rate * 100:g}% false accepts'
    asked = dict(top=1 if args.top is None else args.top, encounters=args.encounter)
    results = gallery.identify(
        args.photos, args.false_accept_rate, threshold, args.skip_broken, **asked
    )
    if args.picture:
        sheets.draw_identifications(results, args.picture)
    shown = len(results[0].candidates) if args.top else 0
    for rank in range(1, shown + 1):
        args.csv_header += (f'candidate_{rank}', f'similarity_{rank}')
    rows = []
    for found in results:
        likeliest = (
            cell for own in found.candidates[:shown] for cell in (own.name, own.similarity)
        )
        answer = found.path, found.name, found.similarity
        rows.append((*answer, *likeliest, found.nearest_path, found.file_state))
    models.report(args, rows, 'nearest', '')
    named = sum(found.name is not None for found in results)
    print(f'Named {named:,} of {len(results):,} at a threshold of {threshold:.4f}{basis}.')
