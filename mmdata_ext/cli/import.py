"""Turn torchreid's OSNet weights into a MODEL that the other commands take."""

from __future__ import annotations

import argparse

from .options import check_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('model', metavar='WEIGHTS', help='a state dict or a training checkpoint')
    parser.add_argument('--out', required=True, metavar='MODEL', help='the .pth file to write')
    parser.add_argument(
        '--input-size',
        nargs=2,
        type=int,
        default=(256, 128),
        metavar=('HEIGHT', 'WIDTH'),
        help='that it was trained at; default: 256 128',
    )


def run(args: argparse.Namespace) -> None:
    from ..inference.importing import import_weights

    check_outputs(args)
    found = import_weights(args.model, args.out, args.input_size)
    name, (height, width) = 'OSNet-IBN' if found['ibn'] else 'OSNet', found['input_size']
    print(
        f'Wrote {args.out}: {name} x{found["width"]:g}, for images {height} high and {width} wide.'
    )
