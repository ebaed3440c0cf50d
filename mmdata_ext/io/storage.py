"""What a dataset needs of the places that its files lie in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..core.batch import Batch
from ..core.table import Table
from .files import StrPath


class Storage:
    """Opens a dataset's folders, archives and buckets. It travels with the dataset to workers.

    Args:
        places: ``data_root``, ``ann_file`` and the like. Empty ones are passed over.
        backend_args: MMEngine's, or the options of the fsspec file system.
    """

    def __init__(
        self, places: Iterable[StrPath | None], backend_args: Mapping[str, Any] | None = None
    ) -> None:
        self._places = [place for place in places if place]

    def attach_bytes(self, batch: Batch) -> None:
        """Give a batch whose ``img_path`` are not loose files their content, as ``img_bytes``."""

    def expect_rows(self, table: Table, rows: np.ndarray, window: int | None = None) -> None:
        """Start to fetch these rows' images, and return at once."""

    def shards_of(self, table: Table) -> np.ndarray | None:
        """The number of the shard that holds each row's image. None if there are no shards."""
        return None
