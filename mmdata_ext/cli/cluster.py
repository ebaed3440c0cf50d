"""Group unlabelled photographs by who they show, and draw a contact sheet."""

from __future__ import annotations

import argparse
import collections

from . import models
from .options import add_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser)
    parser.add_argument('--neighbours', type=int, help='about the photos that an individual has')
    parser.add_argument('--distance', type=float, help='from 0 to 1: more gives fewer clusters')
    models.add_csv(parser, 'path', 'cluster')
    add_picture(parser, 'the clusters', 'clusters.png')


def run(args: argparse.Namespace) -> None:
    from ..inference import Embedder, clusters, sheets

    clusters.check_settings(args.neighbours, args.distance)
    embeddings = models.open_model(args, Embedder).embed(args.photos, args.skip_broken)
    found = clusters.cluster(embeddings, args.neighbours, args.distance).tolist()
    sheets.draw_clusters(embeddings.paths, found, args.picture)
    rows = sorted(zip(embeddings.paths, found), key=lambda row: row[1])
    models.report(args, rows)
    sizes = list(collections.Counter(found).values())
    print(
        f'{len(rows):,} photo(s) in {len(sizes):,} cluster(s). The largest has {max(sizes):,}, '
        f'and {sizes.count(1):,} are alone.'
    )
