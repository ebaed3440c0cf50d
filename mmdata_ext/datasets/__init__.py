"""The datasets, and the table and base class to build one on."""

import importlib.util

from ..core.table import Constant, Table, TextColumn
from .base import TableDataset
from .images import ReIDDataset
from .published import MNIST, PCAM, FashionMNIST, Omniglot, PublishedDataset, idx_files
from .stems import MUSDB18, StemDataset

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

for _room in ('images', 'stems', 'packed', 'mixed'):
    if importlib.util.find_spec(f'{__name__}.{_room}'):
        _module = importlib.import_module(f'{__name__}.{_room}')
        globals().update({name: vars(_module)[name] for name in _module.__all__})
        __all__ += sorted({*_module.__all__} - {*__all__})
