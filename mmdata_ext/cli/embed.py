"""Save a unit-length feature for every image below a folder."""

from __future__ import annotations

import argparse

from ..errors import ConfigError
from ..inference import Embedder
from .options import add_config_arguments, config_from


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('checkpoint', help='a checkpoint, or the work folder of a run')
    parser.add_argument('--batch-size', type=int, default=64, help='default: %(default)s')
    parser.add_argument(
        '--skip-broken', action='store_true', help='leave out images that cannot be read'
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument('image_dir', help='images are found at any depth')
    parser.add_argument(
        '--out', default='embeddings.npz', metavar='FILE.npz', help='default: %(default)s'
    )


def run(args: argparse.Namespace) -> None:
    if not args.out.lower().endswith('.npz'):
        raise ConfigError(f'--out must end with .npz, but is "{args.out}".')
    embedder = Embedder(config_from(args), args.checkpoint, args.batch_size)
    embeddings = embedder.embed(args.image_dir, args.skip_broken)
    embeddings.save(args.out)
    print(f'Wrote {len(embeddings):,} × {embeddings.features.shape[1]} features to {args.out}')
