"""Feature extractors."""

from .base import Backbone, input_size_of
from .convnet import ConvNet, LeNet5
from .hub import HubBackbone
from .osnet import OSNet
from .pooling import GeM
from .resnet import ResNet
from .timm_backbone import TimmBackbone

__all__ = [
    'Backbone',
    'ConvNet',
    'GeM',
    'HubBackbone',
    'LeNet5',
    'OSNet',
    'ResNet',
    'TimmBackbone',
    'input_size_of',
]
