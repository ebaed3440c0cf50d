"""Work out which arrays of which files make up each source."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...catalog.song_names import spelt_as
from ...codecs.audio import check_channels
from ...codecs.audio_songs import ACCOMPANIMENT, CLIPS, Song, StoredSong, full_scale, missing_stem
from ...errors import ConfigError, DataError, check_choice
from ...keys import integers
from ...transforms.audio_mixing import Track

RESERVED = ('mixture', 'sample_idx', 'song', 'start', 'context', 'core', 'sample_rate', 'estimates')
_KEYS = ('stems', 'data_root', 'split', 'layout')


@dataclass(frozen=True)
class SourceSpec:
    """``place`` holds its own ``data_root``, ``split`` and ``layout``, if it has any."""

    stems: tuple[str, ...]
    place: dict[str, Any]


def parse_sources(sources: Any) -> dict[str, SourceSpec]:
    if isinstance(sources, list | tuple) and all(isinstance(name, str) for name in sources):
        if len(set(sources)) < len(sources):
            raise ConfigError(f'sources names a source twice: {sources}.')
        sources = {name: name for name in sources}
    if not isinstance(sources, Mapping) or not sources:
        raise ConfigError(f'sources must be a list of names or a dict by name, not {sources!r}.')
    specs = {}
    for name, value in sources.items():
        if name in RESERVED:
            raise ConfigError(
                f'A source cannot be called "{name}": batches have such a column already. '
                f"Rename it, as in sources=dict(my_{name}='{name}', ...)."
            )
        place = dict(value) if isinstance(value, Mapping) else {'stems': value}
        for key in place:
            check_choice(f'A key of the source "{name}"', key, _KEYS)
        stems = place.pop('stems', name)
        stems = [stems] if isinstance(stems, str) else stems
        if not (isinstance(stems, list | tuple) and stems and all(type(s) is str for s in stems)):
            raise ConfigError(f'The source "{name}" needs a stem or a list of them, not {stems!r}.')
        specs[name] = SourceSpec(tuple(stems), place)
    return specs


def stems_behind(stem: str, present: Collection[str]) -> Sequence[str]:
    """Which of a song's stems add up to this one. None do if the song lacks it."""
    names = [spelt_as(stem, present)]
    if not names[0] and stem == 'accompaniment':
        names = [spelt_as(part, present) for part in ACCOMPANIMENT]
    return [str(name) for name in names] if all(names) else []


def songs_with(songs: list[Song], stems: Sequence[str]) -> list[Song]:
    """All the songs, and of the clips, those of these stems."""
    return [
        song
        for song in songs
        if not (song.is_clip and stems) or any(spelt_as(stem, song.stems) for stem in stems)
    ]


def make_track(song: Song, stored: StoredSong, stems: Sequence[str], channels: int) -> Track:
    """The sum of some stems of a song. That of none is silence."""
    if song.is_clip or set(stored.arrays) == {CLIPS}:
        stems = list(stored.arrays)
    arrays = []
    for stem in stems:
        if not (parts := stems_behind(stem, stored.arrays)):
            raise DataError(missing_stem(song.name, song.path, stem, stored.arrays))
        for part in parts:
            arrays.append(stored.arrays[part])
            if part != CLIPS:
                check_channels(len(arrays[-1]), channels, f'"{part}" of {song.path}')
    if len(set(map(full_scale, arrays))) > 1:
        raise DataError(f'{song.path} mixes int16 and float stems in one source. Use one type.')
    return Track(tuple(arrays), full_scale(arrays[0]) / stored.gain if arrays else 0)


