"""A trained model at work."""

from .clusters import cluster
from .embedder import Embedder
from .embeddings import Embeddings
from .enrolment import Enrolment
from .export import Export, export_onnx
from .gallery import Gallery, Identification
from .matches import Match, search
from .model_file import TrainedModel
from .predictor import Prediction, Predictor
from .separate import separate_file, separate_files
from .sheets import draw_clusters, draw_identifications, draw_matches

__all__ = [
    'Embedder',
    'Embeddings',
    'Enrolment',
    'Export',
    'Gallery',
    'Identification',
    'Match',
    'Prediction',
    'Predictor',
    'TrainedModel',
    'cluster',
    'draw_clusters',
    'draw_identifications',
    'draw_matches',
    'export_onnx',
    'search',
    'separate_file',
    'separate_files',
]
