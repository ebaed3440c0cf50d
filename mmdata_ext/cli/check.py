"""Read every sample, and report what is wrong with the data.

Exits with 1 on a fault that would stop a job.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import sys

from .options import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('--json', action='store_true', help='print the whole report as JSON')
    parser.add_argument(
        '--copies', metavar='FILE', help='draw the copies that it finds, in a .png or .jpg'
    )


def run(args: argparse.Namespace) -> int:
    from ..inspection import check_data
    from ..visualization.sheets import picture_format

    if args.copies:
        picture_format(args.copies)
    with contextlib.redirect_stdout(sys.stderr):  # a config may print
        cfg = config_from(args)
    report = check_data(cfg)
    print(json.dumps(report.to_dict(), indent=2) if args.json else report.format())
    if args.copies:
        drawn = report.draw_pairs(args.copies)
        print(f'Wrote {args.copies}' if drawn else 'There are no copies to draw.', file=sys.stderr)
    return 0 if report.ok else 1
