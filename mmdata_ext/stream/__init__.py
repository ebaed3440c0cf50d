"""Samplers, and the stream of batches that they index."""

from .loader import StreamLoader
from .processes import WorkerError
from .sampling import WeightedSampler
from .stream import Stream

__all__ = ['Stream', 'StreamLoader', 'WeightedSampler', 'WorkerError']
