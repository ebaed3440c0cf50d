"""Rank a gallery, or saved embeddings, for query images."""

from __future__ import annotations

import argparse

from . import models

_HEADER = ('query', 'rank', 'similarity', 'match')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_either_form(parser, 'queries')
    parser.add_argument(
        '--gallery',
        required=True,
        help='a folder of images, or a file from "mmdata embed" or "mmdata enroll"',
    )
    parser.add_argument('--top', type=int, default=10, help='matches a query; default: %(default)s')
    parser.add_argument(
        '--rerank',
        action='store_true',
        help='order by k-reciprocal re-ranking, which helps if each identity has several images',
    )
    parser.add_argument('--out', default='search.png', help='the picture; default: %(default)s')
    parser.add_argument('--csv', metavar='FILE', help='also save the table')


def run(args: argparse.Namespace) -> None:
    from ..inference import draw_matches
    from ..visualization import write_csv
    from ..visualization.sheets import picture_format

    models.read_either_form(args, args.queries)
    picture_format(args.out)
    models.check_outputs([args.out, args.csv], [args.gallery, args.model, *args.photos])
    embedder = models.embedder_from(args)
    results = embedder.search(args.photos, args.gallery, args.top, args.skip_broken, args.rerank)
    rows = [
        (models.short(query), m.rank, round(m.similarity, 4), models.short(m.path), m.file_state)
        for query, matches in results.items()
        for m in matches
    ]
    draw_matches(results, args.out)
    if args.csv:
        write_csv(args.csv, _HEADER, [row[:-1] for row in rows])
    models.print_table((*_HEADER, ''), rows)
    models.report_files(args.out, args.csv)
