"""Find, fetch, verify and unpack the files that a dataset declares."""

from .downloader import Downloader, RemoteFile

__all__ = ['Downloader', 'RemoteFile']
