"""A model for each task, with backbones, losses and preprocessors."""

from .backbones import ConvNet, HubBackbone, LeNet5, ResNet, TimmBackbone
from .base import portable_config
from .classifier import Classifier, PhotoClassifier
from .losses import AcrossRanks, BatchHardTripletLoss, MetricLearningLoss
from .preprocessor import ImagePreprocessor
from .reid import PhotoReID, ReIDModel
from .separation import AudioDataPreprocessor, MaskSeparator

__all__ = [
    'AcrossRanks',
    'AudioDataPreprocessor',
    'BatchHardTripletLoss',
    'Classifier',
    'ConvNet',
    'HubBackbone',
    'ImagePreprocessor',
    'LeNet5',
    'MaskSeparator',
    'MetricLearningLoss',
    'PhotoClassifier',
    'PhotoReID',
    'ReIDModel',
    'ResNet',
    'TimmBackbone',
    'portable_config',
]
