"""The base of metrics that keep one result for each sample."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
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
    FINITE: ClassVar[tuple[str, ...]] = ()
    """The entries of a result that hold the model's output. NaN or infinity there is an error."""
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
        for name in self.FINITE:
            if broken := sum(not _is_finite(result.get(name, 0)) for result in results):
                raise DataError(
                    f'For {broken:,} of {len(results):,} samples, the model\'s "{name}" is NaN or '
                    'infinite. If training diverged, lower the learning rate.'
                )
        self.last_results = results
        prefix = f'{self.prefix}/' if self.prefix else ''
        return {prefix + name: value for name, value in self.compute_metrics(results).items()}


def _is_finite(values: Any) -> bool:
    if isinstance(values, Mapping):
        return all(map(_is_finite, values.values()))
    return bool((values.isfinite() if torch.is_tensor(values) else np.isfinite(values)).all())


def _merge(parts: list[list[dict[str, Any]]], size: int) -> list[dict[str, Any]]:
    results = [row for rows in itertools.zip_longest(*parts) for row in rows if row is not None]
    # MMEngine's DefaultSampler repeats a few samples to give all ranks equal shares.
    if len(set(map(len, parts))) == 1 and size and 0 < len(results) - size < len(parts):
        del results[size:]
    if all('sample_idx' in row for row in results):
        results.sort(key=lambda row: row['sample_idx'])
    return results
