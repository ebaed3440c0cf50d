"""What a dataset of your own needs in order to fetch and read its files."""

from ..codecs.idx import read_idx
from . import download

__all__ = ['download', 'read_idx']
