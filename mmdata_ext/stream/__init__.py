"""Samplers, and the stream of batches that they index."""

from .loader import StreamLoader
from .stream import Stream

__all__ = ['Stream', 'StreamLoader']
