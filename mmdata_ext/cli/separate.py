"""Split a song into stems with a trained model."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..engine import load_model
from ..inference import separate_file
from .options import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('checkpoint', help='a checkpoint file, or a work dir')
    parser.add_argument('song', type=Path, help='WAV, FLAC, OGG, MP3, M4A or .stem.mp4')
    parser.add_argument(
        '--out', type=Path, required=True, metavar='DIR', help='gets one <source>.wav a source'
    )


def run(args: argparse.Namespace) -> None:
    model = load_model(config_from(args), args.checkpoint)
    print(*separate_file(model, args.song, args.out), sep='\n')