class SourcePool:
    """One source's tracks, in the order of ``names``. Lengths are in each file's own samples."""

    def __init__(
        self, songs: list[Song], stored: list[StoredSong], tracks: list[Track], sample_rate: int
    ) -> None:
        self.names = [song.name for song in songs]
        self.holds_loose_clips = any(song.is_clip for song in songs)
        self.tracks = np.array(tracks, object)
        self.speeds = np.array([file.sample_rate or sample_rate for file in stored]) / sample_rate
        # Silence lasts as long as its song.
        arrays = [track.arrays or file.arrays.values() for track, file in zip(tracks, stored)]
        self.lengths = np.array([max(array.shape[1] for array in own) for own in arrays])
        self.clips = np.array([sum(len(a) for a in t.arrays if a.key == CLIPS) for t in tracks])

    def repeat_to(self, count: int) -> None:
        """Keep the first ``count`` tracks, starting over if there are fewer."""
        order = np.arange(count) % len(self.names)
        self.names = [self.names[at] for at in order]
        self.tracks, self.speeds = self.tracks[order], self.speeds[order]
        self.lengths, self.clips = self.lengths[order], self.clips[order]

    @property
    def durations(self) -> np.ndarray:
        """In the dataset's samples."""
        return np.rint(self.lengths * np.maximum(self.clips, 1) / self.speeds).astype(np.int64)

    def draw(self, keys: np.ndarray) -> np.ndarray:
        """A track for each key, in proportion to its duration."""
        ends = np.cumsum(self.durations)
        return np.searchsorted(ends, integers(keys, ends[-1]), side='right')

    def assign(self, segments: np.ndarray, chosen: np.ndarray) -> None:
        segments['track'] = self.tracks[chosen]
        segments['end'] = self.lengths[chosen]
        segments['speed'] = self.speeds[chosen]


def align(pools: Mapping[str, SourcePool]) -> None:
    """Give each song one duration in all sources, so that one draw means one place."""
    songs = {name for pool in pools.values() for name in pool.names}
    for source, pool in pools.items():
        if missing := sorted(songs - set(pool.names)):
            raise DataError(
                f'The song "{missing[0]}" has no source "{source}". With remix=False or in '
                'test_mode, every source needs the same songs: add it, or remove the song.'
            )
    durations = np.max([pool.durations for pool in pools.values()], axis=0)
    for pool in pools.values():
        pool.lengths = np.rint(durations * pool.speeds).astype(np.int64)


def pair_up(pools: Mapping[str, SourcePool]) -> None:
    """Make songs to evaluate: each source's clip *j* goes with song *j*, or with the others'."""
    songs = {name: pool for name, pool in pools.items() if not pool.holds_loose_clips}
    loose = [pool for pool in pools.values() if pool.holds_loose_clips]
    if songs:
        align(songs)
    count = max(len(pool.names) for pool in songs.values() or loose)
    for pool in loose:
        pool.repeat_to(count)
    leaders = list(songs.values())[:1] or loose
    names = [' + '.join(own) for own in zip(*(pool.names for pool in leaders))]
    durations = np.min([pool.durations for pool in leaders], axis=0)
    for pool in loose:
        pool.names, pool.lengths = names, np.rint(durations * pool.speeds).astype(np.int64)


def request_segment(segment: np.ndarray, entry: Any, channels: int) -> None:
    """Fill a one-record array from one entry of an explicit request."""
    fields = ('hdf5_path', 'key_in_hdf5', 'begin_sample', 'end_sample')
    if not isinstance(entry, Mapping) or not all(name in entry for name in fields):
        raise ConfigError(f'A requested segment needs the keys {fields}, but is {entry!r}.')
    path, key, begin, end = (entry[name] for name in fields)
    stored = StoredSong.open(os.fsdecode(path))
    clip = entry.get('index_in_hdf5') if CLIPS in stored.arrays else None
    key = key if clip is None else CLIPS
    if key not in stored.arrays:
        raise DataError(missing_stem(Path(path).stem, path, key, stored.arrays))
    array = stored.arrays[key]
    if key != CLIPS:
        check_channels(len(array), channels, f'"{key}" of {path}')
    elif clip is None or not 0 <= clip < len(array):
        raise ConfigError(f'{path} needs an index_in_hdf5 below {len(array)}, not {clip!r}.')
    if not 0 <= int(begin) <= int(end):
        raise ConfigError(f'A request needs 0 <= begin_sample <= end_sample, not {begin}, {end}.')
    segment['track'] = Track((array,), full_scale(array))
    segment['begin'], segment['end'] = int(begin), int(end)
    segment['clip'] = -1 if clip is None else clip
