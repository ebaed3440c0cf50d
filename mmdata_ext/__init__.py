"""Fast, reproducible, distributed-safe datasets for MMEngine. Importing registers everything."""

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
    moved,
    stream,
    transforms,
)
from .stream import Stream

moved.keep_old_paths()

__version__ = '0.2.0'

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
