"""A metric for each task, whose value does not depend on the number of processes."""

from .base import SampleMetric
from .classification import ClassificationMetric
from .ranking import QueryScores, rank_queries
from .reid import ReIDMetric
from .reranking import Reranking, jaccard_similarities, nearest_reranked
from .sdr import SDRMetric

__all__ = [
    'ClassificationMetric',
    'QueryScores',
    'ReIDMetric',
    'Reranking',
    'SDRMetric',
    'SampleMetric',
    'jaccard_similarities',
    'nearest_reranked',
    'rank_queries',
]
