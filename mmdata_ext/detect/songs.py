"""Recognise songs and their stems."""

from __future__ import annotations

from ..annotations.index import FileIndex
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec


def describe_songs(index: FileIndex, request: Request) -> DatasetSpec:
    raise NotImplementedError
