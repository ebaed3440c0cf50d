"""Rank a gallery, or saved embeddings, for query images."""

from __future__ import annotations

import argparse
import os

from ..inference import Embedder, draw_matches
from ..visualization import format_table, write_csv
from ..visualization.sheets import picture_format
from .embed import add_model_arguments
from .options import config_from

_HEADER = ('query', 'rank', 'similarity', 'match')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument('queries', nargs='+', metavar='query', help='an image, or a folder of them')
    parser.add_argument(
        '--gallery', required=True, help='a folder of images, or a .npz file from "mmdata embed"'
    )
    parser.add_argument('--top', type=int, default=10, help='matches a query; default: %(default)s')
    parser.add_argument('--out', default='search.png', help='the picture; default: %(default)s')
    parser.add_argument('--csv', metavar='FILE', help='also save the table')


def _short(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ''))


def run(args: argparse.Namespace) -> None:
    picture_format(args.out)
    embedder = Embedder(config_from(args), args.checkpoint, args.batch_size)
    results = embedder.search(args.queries, args.gallery, args.top, args.skip_broken)
    rows = [
        (_short(query), match.rank, round(match.similarity, 4), _short(match.path))
        for query, matches in results.items()
        for match in matches
    ]
    draw_matches(results, args.out)
    if args.csv:
        write_csv(args.csv, _HEADER, rows)
    print(format_table(_HEADER, [(q, rank, f'{score:.4f}', m) for q, rank, score, m in rows]))
    print(f'Wrote {args.out}' + (f' and {args.csv}' if args.csv else ''))
