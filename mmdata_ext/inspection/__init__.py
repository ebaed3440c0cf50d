"""Look at data before training, and at a model after it."""

from .checks.config import check_data
from .checks.folder import check_folder
from .report import write_report
from .tasks.classification import ClassificationTask
from .tasks.reid import ReIDTask
from .tasks.separation import SeparationTask

__all__ = [
    'ClassificationTask',
    'ReIDTask',
    'SeparationTask',
    'check_data',
    'check_folder',
    'write_report',
]
