"""The base of metrics that keep one result for each sample."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

from mmengine import dist
from mmengine.evaluator import BaseMetric

from ..core.ranks import from_rank_zero
from ..errors import DataError


class SampleMetric(BaseMetric):
    """A metric whose value does not depend on how the samples were shared among processes.

    Subclasses implement ``compute_metrics(results)``, which gets one dict a sample in the order of
    ``sample_idx``. Results travel through the process group, so nodes need no shared folder.

    Attributes:
        last_results: On rank 0, the results that the latest evaluation was computed from.
    """

    TASK: ClassVar[str | None] = None
    """The registered ``Task`` that draws its results in the report, beside the dataset's."""
    default_prefix = ''

    def __init__(self, prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self.last_results: list[dict[str, Any]] = []

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Keep the model's predictions as they are. Override this to keep less."""
        self.results.extend(data_samples)

    def evaluate(self, size: int) -> dict[str, float]:
        """Compute on rank 0, and give every rank the metrics or the error."""
        own = list(self.results)
        self.results.clear()
        parts = dist.gather_object(own) if dist.get_world_size() > 1 else [own]
        return from_rank_zero(lambda: self._compute(_merge(parts, size)))

    def _compute(self, results: list[dict[str, Any]]) -> dict[str, float]:
        if not results:
            raise DataError(f'{type(self).__name__} got no samples. Check the evaluation dataset.')
        self.last_results = results
        prefix = f'{self.prefix}/' if self.prefix else ''
        return {prefix + name: value for name, value in self.compute_metrics(results).items()}


def _merge(parts: list[list[dict[str, Any]]], size: int) -> list[dict[str, Any]]:
    results = [row for rows in itertools.zip_longest(*parts) for row in rows if row is not None]
    # MMEngine's DefaultSampler repeats a few samples to give all ranks equal shares.
    if len(set(map(len, parts))) == 1 and size and 0 < len(results) - size < len(parts):
        del results[size:]
    if all('sample_idx' in row for row in results):
        results.sort(key=lambda row: row['sample_idx'])
    return results
