"""Samplers, and the stream of batches that they index."""

from .draws import WeightedSampler
from .loader import StreamLoader
from .processes import WorkerError
from .stream import Stream

__all__ = ['Stream', 'StreamLoader', 'WeightedSampler', 'WorkerError']
