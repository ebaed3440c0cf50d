"""Open songs as HDF5, and make of each source a pool of tracks to draw from."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ...codecs.audio import check_channels
from ...codecs.audio_packs import pack_songs
from ...codecs.audio_songs import (
    CLIPS,
    Song,
    StoredSong,
    common_format,
    full_scale,
)
from ...core.job import prepare_once
from ...core.threads import map_in_threads
from ...errors import DataError
from ...keys import integers
from ...storage import caches
from ...storage.files import cache_root
from ...storage.stores import is_local
from ...transforms.audio_mixing import Track
from .sources import stems_behind

_IN_USE_SECONDS = 7 * 24 * 3600


def usual_format(songs: Iterable[Song]) -> tuple[int | None, int]:
    """The most frequent sample rate among the songs' stems, and the most channels."""
    formats = map_in_threads(Song.formats, dict.fromkeys(songs))
    return common_format(form for own in formats for form in own.values())


def open_songs(songs: Sequence[Song], sample_rate: int, channels: int) -> list[StoredSong]:
    """Each song's HDF5 file. One process of a job packs those that have none."""
    paths = [song.path for song in songs]
    if not all(song.is_packed and is_local(song.path) for song in songs):
        paths = prepare_once('stems', lambda: pack_songs(songs, sample_rate, channels))
        # A pack is opened anew at any step, so one that some job may be using must stay.
        folder, since = cache_root() / 'stems', time.time() - _IN_USE_SECONDS
        recent = [entry.path for entry in caches.entries_of(folder) if entry.last_used > since]
        caches.trim(folder, keep=[*paths, *recent])
    return [StoredSong.open(path) for path in paths]


def make_track(song: Song, stored: StoredSong, stems: Sequence[str], channels: int) -> Track:
    """The sum of those of the stems that a song has. That of none is silence."""
    keys = [key for stem in stems for key in stems_behind(stem, stored.arrays)]
    if song.is_clip or set(stored.arrays) == {CLIPS}:
        keys = list(stored.arrays)
    arrays = [stored.arrays[key] for key in keys]
    for key in set(keys) - {CLIPS}:
        check_channels(len(stored.arrays[key]), channels, f'"{key}" of {song.path}')
    if len(set(map(full_scale, arrays))) > 1:
        raise DataError(f'{song.path} mixes int16 and float stems in one source. Use one type.')
    return Track(tuple(arrays), full_scale(arrays[0]) / stored.gain if arrays else 0)


class SourcePool:
    """One source's tracks, in the order of ``names``. Lengths are in each file's own samples."""

    def __init__(
        self, songs: list[Song], stored: list[StoredSong], tracks: list[Track], sample_rate: int
    ) -> None:
        self.songs, self.names = songs, [song.name for song in songs]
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
        self.songs, self.names = [self.songs[i] for i in order], [self.names[i] for i in order]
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
