"""Our datasets as Grain datasets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import ConfigError, check_choice
from ..stream import Stream, config
from ..stream.draws import DRAW_OPTIONS


def to_grain(source: Any, *, channels: str = 'first', **stream_options: Any) -> Any:
    """A ``grain.MapDataset`` whose elements are the batches of a ``Stream``, as numpy arrays.

    Its length is one epoch. ``repeat()`` goes on through the stream's later epochs.

    Args:
        source: A ``Stream``, a dataset, a dataset config, or a dataloader config. A dataloader's
            ``batch_size`` is for one process, and its sampling and ``collate_fn`` are followed.
            ``shuffle=False`` overrules its sampling.
        channels: ``'last'`` gives packed images as (N, H, W, C) and audio as (N, samples, C).
        **stream_options: For the ``Stream``, such as ``batch_size``, ``seed``, ``rank`` and
            ``world_size``.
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
        dataset = config.build_dataset(source)
        stated = config.stream_options(source, dataset, stream_options.get('world_size', 1))
        if stream_options.get('shuffle') is False:
            for name in ('sampler', 'batch_sampler', *DRAW_OPTIONS):
                stated.pop(name, None)
        source, stream_options = dataset, {**stated, **stream_options}
    return StreamDataset(Stream(source, **stream_options), channels)
