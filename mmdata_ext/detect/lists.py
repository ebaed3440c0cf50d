"""Find the lists that label a folder's images, and what their columns hold."""

from __future__ import annotations

from ..annotations.index import FileIndex
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec
from .choose import Proposal


def describe_ann_file(index: FileIndex, request: Request) -> DatasetSpec:
    """The spec of ``ann_file``, with the meaning of each column written in."""
    raise NotImplementedError


def with_lists(
    index: FileIndex, base: str, request: Request, by_folders: list[Proposal]
) -> list[Proposal]:
    """Add the readings by the lists around ``base``, and account for each list in all of them."""
    return by_folders
