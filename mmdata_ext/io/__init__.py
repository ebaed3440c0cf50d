"""File formats, downloads, and the coordination of processes that share files."""

from .download import RemoteFile
from .idx import read_idx

__all__ = ['RemoteFile', 'read_idx']
