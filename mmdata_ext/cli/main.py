"""Parse the command line, and turn a user's mistake into one message."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TextIO, cast

from .. import __version__, _import_everything
from ..errors import MMDataError
from .options import as_flags, is_exported

COMMANDS = (
    *('check', 'browse', 'download', 'pack', 'cache'),
    *('train', 'test', 'import'),
    *('enroll', 'identify', 'cluster', 'predict', 'embed', 'search', 'separate', 'export'),
)

# How constructors and registries refuse a config. Anything else is a bug, and keeps its traceback.
_CONFIG_MISTAKE = re.compile(
    r'unexpected keyword argument|missing \d+ required|is not in the \S+ registry'
    r'|must contain the key "type"|should be either all None'
)


def build_parser(wanted: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog='mmdata', description='Train on, inspect and use datasets.'
    )
    parser.add_argument('--version', action='version', version=f'mmdata_ext {__version__}')
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')
    for name in wanted:
        module = importlib.import_module(f'{__package__}.{name}')
        summary = (module.__doc__ or '').partition('\n')[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument('--traceback', action='store_true', help='show where an error arose')
        command.set_defaults(run=module.run)
    return parser


def explain(error: Exception, args: argparse.Namespace) -> str | None:
    """The message for an error that the user can fix, or None."""
    if isinstance(error, MMDataError | OSError):
        message = str(error)
        for shown, arguments in getattr(error, 'offers', {}).items():
            message = message.replace(f'  {shown}  ', f'  {as_flags(arguments, args) or shown}  ')
        return message
    if isinstance(error, TypeError | KeyError | ValueError) and _CONFIG_MISTAKE.search(str(error)):
        problem = str(error.args[0]).partition(' Please check')[0].rstrip('.')
        return f'{problem}. Check the config and --cfg-options.'
    return None


@contextlib.contextmanager
def _brief_side_errors(in_full: bool) -> Iterator[None]:
    """On a full disk, the log and TensorBoard's thread would bury the message in tracebacks."""
    before = logging.raiseExceptions, threading.excepthook

    def report(failure: threading.ExceptHookArgs) -> None:
        if isinstance(failure.exc_value, OSError):
            sys.stderr.write(f'mmdata: a background task has stopped: {failure.exc_value}\n')
        else:
            before[1](failure)

    if not in_full:
        logging.raiseExceptions, threading.excepthook = False, report
    try:
        yield
    finally:
        logging.raiseExceptions, threading.excepthook = before


class _Pipe:
    """An output whose reader may leave, as ``head`` does. The command then finishes in silence."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)


def _share_the_machine() -> None:
    """Import torch for a command. What the user has set stays, as does a torch that is running."""
    if 'torch' in sys.modules:
        return
    # A waiting thread spins for milliseconds, and on a busy machine holds up the one it waits for.
    if not os.environ.keys() & {'OMP_WAIT_POLICY', 'GOMP_SPINCOUNT', 'KMP_BLOCKTIME'}:
        os.environ.update(GOMP_SPINCOUNT='1000', KMP_BLOCKTIME='1')
    import torch

    from ..core.threads import usable_cores

    is_set = os.environ.keys() & {'OMP_NUM_THREADS', 'MKL_NUM_THREADS'}
    if not is_set and usable_cores() < torch.get_num_threads():  # torch overlooks a CPU quota
        torch.set_num_threads(usable_cores())


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    args = build_parser(argv[:1] if argv and argv[0] in COMMANDS else COMMANDS).parse_args(argv)
    try:
        # An exported file needs no torch, which takes seconds to import.
        needs_torch = args.command == 'export' or not is_exported(vars(args).get('model') or '')
        if needs_torch:
            _share_the_machine()
        with (
            _brief_side_errors(args.traceback),
            contextlib.redirect_stdout(cast(TextIO, _Pipe(sys.stdout))),
            contextlib.redirect_stderr(cast(TextIO, _Pipe(sys.stderr))),
        ):
            if needs_torch:
                _import_everything()
            return args.run(args) or 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        message = explain(error, args)
        if message is None or args.traceback:
            raise
        sys.stderr.write(f'mmdata {args.command}: error: {message}\n')
        return 1
