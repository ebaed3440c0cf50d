"""What the commands that use a trained model share: their flags, and printing a result."""

from __future__ import annotations

import argparse
import glob
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError
from .options import add_config_changes, config_from

if TYPE_CHECKING:
    from mmengine.config import Config

    from ..inference import Embedder

MODEL_HELP = 'the work folder of a run, or a checkpoint'
PHOTOS_HELP = 'image files, or folders, archives and URLs that hold them at any depth'


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--batch-size', type=int, default=64, help='default: %(default)s')
    parser.add_argument(
        '--skip-broken', action='store_true', help='leave out images that cannot be read'
    )


def add_config_flag(parser: argparse.ArgumentParser, dest: str = 'config') -> None:
    parser.add_argument(
        '--config',
        dest=dest,
        metavar='CONFIG',
        help="replaces the checkpoint's own description, which older checkpoints lack",
    )
    add_config_changes(parser)


def add_model_and_photos(parser: argparse.ArgumentParser, required: bool = True) -> None:
    # Not nargs='?' or '*', which argparse fills with nothing if a flag comes first.
    parser.add_argument('model', metavar='MODEL', help=MODEL_HELP).required = required
    parser.add_argument('photos', metavar='PHOTOS', nargs='+', help=PHOTOS_HELP).required = required
    add_config_flag(parser)
    add_reading_arguments(parser)


def optional_config(args: argparse.Namespace) -> Config | None:
    if args.config is None and args.cfg_options:
        raise ConfigError('--cfg-options changes a config: name one with --config.')
    return None if args.config is None else config_from(args)


def embedder_from(args: argparse.Namespace) -> Embedder:
    from ..inference import Embedder

    return Embedder(optional_config(args), args.model, args.batch_size)


def add_either_form(parser: argparse.ArgumentParser, photos: str) -> None:
    """``[CONFIG] MODEL PHOTOS...``, which :func:`read_either_form` sorts out."""
    parser.add_argument(
        'config', metavar='[CONFIG]', help='a config, if the checkpoint does not describe itself'
    )
    parser.add_argument('checkpoint', metavar='MODEL', help=MODEL_HELP)
    parser.add_argument(photos, metavar='PHOTOS', nargs='+', help=PHOTOS_HELP).required = False
    add_config_flag(parser, 'named_config')
    add_reading_arguments(parser)


def read_either_form(args: argparse.Namespace, rest: Sequence[str] | None) -> None:
    """Set ``args.config``, ``args.model`` and ``args.photos``."""
    from ..engine.config import shipped_configs

    first, second = args.config, args.checkpoint
    is_config = first.endswith(('.py', '.json', '.yaml', '.yml')) or (
        (shipped_configs() / f'{first.removeprefix("configs/")}.py').is_file()
        and not (_holds_model(first) and not _holds_model(second))
    )
    if is_config or (_holds_model(second) and not os.path.exists(first)):
        if args.named_config or not rest:
            raise ConfigError('Give MODEL PHOTOS..., with at most one config.')
        args.model, args.photos = second, list(rest)
    else:
        args.config, args.model, args.photos = args.named_config, first, [second, *(rest or ())]


def _holds_model(path: str) -> bool:
    return path.endswith('.pth') or bool(glob.glob(os.path.join(glob.escape(path), '*.pth')))


def check_outputs(outputs: Sequence[str | None], inputs: Sequence[str | None] = ()) -> None:
    """Before the work starts: no output may replace an input or another output."""
    from ..storage.paths import canonical, is_url

    taken = {canonical(path) for path in inputs if path}
    for path in filter(None, outputs):
        if is_url(path) or os.path.isdir(path):
            raise ConfigError(f'Cannot write to {path}. Give the name of a local file.')
        if canonical(path) in taken:
            raise ConfigError(f'Writing {path} would replace a file of this command. Rename it.')
        taken.add(canonical(path))


def short(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ''))


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    from ..visualization import format_table

    cells = [[f'{cell:.4f}' if isinstance(cell, float) else cell for cell in row] for row in rows]
    print(format_table(header, cells))


def report_files(*paths: str | None) -> None:
    if written := [path for path in paths if path]:
        print(f'Wrote {" and ".join(written)}')
