"""A model for each task, with backbones, losses and preprocessors."""

from .backbones import ConvNet, ResNet, TimmBackbone, build_backbone
from .base import Backbone, ExpectedInput, portable_config
from .classifier import Classifier, LeNet5
from .hub import HubBackbone
from .losses import AcrossRanks, BatchHardTripletLoss, MetricLearningLoss
from .photos import PhotoClassifier, PhotoReID
from .preprocessor import ImagePreprocessor
from .reid import ReIDModel
from .separation import AudioDataPreprocessor, MaskSeparator
from .strangers import Calibrated, StrangerScores

__all__ = [
    'AcrossRanks',
    'AudioDataPreprocessor',
    'Backbone',
    'BatchHardTripletLoss',
    'Calibrated',
    'Classifier',
    'ConvNet',
    'ExpectedInput',
    'HubBackbone',
    'ImagePreprocessor',
    'LeNet5',
    'MaskSeparator',
    'MetricLearningLoss',
    'PhotoClassifier',
    'PhotoReID',
    'ReIDModel',
    'ResNet',
    'StrangerScores',
    'TimmBackbone',
    'build_backbone',
    'portable_config',
]
