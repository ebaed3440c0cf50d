"""Losses over the whole global batch."""

from .across_ranks import AcrossRanks
from .metric_learning import MetricLearningLoss, build_metric_loss
from .triplet import BatchHardTripletLoss

__all__ = ['AcrossRanks', 'BatchHardTripletLoss', 'MetricLearningLoss', 'build_metric_loss']
