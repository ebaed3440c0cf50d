"""Datasets of the user's own image files."""

from .reid import ReIDDataset

__all__ = ['ReIDDataset']
