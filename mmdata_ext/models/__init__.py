"""A model for each task, with backbones, losses and preprocessors."""

from .backbones import (
    Backbone,
    ConvNet,
    ExpectedInput,
    HubBackbone,
    LeNet5,
    ResNet,
    TimmBackbone,
    build_backbone,
)
from .base import portable_config
from .classifier import Classifier, PhotoClassifier
from .heads.strangers import Calibrated, StrangerScores
from .losses import AcrossRanks, BatchHardTripletLoss, MetricLearningLoss
from .preprocessor import ImagePreprocessor
from .reid import PhotoReID, ReIDModel
from .separation import AudioDataPreprocessor, MaskSeparator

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
