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
    results = gallery.identify(args.photos, threshold=threshold, skip_broken=args.skip_broken)
    if args.picture:
        sheets.draw_identifications(results, args.picture)
    rows = [(r.path, r.name, r.similarity, r.nearest_path, r.file_state) for r in results]
    models.report(args, rows, 'nearest', '')
    named = sum(found.name is not None for found in results)
    print(f'Named {named:,} of {len(results):,} at a threshold of {threshold:.4f}{basis}.')
