"""Read every sample, and report what is wrong with the data.

Exits with 1 on a fault that would stop a job.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import sys

from ..inspection import check_data
from .options import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('--json', action='store_true', help='print the whole report as JSON')


def run(args: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):  # a config may print
        cfg = config_from(args)
    report = check_data(cfg)
    print(json.dumps(report.to_dict(), indent=2) if args.json else report.format())
    return 0 if report.ok else 1
