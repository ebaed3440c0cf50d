"""A model for each task, with backbones, losses and preprocessors."""

from .backbones import ConvNet, GeM, HubBackbone, LeNet5, OSNet, ResNet, TimmBackbone
from .base import portable_config
from .classifier import Classifier, PhotoClassifier
from .heads.classifiers import ArcFace, Circle, CosFace, LinearHead, MemoryHead
from .losses import AcrossRanks, BatchHardTripletLoss, CenterLoss, MetricLearningLoss
from .patterns import PatternReID
from .preprocessor import ImagePreprocessor
from .reid import PhotoReID, ReIDModel
from .separation import AudioDataPreprocessor, MaskSeparator

__all__ = [
    'AcrossRanks',
    'ArcFace',
    'AudioDataPreprocessor',
    'BatchHardTripletLoss',
    'CenterLoss',
    'Circle',
    'Classifier',
    'ConvNet',
    'CosFace',
    'GeM',
    'HubBackbone',
    'ImagePreprocessor',
    'LeNet5',
    'LinearHead',
    'MaskSeparator',
    'MemoryHead',
    'MetricLearningLoss',
    'OSNet',
    'PatternReID',
    'PhotoClassifier',
    'PhotoReID',
    'ReIDModel',
    'ResNet',
    'TimmBackbone',
    'portable_config',
]
