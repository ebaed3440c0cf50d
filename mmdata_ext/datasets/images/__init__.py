"""Datasets of the user's own image files."""

from .base import ImageFilesDataset
from .classification import ClassificationDataset
from .recognition import FolderReading, recognise_folder
from .reid import ReIDDataset

__all__ = [
    'ClassificationDataset',
    'FolderReading',
    'ImageFilesDataset',
    'ReIDDataset',
    'recognise_folder',
]
