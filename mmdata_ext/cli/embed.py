"""Save a unit-length feature for every image below a folder."""

from __future__ import annotations

import argparse

from ..errors import ConfigError
from . import models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser)
    parser.add_argument('--out', default='embeddings.npz', help='default: %(default)s')


def run(args: argparse.Namespace) -> None:
    from ..inference import Embedder

    if not args.out.lower().endswith('.npz'):
        raise ConfigError(f'--out must end with .npz, but is "{args.out}".')
    embeddings = models.open_model(args, Embedder).embed(args.photos, args.skip_broken)
    embeddings.save(args.out)
    print(f'Wrote {len(embeddings):,} × {embeddings.features.shape[1]} features to {args.out}')
