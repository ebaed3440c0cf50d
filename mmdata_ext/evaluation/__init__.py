"""A metric for each task, whose value does not depend on the number of processes."""

from ..matching.reranking import Reranking, jaccard_similarities, nearest_reranked
from .base import SampleMetric
from .classification import ClassificationMetric
from .intervals import bootstrap_intervals
from .ranking import rank_queries
from .reid import ReIDMetric
from .sdr import SDRMetric

__all__ = [
    'ClassificationMetric',
    'ReIDMetric',
    'Reranking',
    'SDRMetric',
    'SampleMetric',
    'bootstrap_intervals',
    'jaccard_similarities',
    'nearest_reranked',
    'rank_queries',
]
