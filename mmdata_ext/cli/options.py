"""Flags that several commands share. Imports are late, so that ``--help`` starts at once."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError

if TYPE_CHECKING:
    from mmengine.config import Config

    from ..engine import StreamRunner

_INPUTS = ('config', 'checkpoint', 'model', 'gallery', 'strangers', 'calibrate')
_FILES = {
    'embed': r'\APK.{28}version\.npy(?!.*names\.npy)(?=.*paths\.npy)(?=.*model\.npy)',
    'export': r'\A\x08.*\n\x0fdecode_at_least\x12',
    'test': r'\A\x80.*written by mmdata test\Z',
    'import': r'\APK.{0,400}written by mmdata import',
}


def is_exported(model: str) -> bool:
    return model.lower().endswith('.onnx')


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help='a config file, or the name of a shipped one')
    add_config_changes(parser)


def add_config_changes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--data-root', metavar='DIR', help="every dataset's folder, archive or URL")
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action='extend',
        default=[],
        metavar='KEY=VALUE',
        help='change config values, as in train_dataloader.num_workers=2 or key="[1,2]"',
    )


def parse_options(flag: str, given: Sequence[str]) -> dict[str, Any]:
    """Read ``KEY=VALUE`` arguments. A value may be a number, None or a list."""
    from mmengine.config import DictAction

    options = {}
    for option in given:
        key, equals, text = option.partition('=')
        if not equals:
            raise ConfigError(f'{flag} {option}: expected KEY=VALUE.')
        # MMEngine's parser strips the spaces out of a path or a name.
        is_text = ' ' in text.strip() and ',' not in text and text[:1] not in '[('
        try:
            options[key] = text if is_text else DictAction._parse_iterable(text)
        except AssertionError:
            raise ConfigError(f'{flag} {option}: the brackets do not match.') from None
    return options


def config_from(args: argparse.Namespace) -> Config:
    from ..engine import load_config

    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for the modules that custom_imports names
    options = parse_options('--cfg-options', args.cfg_options)
    return load_config(args.config, args.data_root, options)


def add_data_arguments(parser: Any) -> None:
    parser.add_argument('--layout', action='append', help='a known layout, or one of the patterns')
    parser.add_argument('--ann-file', metavar='FILE', help='the list in the folder that has labels')
    parser.add_argument('--columns', nargs='+', metavar='KEY=HEADING', help='as identity=whale_id')


def data_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """What the flags of :func:`add_data_arguments` say, as a dataset's arguments."""
    layout = args.layout[0] if len(args.layout or ()) == 1 else args.layout
    columns = parse_options('--columns', args.columns or ())
    given = dict(layout=layout, ann_file=args.ann_file, columns=columns)
    return {name: value for name, value in given.items() if value}


def as_flags(arguments: Mapping[str, Any], args: argparse.Namespace) -> str | None:
    """A dataset's arguments as this command takes them. None if it does not."""

    def pairs(values: Mapping[str, Any], prefix: str = '') -> Iterator[str]:
        for key, value in values.items():
            items = value if isinstance(value, list | tuple) else [value]
            yield f'{prefix}{key}={",".join(map(str, items))}'

    words: list[str] = []
    for name, value in arguments.items():
        if name in ('layout', 'ann_file') and name in args:
            for text in [value] if isinstance(value, str) else value:
                words += [f'--{name.replace("_", "-")}', text]
        elif name == 'columns' and name in args:
            words += ['--columns', *pairs(value)]
        elif args.command == 'check' and name not in ('spec', 'data_root'):
            is_nested = isinstance(value, Mapping)
            words += [
                '--cfg-options',
                *(pairs(value, f'{name}.') if is_nested else pairs({name: value})),
            ]
        else:
            return None
    return shlex.join(words)


def check_outputs(args: argparse.Namespace) -> None:
    """Before the work starts: refuse an output that would replace what is not its like."""
    from ..storage.outputs import REPORT, mark, require_writable
    from ..visualization.sheets import picture_format

    given, own = vars(args), mark(args.command)
    if given.get('picture'):
        picture_format(args.picture)
    header = ','.join(f'"{name}"' for name in given.get('csv_header', ()))
    outputs = {
        'picture': (own, 'a picture'),
        'csv': (rf'\A{header}(\r\n|,"candidate_1")', 'a table'),
        'report': (REPORT, 'a report'),
        'out': (_FILES.get(args.command, own), 'a file'),
    }
    inputs = [*map(given.get, _INPUTS), *(given.get('photos') or ())]
    for name, (pattern, kind) in outputs.items():
        if path := given.get(name):
            require_writable(path, pattern, f'{kind} of "mmdata {args.command}"', inputs)
            inputs.append(path)


def add_picture(parser: argparse.ArgumentParser, shows: str, default: str | None = None) -> None:
    words = f'a .png or .jpg of {shows}' + '; default: %(default)s' * bool(default)
    parser.add_argument('--out', dest='picture', default=default, metavar='FILE', help=words)


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--work-dir', metavar='DIR', help='default: work_dirs/<config name>')
    parser.add_argument('--seed', type=int, help='decides the weights, order and augmentations')
    parser.add_argument('--amp', action='store_true', help='use mixed precision')
    parser.add_argument(
        '--launcher',
        choices=('none', 'pytorch', 'slurm', 'mpi'),
        help='default: pytorch under torchrun, else none',
    )
    parser.add_argument('--local_rank', '--local-rank', type=int, help=argparse.SUPPRESS)


def job_config_from(args: argparse.Namespace, cfg: Config | None = None) -> Config:
    from ..engine.distributed import detect_launcher

    cfg = config_from(args) if cfg is None else cfg
    cfg.work_dir = args.work_dir or cfg.get('work_dir') or f'work_dirs/{Path(cfg.filename).stem}'
    if '://' in str(cfg.work_dir):
        raise ConfigError('The work folder (--work-dir) must be on a disk, and cannot be a URL.')
    cfg.launcher = args.launcher or detect_launcher()
    if args.seed is not None:
        if not 0 <= args.seed < 2**32:
            raise ConfigError(f'--seed must be from 0 to {2**32 - 1}, not {args.seed}.')
        cfg.randomness = {**cfg.get('randomness', {}), 'seed': args.seed}
    return cfg


def require_keys(cfg: Config, *keys: str) -> None:
    for key in keys:
        if cfg.get(key) is None:
            raise ConfigError(f'{cfg.filename} has no {key}, which this command needs.')


@contextlib.contextmanager
def running(cfg: Config) -> Iterator[StreamRunner]:
    from ..engine import StreamRunner
    from ..engine.distributed import end_process_group
    from ..registry import RUNNERS

    runner = RUNNERS.build(cfg) if 'runner_type' in cfg else StreamRunner.from_cfg(cfg)
    yield runner
    runner.visualizer.close()
    if runner.distributed:
        end_process_group(runner)
