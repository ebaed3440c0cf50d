"""What the commands that use a trained model share: their flags, and printing a result."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from typing import Any

from ..errors import ConfigError
from .options import add_config_changes, check_outputs, config_from

_PHOTOS_HELP = 'image files, or folders, archives and URLs that hold them at any depth'


def add_model(parser: argparse.ArgumentParser, required: bool = True) -> None:
    # Not nargs='?' or '*', which argparse fills with nothing if a flag comes first.
    model = parser.add_argument(
        'model', metavar='MODEL', help='a work folder, checkpoint or .onnx file'
    )
    model.required = required
    parser.add_argument('--config', help="replaces the checkpoint's own description")
    add_config_changes(parser)


def add_model_and_photos(parser: argparse.ArgumentParser, required: bool = True) -> None:
    add_model(parser, required)
    photos = parser.add_argument('photos', metavar='PHOTOS', nargs='+', help=_PHOTOS_HELP)
    photos.required = required
    parser.add_argument('--batch-size', type=int, default=64, help='default: %(default)s')
    parser.add_argument('--skip-broken', action='store_true', help='leave out unreadable images')


def add_csv(parser: argparse.ArgumentParser, *header: str) -> None:
    parser.add_argument('--csv', metavar='FILE', help=f'save {",".join(header)}')
    parser.set_defaults(csv_header=header)


def add_threshold(parser: argparse.ArgumentParser) -> None:
    def rate(text: str) -> float:
        return float(text[:-1]) / 100 if text.endswith('%') else float(text)

    strictness = parser.add_mutually_exclusive_group()
    strictness.add_argument(
        '--false-accept-rate',
        '--far',
        type=rate,
        default=0.05,
        metavar='RATE',
        help='the share of strangers who may be given a name, as 0.01 or 1%%; default: 5%%',
    )
    strictness.add_argument('--threshold', type=float, help='the least similarity to accept')


def open_model(args: argparse.Namespace, kind: Any) -> Any:
    """Check the command's outputs, and open its model as a ``TrainedModel`` of this kind."""
    check_outputs(args)
    if args.config is None and args.cfg_options:
        raise ConfigError('--cfg-options changes a config: name one with --config.')
    return kind(args.model, args.config and config_from(args), vars(args).get('batch_size', 64))


def report(args: argparse.Namespace, rows: Sequence[Sequence[Any]], *more: str) -> None:
    """Print the rows, and save them in ``--csv`` without the ``more`` columns at their end."""
    from ..visualization.tables import format_table, write_csv

    def shown(cell: Any) -> Any:
        if isinstance(cell, str):
            return cell.removeprefix(os.path.join(os.getcwd(), ''))
        return round(cell, 4) if isinstance(cell, float) else cell

    header, rows = args.csv_header, [list(map(shown, row)) for row in rows]
    if args.csv:
        write_csv(args.csv, header, [row[: len(header)] for row in rows])
    print(format_table((*header, *more), rows, blank='(someone new)'))
    if written := [path for path in (vars(args).get('picture'), args.csv) if path]:
        print(f'Wrote {" and ".join(written)}')
