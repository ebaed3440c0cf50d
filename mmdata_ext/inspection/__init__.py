"""Look at data before training, and at a model after it."""

from .browsing import save_batch
from .checks import check_data
from .embeddings import Embeddings
from .findings import DataReport, Finding
from .report import write_report
from .retrieval import Embedder, Match, draw_matches, search

__all__ = [
    'DataReport',
    'Embedder',
    'Embeddings',
    'Finding',
    'Match',
    'check_data',
    'draw_matches',
    'save_batch',
    'search',
    'write_report',
]
