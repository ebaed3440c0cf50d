"""What Grain's public interface tells about a pipeline without running it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from ..errors import ConfigError, import_extra

# Grain reports sys.maxsize for an endless dataset, and batching or sharding divides that.
_ENDLESS = 2**40


def import_grain() -> Any:
    return import_extra('grain', 'grain')


def check_pipeline(what: str, pipeline: Any) -> Any:
    grain = import_grain()
    if not isinstance(pipeline, grain.MapDataset | grain.IterDataset | grain.DataLoader):
        raise ConfigError(
            f'{what} must be a grain.MapDataset, grain.IterDataset or grain.DataLoader, not a '
            f'{type(pipeline).__name__}. Wrap a sequence in grain.MapDataset.source(...), and a '
            'Stream or a dataset config in to_grain(...).'
        )
    return pipeline


def is_map(pipeline: Any) -> bool:
    return isinstance(pipeline, import_grain().MapDataset)


def is_endless(pipeline: Any) -> bool:
    """Whether it is sure to be endless. An iterator may be so without telling."""
    indexed = random_access(pipeline)
    return indexed is not None and len(indexed) >= _ENDLESS


@functools.cache
def _stage_types() -> tuple[Any, Any]:
    """The class of ``to_iter_dataset()``, and those that leave gaps. Not all have public names."""
    grain = import_grain()
    probe = grain.MapDataset.range(1)
    gaps = (type(probe.filter(bool)), grain.experimental.FlatMapMapDataset)
    return type(probe.to_iter_dataset()), gaps


def random_access(pipeline: Any) -> Any:
    """The ``MapDataset`` with the same elements, or None."""
    if is_map(pipeline):
        return pipeline
    only_iterates = type(pipeline) is _stage_types()[0]
    return pipeline.parents[0] if only_iterates else None


def _has_gaps(dataset: Any) -> bool:
    return any(map(_has_gaps, dataset.parents)) or isinstance(dataset, _stage_types()[1])


def gapless(pipeline: Any) -> Any:
    """As :func:`random_access`, but None also if a stage can drop elements."""
    indexed = random_access(pipeline)
    return None if indexed is None or _has_gaps(indexed) else indexed


def known_length(pipeline: Any) -> int | None:
    """The number of elements of one pass, if it is finite and nothing filters them."""
    indexed = gapless(pipeline)
    return None if indexed is None or is_endless(indexed) else len(indexed)


def start(pipeline: Any, read_ahead: int) -> Iterator[Any]:
    """A fresh iterator. Left alone, a ``MapDataset`` would keep 500 elements in memory."""
    if is_map(pipeline):
        options = import_grain().ReadOptions(min(read_ahead, 4), read_ahead)
        pipeline = pipeline.to_iter_dataset(options)
    return iter(pipeline)


def stop(iterator: Any) -> None:
    """End its threads and workers. A ``DataLoader``'s iterator does so only when dropped."""
    if hasattr(iterator, 'close'):
        iterator.close()
