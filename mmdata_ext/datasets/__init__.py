"""The datasets, and the table and base class to build one on."""

from .base import TableDataset
from .mnist import MNIST, FashionMNIST, idx_files
from .omniglot import Omniglot
from .pcam import PCAM
from .published import PublishedDataset
from .reid import ReIDDataset
from .stems import StemDataset
from .stems_musdb import MUSDB18
from .table import Constant, Table, TextColumn

__all__ = [
    'MNIST',
    'MUSDB18',
    'PCAM',
    'Constant',
    'FashionMNIST',
    'Omniglot',
    'PublishedDataset',
    'ReIDDataset',
    'StemDataset',
    'Table',
    'TableDataset',
    'TextColumn',
    'idx_files',
]
