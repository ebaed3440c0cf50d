"""evaluation"""

from .base import SampleMetric

__all__ = ['SampleMetric']
