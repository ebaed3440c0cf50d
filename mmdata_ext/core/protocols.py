"""The contracts between stores, datasets, loaders and the runner."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from .batch import Batch
from .triplets import TripletShape


class Entry(NamedTuple):
    """What a store knows of a path. ``version`` changes when a file's content does."""

    is_folder: bool
    size: int
    version: str


class Store(Protocol):
    """Files below folders. A path is whole, as in ``s3://bucket/a.jpg``. Failures are OSErrors."""

    def list(self, folder: str) -> Iterable[tuple[str, bool]]:
        """Each name in the folder, and whether it is a folder."""

    def stat(self, path: str) -> Entry | None:
        """None if there is no such file or folder."""

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """A file's bytes, or a range of them."""


@dataclass(frozen=True)
class Traits:
    """What a source declares about how it is read.

    Attributes:
        task: The registered ``Task`` that checks, browses and reports it.
        triplet_shape: Its batches are P identities × K images.
        has_identities: Its column ``identity`` says who each row shows.
        identity_space: Joined sources share identities only where this is set and equal.
        draws_from_keys: A sample comes from its key alone, so rows need no shuffling.
        test_mode: A dropped row is never replaced by another.
        skip_broken: Files that cannot be read are passed over, and counted.
        max_refetch: The most tries at replacing one dropped row.
        transforms: Its pipeline.
        pack_group: Ends the pipeline on a rank's whole batch, as mmdet's triplet groups need.
        thread_safe: ``read_batch`` never seeds or draws from the global generators, and several
            threads may call it at once.
        expects_rows: Its ``expect_rows(rows, window)`` is told of each coming step, and returns at
            once. ``window`` is how many shards the steps keep to at a time, or None.
        rows_ahead: The most rows of the whole job that may be announced before they are read, as
            more would not stay in the cache. None sets no limit.
    """

    task: str = 'classification'
    triplet_shape: TripletShape | None = None
    has_identities: bool = False
    identity_space: str | None = None
    draws_from_keys: bool = False
    test_mode: bool = False
    skip_broken: bool = False
    max_refetch: int = 1000
    transforms: tuple[Callable, ...] = ()
    pack_group: Callable[[Batch, np.ndarray], Any] | None = None
    thread_safe: bool = False
    expects_rows: bool = False
    rows_ahead: int | None = None


@runtime_checkable
class TrainingLoader(Protocol):
    """A loader that can start at any step, which exact resuming needs."""

    def __len__(self) -> int:
        """Steps in an epoch."""

    def batches(self, start_step: int = 0) -> Iterator[Batch]:
        """This rank's batch of every step from ``start_step`` on."""

    def reseed(self, seed: int) -> None: ...

    def signature(self) -> dict[str, Any]:
        """What must stay the same for a step to mean the same batch. Keys are shown to users."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@runtime_checkable
class OwnLoaders(Protocol):
    """A dataset that brings its loaders, because it may have no random access."""

    def make_loader(
        self, global_batch_size: int, rank: int, world_size: int, training: bool
    ) -> TrainingLoader | Iterable[Batch] | None:
        """None leaves the dataset to a ``Stream``."""
