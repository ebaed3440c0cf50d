"""Samplers, and the stream of batches that they index."""

from .foreign import adapt
from .loader import StreamLoader
from .stream import Stream

__all__ = ['Stream', 'StreamLoader', 'adapt']
