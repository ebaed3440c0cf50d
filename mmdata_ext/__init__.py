"""Fast, reproducible, distributed-safe datasets for MMEngine. Importing registers everything."""

from . import adapters, datasets, engine, errors, evaluation, io, keys, models, stream, transforms
from .stream import Stream

__version__ = '0.1.0'

__all__ = [
    'Stream',
    '__version__',
    'adapters',
    'datasets',
    'engine',
    'errors',
    'evaluation',
    'io',
    'keys',
    'models',
    'stream',
    'transforms',
]
