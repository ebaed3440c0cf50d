"""A trained model at work."""

from .clusters import cluster
from .embedder import Embedder
from .embeddings import Embeddings
from .export import export_onnx
from .gallery import Gallery
from .model_file import TrainedModel
from .predictor import Predictor

__all__ = [
    'Embedder',
    'Embeddings',
    'Gallery',
    'Predictor',
    'TrainedModel',
    'cluster',
    'export_onnx',
]
