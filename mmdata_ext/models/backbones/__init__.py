"""Feature extractors."""

from .base import Backbone, ExpectedInput, build_backbone, feature_width, input_size_of
from .convnet import ConvNet, LeNet5
from .hub import HubBackbone
from .pooling import pool_features
from .resnet import ResNet
from .timm_backbone import TimmBackbone

__all__ = [
    'Backbone',
    'ConvNet',
    'ExpectedInput',
    'HubBackbone',
    'LeNet5',
    'ResNet',
    'TimmBackbone',
    'build_backbone',
    'feature_width',
    'input_size_of',
    'pool_features',
]
