"""Grain in and out, and its batches for numpy, torch, JAX and TensorFlow."""

from .export import to_grain
from .grain_adapter import GrainAdapter
from .grain_dataset import GrainDataset

__all__ = ['GrainAdapter', 'GrainDataset', 'to_grain']
