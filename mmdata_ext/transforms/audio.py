"""Augment audio segments before they are read and summed.

Until the dataset mixes them, each source's column is an (N, segments) array of records that say
where a segment lies and how to play it. These transforms edit the records. The samples are then
touched once, and a pitch shift can read as much of the song as it needs.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.batch import Batch
from ..errors import ConfigError, check_choice, check_probability
from ..keys import fold, uniform
from ..registry import TRANSFORMS, register
from .base import BatchTransform, as_range, between

MAX_SEMITONES = 36


def blank_segments(shape: tuple[int, ...], channels: int, samples: int) -> np.ndarray:
    """Records that play their audio unchanged."""
    segments = np.zeros(
        shape,
        [
            ('track', object),
            ('clip', np.int64),  # the row of an AudioSet pack, or -1
            ('begin', np.int64),  # begin and end bound what may be read, in the file's samples
            ('end', np.int64),
            ('samples', np.int64),  # to produce
            ('position', np.float64),  # of the start, from 0 to 1 of the room within the bounds
            ('aligned', np.bool_),  # with the same segment of the other sources
            ('speed', np.float64),
            ('gain', np.float32, (channels, channels)),  # by output channel, then the file's
        ],
    )
    segments['speed'], segments['gain'] = 1, np.eye(channels)
    segments['clip'], segments['samples'] = -1, samples
    return segments


def segment_columns(batch: Batch) -> Batch:
    return {
        name: column
        for name, column in batch.items()
        if isinstance(column, np.ndarray) and 'speed' in (column.dtype.names or ())
    }


def segment_keys(keys: np.ndarray, stream: str, count: int) -> np.ndarray:
    """(N, count) keys. Segment *j* gets the same key whatever the count."""
    return fold(fold(keys, stream)[:, None], np.arange(count))


class SegmentTransform(BatchTransform):
    """Edits the segments of each source.

    Args:
        setting: One value for all sources, or a dict for some of them.
    """

    def __init__(self, setting: Any) -> None:
        per_source = isinstance(setting, Mapping)
        self.setting = (
            {name: self.parse(value) for name, value in setting.items()}
            if per_source
            else self.parse(setting)
        )

    def parse(self, value: Any) -> Any:
        return check_probability('prob', value)

    @abstractmethod
    def edit(self, segments: np.ndarray, setting: Any, keys: np.ndarray) -> None:
        """Change the (N, segments) records in place, with one key for each."""

    def settings_for(self, sources: Batch) -> dict[str, tuple[Any, str]]:
        """For each source to edit: its setting, and the name of its random stream."""
        if not isinstance(self.setting, dict):
            return {name: (self.setting, name) for name in sources}
        for name in self.setting:
            check_choice(f'A source of {type(self).__name__}', name, sources)
        return {name: (setting, name) for name, setting in self.setting.items()}

    def apply(self, batch: Batch, keys: np.ndarray) -> Batch:
        sources = segment_columns(batch)
        if not sources:
            raise ConfigError(
                f'{type(self).__name__} works on segments before they are summed. Put it at the '
                'start of the pipeline of a StemDataset that draws segments.'
            )
        for name, (setting, stream) in self.settings_for(sources).items():
            batch[name] = segments = sources[name].copy()
            self.edit(segments, setting, segment_keys(keys, stream, segments.shape[1]))
        return batch


@register(TRANSFORMS)
class RandomPitchShift(SegmentTransform):
    """Shift pitch by resampling, which also changes tempo.

    With ``remix=False`` all sources share one shift, drawn from the span of their ranges: a
    different speed for each would pull the stems apart.

    Args:
        semitones: That many either way, or (low, high); or a dict of those by source.
    """

    thread_safe = True

    def __init__(self, semitones: Any = 2) -> None:
        super().__init__(semitones)

    def parse(self, value: Any) -> tuple[float, float]:
        low, high = as_range('semitones', value)
        if max(-low, high) > MAX_SEMITONES:
            raise ConfigError(f'semitones must lie within ±{MAX_SEMITONES}, not {value!r}.')
        return low, high

    def settings_for(self, sources: Batch) -> dict[str, tuple[Any, str]]:
        settings = super().settings_for(sources)
        if not settings or not any(column['aligned'].any() for column in sources.values()):
            return settings
        bounds = [bound for setting, _ in settings.values() for bound in setting]
        return dict.fromkeys(sources, ((min(bounds), max(bounds)), 'aligned'))

    def edit(self, segments: np.ndarray, setting: Any, keys: np.ndarray) -> None:
        segments['speed'] *= 2 ** (between(setting, uniform(keys)) / 12)


@register(TRANSFORMS)
class RandomGain(SegmentTransform):
    """Scale each segment.

    Args:
        db: That many decibels either way, or (low, high); or a dict of those by source.
    """

    thread_safe = True

    def __init__(self, db: Any = 6) -> None:
        super().__init__(db)

    def parse(self, value: Any) -> tuple[float, float]:
        return as_range('db', value)

    def edit(self, segments: np.ndarray, setting: Any, keys: np.ndarray) -> None:
        segments['gain'] *= 10 ** (between(setting, uniform(keys)) / 20)[..., None, None]


@register(TRANSFORMS)
class RandomChannelSwap(SegmentTransform):
    """Reverse a segment's channels with probability ``prob`` (a number, or a dict by source)."""

    thread_safe = True

    def __init__(self, prob: Any = 0.5) -> None:
        super().__init__(prob)

    def edit(self, segments: np.ndarray, setting: Any, keys: np.ndarray) -> None:
        chosen = uniform(keys) < setting
        segments['gain'][chosen] = segments['gain'][chosen][:, ::-1]


@register(TRANSFORMS)
class RandomStereoWidth(SegmentTransform):
    """Scale what differs between the channels of a segment, with probability ``prob``.

    Args:
        width: (low, high), where 0 is mono and 1 is unchanged; or a dict of those by source.
    """

    thread_safe = True

    def __init__(self, width: Any = (0, 1), prob: float = 0.5) -> None:
        super().__init__(width)
        self.prob = check_probability('prob', prob)

    def parse(self, value: Any) -> tuple[float, float]:
        return as_range('width', value, centre=1)

    def edit(self, segments: np.ndarray, setting: Any, keys: np.ndarray) -> None:
        draws = uniform(keys, 2)
        chosen = draws[..., 0] < self.prob
        gains, width = segments['gain'][chosen], between(setting, draws[chosen][:, 1, None, None])
        segments['gain'][chosen] = width * gains + (1 - width) * gains.mean(1, keepdims=True)


@register(TRANSFORMS)
class RandomSignFlip(SegmentTransform):
    """Negate a segment with probability ``prob`` (a number, or a dict by source).

    Args:
        per_channel: Draw for each channel, as bytesep does. False keeps the stereo image.
    """

    thread_safe = True

    def __init__(self, prob: Any = 0.5, per_channel: bool = True) -> None:
        super().__init__(prob)
        self.per_channel = per_channel

    def edit(self, segments: np.ndarray, setting: Any, keys: np.ndarray) -> None:
        draws = segments['gain'].shape[-1] if self.per_channel else 1
        segments['gain'] *= np.where(uniform(keys, draws) < setting, -1, 1)[..., None]
