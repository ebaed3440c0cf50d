"""A metric for each task, whose value does not depend on the number of processes."""

from .base import SampleMetric
from .classification import ClassificationMetric
from .ranking import QueryScores, rank_queries
from .reid import ReIDMetric
from .sdr import SDRMetric

__all__ = [
    'ClassificationMetric',
    'QueryScores',
    'ReIDMetric',
    'SDRMetric',
    'SampleMetric',
    'rank_queries',
]
