"""Look at data before training, and at a model after it."""

from ..inference import Embedder, Embeddings, Match, draw_matches, search
from .browsing import save_batch
from .checks.config import check_data
from .checks.folder import FolderCheck, check_folder
from .findings import DataReport, Finding
from .report import write_report
from .task import Evaluation, SplitToCheck, Survey, Task
from .tasks import ClassificationTask, ReIDTask, SeparationTask

__all__ = [
    'ClassificationTask',
    'DataReport',
    'Embedder',
    'Embeddings',
    'Evaluation',
    'Finding',
    'FolderCheck',
    'Match',
    'ReIDTask',
    'SeparationTask',
    'SplitToCheck',
    'Survey',
    'Task',
    'check_data',
    'check_folder',
    'draw_matches',
    'save_batch',
    'search',
    'write_report',
]
