"""One module a task: its checks, its browsing and its part of the report."""

from .classification import ClassificationTask
from .reid import ReIDTask
from .separation import SeparationTask

__all__ = ['ClassificationTask', 'ReIDTask', 'SeparationTask']
