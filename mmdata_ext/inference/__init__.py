"""A trained model at work."""

from .embedder import Embedder
from .embeddings import Embeddings
from .matches import Match, draw_matches, search
from .separate import separate_file

__all__ = ['Embedder', 'Embeddings', 'Match', 'draw_matches', 'search', 'separate_file']
