"""Say who each photograph shows, or that it is someone new."""

from __future__ import annotations

import argparse

from ..errors import ConfigError
from . import models


def rate(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith('%') else float(text)


def add_threshold_arguments(parser: argparse.ArgumentParser) -> None:
    strictness = parser.add_mutually_exclusive_group()
    strictness.add_argument(
        '--false-accept-rate',
        '--far',
        type=rate,
        default=0.05,
        metavar='RATE',
        help='the share of strangers who may be given a name, as 0.01 or 1%%; default: 5%%',
    )
    strictness.add_argument('--threshold', type=float, help='the least similarity to accept')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser)
    parser.add_argument('--gallery', required=True, metavar='FILE', help='from "mmdata enroll"')
    add_threshold_arguments(parser)
    parser.add_argument(
        '--strangers',
        metavar='FOLDER',
        help='measure the threshold on these photos of individuals who are not enrolled',
    )
    parser.add_argument('--csv', metavar='FILE', help='save path,name,similarity')
    parser.add_argument('--out', metavar='PICTURE', help='draw each photo with its match')


def run(args: argparse.Namespace) -> None:
    from ..inference import Gallery, draw_identifications
    from ..visualization import write_csv
    from ..visualization.sheets import picture_format

    if args.out:
        picture_format(args.out)
    if args.strangers and args.threshold is not None:
        raise ConfigError('--strangers measures a threshold, so leave out --threshold.')
    models.check_outputs([args.out, args.csv], [args.gallery, args.model, *args.photos])
    gallery = Gallery(args.gallery, models.embedder_from(args))
    threshold, basis = args.threshold, ''
    if threshold is None:
        threshold = gallery.threshold(args.false_accept_rate, args.strangers)
        basis = f', aiming at {args.false_accept_rate * 100:g}% false accepts'
    results = gallery.identify(args.photos, threshold=threshold, skip_broken=args.skip_broken)
    if args.csv:
        rows = [(models.short(r.path), r.name or '', round(r.similarity, 4)) for r in results]
        write_csv(args.csv, ('path', 'name', 'similarity'), rows)
    if args.out:
        draw_identifications(results, args.out)
    models.print_table(
        ('photo', 'name', 'similarity', 'nearest', ''),
        [
            (
                models.short(found.path),
                found.name or '(someone new)',
                found.similarity,
                models.short(found.nearest_path),
                found.file_state,
            )
            for found in results
        ],
    )
    named = sum(found.name is not None for found in results)
    print(f'Named {named:,} of {len(results):,} at a threshold of {threshold:.4f}{basis}.')
    models.report_files(args.out, args.csv)
