"""Losses over the whole global batch."""

from .across_ranks import AcrossRanks
from .center import CenterLoss
from .metric_learning import MetricLearningLoss
from .triplet import BatchHardTripletLoss

__all__ = ['AcrossRanks', 'BatchHardTripletLoss', 'CenterLoss', 'MetricLearningLoss']
