"""Our datasets as Grain datasets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import ConfigError, check_choice
from ..stream import Stream
from ..stream.loader import asks_to_shuffle


def to_grain(source: Any, *, channels: str = 'first', **stream_options: Any) -> Any:
    """A ``grain.MapDataset`` whose elements are the batches of a ``Stream``, as numpy arrays.

    Its length is one epoch. ``repeat()`` goes on through the stream's later epochs.

    Args:
        source: A ``Stream``, a dataset, a dataset config, or a dataloader config. A dataloader's
            ``batch_size`` is for one process, and its or its sampler's ``shuffle`` is followed.
        channels: ``'last'`` gives packed images as (N, H, W, C) and audio as (N, samples, C).
        **stream_options: For the ``Stream``: ``batch_size``, ``seed``, ``shuffle``, ``rank``,
            ``world_size`` and ``last_batch``.
    """
    from .stream_dataset import StreamDataset

    check_choice('channels', channels, ('first', 'last'))
    if isinstance(source, Stream):
        if stream_options:
            raise ConfigError(
                f'to_grain got a Stream and also {sorted(stream_options)}. Give these to Stream.'
            )
        return StreamDataset(source, channels)
    if isinstance(source, Mapping) and 'type' not in source:
        if 'dataset' not in source:
            raise ConfigError(
                'to_grain needs a dataset config, which has "type", or a dataloader config, which '
                f'has "dataset". This one has {sorted(source)}.'
            )
        implied = _loader_options(source, stream_options.get('world_size', 1))
        source, stream_options = source['dataset'], {**implied, **stream_options}
    return StreamDataset(Stream(source, **stream_options), channels)


def _loader_options(loader: Mapping[str, Any], world_size: int) -> dict[str, Any]:
    options: dict[str, Any] = {'shuffle': asks_to_shuffle(loader)}
    if loader.get('global_batch_size') or loader.get('batch_size'):
        options['batch_size'] = loader.get('global_batch_size') or loader['batch_size'] * world_size
    if loader.get('drop_last'):
        options['last_batch'] = 'drop'
    return options
