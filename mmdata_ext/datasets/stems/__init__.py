"""Songs as stems, for source separation."""

from .dataset import StemDataset
from .musdb import MUSDB18

__all__ = ['MUSDB18', 'StemDataset']
