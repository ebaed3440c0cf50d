"""What a task is, and what it is given. A dataset names its own in ``TASK``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..core.batch import Batch
from ..datasets.source import Source
from ..errors import check_choice
from ..registry import TASKS
from ..stream.config import build_dataset
from ..visualization import Page
from .findings import DataReport

_Metric = TypeVar('_Metric')


@dataclass
class SplitToCheck:
    """One dataloader of a config. ``loader`` is a copy, which a task may change.

    ``earlier`` holds the surveys of the splits that were checked before it, by name.
    """

    name: str
    loader: dict[str, Any]
    metrics: Sequence[dict[str, Any]]
    report: DataReport
    earlier: Mapping[str, Survey] = field(default_factory=dict)

    def build(self) -> Any:
        return build_dataset(self.loader)

    def count(self, **counts: Any) -> None:
        """State the split's sizes: numbers, or dicts of numbers by name."""
        self.report.splits[self.name] = counts

    def add(self, severity: str, kind: str, items: Iterable[str]) -> None:
        """List faults of one kind, as an ``'error'``, a ``'warning'`` or a ``'note'``."""
        self.report.add(severity, kind, self.name, items)


class Survey(Protocol):
    """What checking has learnt of a split."""

    def compare_with(self, train: Any) -> None:
        """List what it shares with the same task's survey of the training split."""


@dataclass
class Evaluation:
    """A finished test: the dataset, and the metric objects, which hold their results."""

    dataset: Any
    metrics: Sequence[Any]

    def metrics_of(self, kind: type[_Metric]) -> list[_Metric]:
        return [metric for metric in self.metrics if isinstance(metric, kind)]


class Task(Protocol):
    """How to check, browse and report one kind of data. Register it in ``TASKS``."""

    def check(self, split: SplitToCheck) -> Survey | None:
        """Read a split and list its faults. If it states no counts, its batches are counted."""

    def browse(self, batch: Batch, source: Source | None, title: str, path: Path) -> list[Path]:
        """Draw a training batch in ``path``, and return the files written, that one first.

        ``source`` is None for a dataset that has no random access.
        """

    def report(self, page: Page, evaluation: Evaluation) -> None:
        """Add sections to the page, below the metrics' figures."""


def task_named(name: str) -> Task:
    check_choice('TASK', name, TASKS.module_dict)
    return TASKS.module_dict[name]()
