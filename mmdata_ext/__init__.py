"""Fast, reproducible, distributed-safe datasets for MMEngine. Importing registers everything."""

import importlib
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import (
        adapters,
        core,
        datasets,
        engine,
        errors,
        evaluation,
        inference,
        inspection,
        io,
        keys,
        models,
        stream,
        transforms,
    )
    from .stream import Stream

__version__ = '0.3.0'

__all__ = [
    'Stream',
    '__version__',
    'adapters',
    'core',
    'datasets',
    'engine',
    'errors',
    'evaluation',
    'inference',
    'inspection',
    'io',
    'keys',
    'models',
    'stream',
    'transforms',
]


def _import_everything() -> None:
    globals()['Stream'] = importlib.import_module('.stream', __name__).Stream
    for name in __all__:
        if name not in globals():
            importlib.import_module(f'.{name}', __name__)


def _started_as_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ''
    if program == '-m':
        return sys.orig_argv[-len(sys.argv)] == __name__
    is_worker = 'multiprocessing.spawn' in sys.modules  # which inherits the command's argv
    return os.path.basename(program) in ('mmdata', 'mmdata.exe') and not is_worker


# The command imports the rest once it has read its flags and set what torch reads on import.
if not _started_as_the_command():
    _import_everything()
