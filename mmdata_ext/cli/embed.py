"""Save a unit-length feature for every image below a folder."""

from __future__ import annotations

import argparse

from ..errors import ConfigError
from .models import add_either_form, check_outputs, embedder_from, read_either_form


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_either_form(parser, 'image_dir')
    parser.add_argument(
        '--out', default='embeddings.npz', metavar='FILE.npz', help='default: %(default)s'
    )


def run(args: argparse.Namespace) -> None:
    from ..inference import Embeddings

    read_either_form(args, args.image_dir)
    if not args.out.lower().endswith('.npz'):
        raise ConfigError(f'--out must end with .npz, but is "{args.out}".')
    check_outputs([args.out])
    if Embeddings.is_in(args.out, 'names'):
        raise ConfigError(
            f'{args.out} is a gallery, whose names would be lost. Choose another --out.'
        )
    embeddings = embedder_from(args).embed(args.photos, args.skip_broken)
    embeddings.save(args.out)
    print(f'Wrote {len(embeddings):,} × {embeddings.features.shape[1]} features to {args.out}')
