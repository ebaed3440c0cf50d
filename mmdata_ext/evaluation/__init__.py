"""evaluation"""

from .base import SampleMetric
from .ranking import QueryScores, rank_queries
from .reid import ReIDMetric

__all__ = ['QueryScores', 'ReIDMetric', 'SampleMetric', 'rank_queries']
