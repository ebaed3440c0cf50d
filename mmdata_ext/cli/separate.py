"""Split songs into stems with a trained model."""

from __future__ import annotations

import argparse

from .options import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('checkpoint', help='a checkpoint file, or a work dir')
    parser.add_argument('song', nargs='+', help='audio or .stem.mp4 files, or folders of them')
    parser.add_argument(
        '--out', required=True, metavar='DIR', help='gets <source>.wav, or <song>/<source>.wav'
    )


def run(args: argparse.Namespace) -> None:
    from ..engine import load_model
    from ..inference.separate import separate_files

    model = load_model(config_from(args), args.checkpoint)
    for path in separate_files(model, args.song, args.out):
        print(path, flush=True)
