"""Bytes and file formats: the stores that hold them, their readers and writers, and downloads."""

from .download import RemoteFile
from .idx import read_idx

__all__ = ['RemoteFile', 'read_idx']
