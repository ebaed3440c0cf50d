"""Work out which arrays of which files make up each source."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...catalog.splits import hold_out
from ...errors import ConfigError, DataError, MissingFileError, check_choice, inform
from ...io.audio import check_channels
from ...io.audio_songs import (
    ACCOMPANIMENT,
    CLIPS,
    Song,
    StoredSong,
    find_songs,
    full_scale,
    missing_stem,
    with_sums,
)
from ...io.stores import list_folder, require_folder
from ...keys import integers
from ...transforms.audio_mixing import Track

RESERVED = ('mixture', 'sample_idx', 'song', 'start', 'context', 'core', 'sample_rate', 'estimates')
SPLITS = {'train': ('train',), 'val': ('val', 'valid', 'validation'), 'test': ('test',)}


@dataclass(frozen=True)
class SourceSpec:
    """``place`` holds the ``data_root`` and ``split`` that differ from the dataset's."""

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
            check_choice(f'A key of the source "{name}"', key, ('stems', 'data_root', 'split'))
        stems = place.pop('stems', name)
        stems = [stems] if isinstance(stems, str) else stems
        if not (isinstance(stems, list | tuple) and stems and all(type(s) is str for s in stems)):
            raise ConfigError(f'The source "{name}" needs a stem or a list of them, not {stems!r}.')
        specs[name] = SourceSpec(tuple(stems), place)
    return specs


def split_folders(root: Path) -> dict[str, Path]:
    require_folder(root)
    folders = {name.lower(): name for name in list_folder(root)[0]}
    return {
        split: root / folders[name]
        for split, names in SPLITS.items()
        for name in reversed(names)
        if name in folders
    }


def songs_of_split(root: Path, split: str | None, test_mode: bool) -> list[Song]:
    """The songs in the split's folder. A root without such folders is divided by song name."""
    folders = split_folders(root)
    if split is None and not folders:
        return find_songs(root)
    split = split or ('test' if test_mode else 'train')
    if split in folders or (root / split).is_dir():
        return find_songs(folders.get(split, root / split))
    if folders or split not in SPLITS:
        raise MissingFileError(f'{root} has no folder "{split}". Add it, or choose another split.')
    songs = find_songs(root)
    if len(songs) < 2:
        raise DataError(
            f'{root} has one song, which cannot be divided into splits. Add songs, or set '
            'split=None to use it as it is.'
        )
    held = set(hold_out((song.name for song in songs), max(len(songs) // 5, 1)))
    inform(
        f'{root} has no train/ and test/ folders, so {len(held)} of its {len(songs)} songs are '
        'held out for evaluation. split=None uses all.'
    )
    return [song for song in songs if (song.name in held) != (split == 'train')]


def make_track(song: Song, stored: StoredSong, stems: Sequence[str], channels: int) -> Track:
    if set(stored.arrays) == {CLIPS}:
        stems = [CLIPS]
    arrays = []
    for stem in stems:
        if stem not in with_sums(stored.arrays):
            raise DataError(missing_stem(song.name, song.path, stem, stored.arrays))
        for part in [stem] if stem in stored.arrays else ACCOMPANIMENT:
            arrays.append(stored.arrays[part])
            if part != CLIPS:
                check_channels(len(arrays[-1]), channels, f'"{part}" of {song.path}')
    if len(set(map(full_scale, arrays))) > 1:
        raise DataError(f'{song.path} mixes int16 and float stems in one source. Use one type.')
    return Track(tuple(arrays), full_scale(arrays[0]) / stored.gain)


class SourcePool:
    """One source's tracks, in the order of ``names``. Lengths are in each file's own samples."""

    def __init__(
        self, names: list[str], tracks: list[Track], rates: list[int], sample_rate: int
    ) -> None:
        self.names = names
        self.tracks = np.array(tracks, object)
        self.speeds = np.array(rates) / sample_rate
        self.lengths = np.array([max(array.shape[1] for array in t.arrays) for t in tracks])
        self.clips = np.array([len(t.arrays[0]) * (t.arrays[0].key == CLIPS) for t in tracks])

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
