"""Public datasets, which are fetched when missing."""

from .base import PublishedDataset
from .mnist import MNIST, FashionMNIST, idx_files
from .omniglot import Omniglot
from .pcam import PCAM

__all__ = ['MNIST', 'PCAM', 'FashionMNIST', 'Omniglot', 'PublishedDataset', 'idx_files']
