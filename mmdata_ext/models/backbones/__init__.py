"""Feature extractors."""

from .base import Backbone, input_size_of
from .convnet import ConvNet, LeNet5
from .hub import HubBackbone
from .resnet import ResNet
from .timm_backbone import TimmBackbone

__all__ = [
    'Backbone',
    'ConvNet',
    'HubBackbone',
    'LeNet5',
    'ResNet',
    'TimmBackbone',
    'input_size_of',
]
