"""The datasets, and the table and base class to build one on."""

from ..core.table import Constant, Table, TextColumn
from .base import TableDataset
from .images import (
    ClassificationDataset,
    FolderReading,
    ImageFilesDataset,
    ReIDDataset,
    recognise_folder,
)
from .mixed import MixedDataset
from .published import MNIST, PCAM, FashionMNIST, Omniglot, PublishedDataset, idx_files
from .stems import MUSDB18, StemDataset

__all__ = [
    'MNIST',
    'MUSDB18',
    'PCAM',
    'ClassificationDataset',
    'Constant',
    'FashionMNIST',
    'FolderReading',
    'ImageFilesDataset',
    'MixedDataset',
    'Omniglot',
    'PublishedDataset',
    'ReIDDataset',
    'StemDataset',
    'Table',
    'TableDataset',
    'TextColumn',
    'idx_files',
    'recognise_folder',
]
