"""The datasets, and the table and base class to build one on."""

from ..annotations import DatasetSpec
from ..core.columns import Constant, TextColumn
from ..core.table import Table
from .base import TableDataset
from .classification import ClassificationDataset
from .image_files import ImageFilesDataset
from .mixed import MixedDataset
from .mnist import MNIST, FashionMNIST, idx_files
from .omniglot import Omniglot
from .pcam import PCAM
from .published import PublishedDataset
from .reid import ReIDDataset
from .stems import MUSDB18, StemDataset

__all__ = [
    'MNIST',
    'MUSDB18',
    'PCAM',
    'ClassificationDataset',
    'Constant',
    'DatasetSpec',
    'FashionMNIST',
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
]
