"""Read every sample, and report what is wrong with the data.

Given a folder, an archive or a URL in place of a config, it also says what the data is, and prints
a config for it. Exits with 1 on a fault that would stop a job.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
from typing import Any

from ..errors import ConfigError
from .options import (
    add_config_arguments,
    add_data_arguments,
    check_outputs,
    config_from,
    data_arguments,
    parse_options,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument('--json', action='store_true', help='print the whole report as JSON')
    parser.add_argument('--copies', dest='picture', metavar='FILE', help='draw the copies found')
    folder = parser.add_argument_group('for a folder, where --cfg-options sets other arguments')
    folder.add_argument('--task', choices=('reid', 'classification', 'separation'))
    add_data_arguments(folder)
    folder.add_argument('--save', action='store_true', help='write mmdata.json into the folder')


def _is_data(name: str) -> bool:
    """A shipped config's name wins over a folder's."""
    from ..engine.config import shipped_configs

    shipped = (path.stem for path in shipped_configs().glob('*.py'))
    if name in shipped or name.endswith(('.py', '.json', '.yaml', '.yml')):
        return False
    return '/' in name.removeprefix('configs/') or os.path.exists(name)


def run(args: argparse.Namespace) -> int:
    from ..inspection import check_data, check_folder

    check_outputs(args)
    arguments = data_arguments(args)
    result: Any
    if _is_data(args.config):
        if args.data_root:
            raise ConfigError('--data-root is to change a config. Name one, or leave it out.')
        for key, value in parse_options('--cfg-options', args.cfg_options).items():
            name, dot, inner = key.partition('.')
            arguments[name] = {**arguments.get(name, {}), inner: value} if dot else value
        result = check_folder(args.config, args.task, args.save, **arguments)
        report = result.report
    elif args.task or args.save or arguments:
        raise ConfigError(f'Those flags are for a folder. To check one, write ./{args.config}')
    else:
        with contextlib.redirect_stdout(sys.stderr):  # a config may print
            cfg = config_from(args)
        result = report = check_data(cfg)
    print(json.dumps(result.to_dict(), indent=2) if args.json else result.format())
    if args.picture:
        drawn = report.draw_pairs(args.picture)
        print(f'Wrote {args.picture}' if drawn else 'There are no copies to draw.', file=sys.stderr)
    return 0 if report.ok else 1
