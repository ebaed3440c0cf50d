"""Save the batch that training sees at one step, as a picture and, for stems, as audio."""

from __future__ import annotations

import argparse

from .options import add_config_arguments, add_picture, check_outputs, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('--step', type=int, default=0, help='counted from 0 over all epochs')
    parser.add_argument('--seed', type=int, help="default: the config's")
    add_picture(parser, 'the batch; default: batch_<step>.png')


def run(args: argparse.Namespace) -> None:
    from ..inspection.browsing import save_batch

    args.picture = args.picture or f'batch_{args.step}.png'
    check_outputs(args)
    picture, *audio = save_batch(config_from(args), args.step, args.picture, args.seed)
    print(f'Wrote {picture}' + (f', and {len(audio)} files in {audio[0].parent}' if audio else ''))
