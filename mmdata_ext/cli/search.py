"""Rank a gallery, or saved embeddings, for query images."""

from __future__ import annotations

import argparse

from . import models
from .options import add_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser)
    parser.add_argument('--gallery', required=True, help='a folder, or a file of embed or enroll')
    parser.add_argument('--top', type=int, default=10, help='matches a query; default: %(default)s')
    parser.add_argument('--rerank', action='store_true', help='order by k-reciprocal re-ranking')
    models.add_csv(parser, 'query', 'rank', 'similarity', 'match')
    add_picture(parser, 'the matches', 'search.png')


def run(args: argparse.Namespace) -> None:
    from ..inference import Embedder, sheets

    embedder = models.open_model(args, Embedder)
    found = embedder.search(args.photos, args.gallery, args.top, args.skip_broken, args.rerank)
    sheets.draw_matches(found, args.picture)
    rows = [
        (query, m.rank, m.similarity, m.path, m.file_state) for query in found for m in found[query]
    ]
    models.report(args, rows, '')
