"""Read every sample, and report what is wrong with the data.

Given a folder, an archive or a URL in place of a config, it also says what the data is, and prints
a config for it. Exits with 1 on a fault that would stop a job.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import sys

from ..errors import ConfigError
from .options import add_config_arguments, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        '--task',
        choices=('reid', 'classification', 'separation'),
        help='what to read a folder as; default: the likeliest',
    )
    parser.add_argument('--json', action='store_true', help='print the whole report as JSON')
    parser.add_argument(
        '--copies', metavar='FILE', help='draw the copies that it finds, in a .png or .jpg'
    )


def run(args: argparse.Namespace) -> int:
    from ..inspection import check_data, check_folder
    from ..inspection.checks.folder import FolderCheck, names_data
    from ..inspection.findings import DataReport
    from ..visualization.sheets import picture_format

    if args.copies:
        picture_format(args.copies)
    result: DataReport | FolderCheck
    if names_data(args.config):
        if args.data_root or args.cfg_options:
            raise ConfigError(
                '--data-root and --cfg-options change a config. Name one, as in: '
                'mmdata check reid_photos --data-root FOLDER'
            )
        result = check_folder(args.config, args.task)
        report = result.report
    elif args.task:
        raise ConfigError(f'--task is for a folder. To check one, write ./{args.config}')
    else:
        with contextlib.redirect_stdout(sys.stderr):  # a config may print
            cfg = config_from(args)
        result = report = check_data(cfg)
    print(json.dumps(result.to_dict(), indent=2) if args.json else result.format())
    if args.copies:
        drawn = report.draw_pairs(args.copies)
        print(f'Wrote {args.copies}' if drawn else 'There are no copies to draw.', file=sys.stderr)
    return 0 if report.ok else 1
