"""Group unlabelled photographs by who they show, and draw a contact sheet."""

from __future__ import annotations

import argparse

from . import models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser)
    parser.add_argument(
        '--neighbours',
        type=int,
        metavar='K',
        help='about the number of photos that an individual has; default: found from the photos',
    )
    parser.add_argument(
        '--distance',
        type=float,
        metavar='D',
        help='groups nearer than this are joined, from 0 to 1: more gives fewer clusters',
    )
    parser.add_argument('--csv', metavar='FILE', help='save path,cluster')
    parser.add_argument(
        '--out', default='clusters.png', help='the contact sheet; default: %(default)s'
    )


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from ..inference import cluster, draw_clusters
    from ..inference.clusters import check_settings
    from ..visualization import write_csv
    from ..visualization.sheets import picture_format

    picture_format(args.out)
    check_settings(args.neighbours, args.distance)
    models.check_outputs([args.out, args.csv], [args.model, *args.photos])
    embeddings = models.embedder_from(args).embed(args.photos, args.skip_broken)
    clusters = cluster(embeddings, args.neighbours, args.distance)
    rows = list(zip(map(models.short, embeddings.paths), clusters.tolist()))
    if args.csv:
        write_csv(args.csv, ('path', 'cluster'), rows)
    draw_clusters(embeddings.paths, clusters, args.out)
    models.print_table(('photo', 'cluster'), sorted(rows, key=lambda row: row[1]))
    sizes = np.bincount(clusters)
    print(
        f'{len(rows):,} photo(s) in {len(sizes):,} cluster(s). The largest has {sizes.max():,}, '
        f'and {(sizes == 1).sum():,} are alone.'
    )
    models.report_files(args.out, args.csv)
