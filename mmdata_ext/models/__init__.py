"""models"""

from .backbones import ConvNet, ResNet, TimmBackbone, build_backbone
from .preprocessor import ImagePreprocessor

__all__ = ['ConvNet', 'ImagePreprocessor', 'ResNet', 'TimmBackbone', 'build_backbone']
