"""Batch transforms, and the pipeline that runs them beside per-sample ones."""

from .audio import (
    RandomChannelSwap,
    RandomGain,
    RandomPitchShift,
    RandomSignFlip,
    RandomStereoWidth,
    SegmentTransform,
)
from .base import BatchTransform
from .geometry import (
    RandomAffineImages,
    RandomFlipImages,
    RandomPadCrop,
    RandomQuarterTurn,
    ResizeImages,
)
from .loading import LoadImages
from .packing import PackAudio, PackBatch, PackDataSamples
from .photometry import RandomColorJitter, RandomEraseImages
from .pipeline import Pipeline

__all__ = [
    'BatchTransform',
    'LoadImages',
    'PackAudio',
    'PackBatch',
    'PackDataSamples',
    'Pipeline',
    'RandomAffineImages',
    'RandomChannelSwap',
    'RandomColorJitter',
    'RandomEraseImages',
    'RandomFlipImages',
    'RandomGain',
    'RandomPadCrop',
    'RandomPitchShift',
    'RandomQuarterTurn',
    'RandomSignFlip',
    'RandomStereoWidth',
    'ResizeImages',
    'SegmentTransform',
]
