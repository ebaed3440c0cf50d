"""A model for each task, with backbones, losses and preprocessors."""

from .backbones import ConvNet, ResNet, TimmBackbone, build_backbone
from .classifier import Classifier, LeNet5
from .losses import AcrossRanks, BatchHardTripletLoss
from .preprocessor import ImagePreprocessor
from .reid import ReIDModel
from .separation import AudioDataPreprocessor, MaskSeparator

__all__ = [
    'AcrossRanks',
    'AudioDataPreprocessor',
    'BatchHardTripletLoss',
    'Classifier',
    'ConvNet',
    'ImagePreprocessor',
    'LeNet5',
    'MaskSeparator',
    'ReIDModel',
    'ResNet',
    'TimmBackbone',
    'build_backbone',
]
