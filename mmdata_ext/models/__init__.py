"""models"""

from .backbones import ConvNet, ResNet, TimmBackbone, build_backbone
from .losses import BatchHardTripletLoss
from .preprocessor import ImagePreprocessor
from .reid import ReIDModel

__all__ = [
    'BatchHardTripletLoss',
    'ConvNet',
    'ImagePreprocessor',
    'ReIDModel',
    'ResNet',
    'TimmBackbone',
    'build_backbone',
]
