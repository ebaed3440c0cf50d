"""Batch transforms, and the pipeline that runs them beside per-sample ones."""

from .audio import (
    RandomChannelSwap,
    RandomGain,
    RandomPitchShift,
    RandomSignFlip,
    RandomStereoWidth,
)
from .base import BatchTransform
from .geometry import RandomAffineImages, RandomFlipImages, RandomPadCrop, RandomQuarterTurn
from .loading import LoadImages
from .packing import PackAudio, PackBatch, PackDataSamples
from .photometry import RandomColorJitter, RandomEraseImages, RandomStainJitter
from .pipeline import Pipeline
from .sizing import CenterCropImages, RandomResizedCropImages, ResizeImages, ResizeShortEdge
from .stepwise import ImageTransform
from .trivial_augment import TrivialAugmentImages

__all__ = [
    'BatchTransform',
    'CenterCropImages',
    'ImageTransform',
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
    'RandomResizedCropImages',
    'RandomSignFlip',
    'RandomStainJitter',
    'RandomStereoWidth',
    'ResizeImages',
    'ResizeShortEdge',
    'TrivialAugmentImages',
]
