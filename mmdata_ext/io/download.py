"""Declare a dataset's files, and fetch them."""

from ..download import Downloader, RemoteFile

__all__ = ['Downloader', 'RemoteFile']
