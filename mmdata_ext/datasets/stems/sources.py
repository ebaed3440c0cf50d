"""Work out which stems make up each source."""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...codecs.audio import check_channels
from ...codecs.audio_songs import ACCOMPANIMENT, CLIPS, StoredSong, full_scale, missing_stem
from ...errors import ConfigError, DataError, check_choice, some_of
from ...transforms.audio_mixing import Track

_OF_CHUNKS = ('song', 'song_index', 'start', 'context', 'core', 'sample_rate')
RESERVED = ('mixture', 'sample_idx', 'estimates', *_OF_CHUNKS)
_KEYS = ('stems', 'data_root', 'split', 'layout')
_ONLY_A_NUMBER = re.compile(r'(s|stem|track)?[ _-]?\d\d', re.IGNORECASE)


@dataclass(frozen=True)
class SourceStems:
    """``place`` holds its own ``data_root``, ``split`` and ``layout``, if it has any."""

    stems: tuple[str, ...]
    place: dict[str, Any]


def parse_sources(sources: Any) -> dict[str, SourceStems]:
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
        specs[name] = SourceStems(tuple(stems), place)
    return specs


def one_spelling(songs: Iterable[Sequence[str]]) -> list[str]:
    """The songs' stem names. Those that differ only in case count as their commonest spelling."""
    uses: collections.Counter[str] = collections.Counter()
    distinct = set()
    for names in songs:
        uses.update(names)
        alike = collections.Counter(name.casefold() for name in names)
        distinct |= {name for name in names if alike[name.casefold()] > 1}
    commonest = {name.casefold(): name for name in sorted(uses, key=lambda n: (uses[n], n))}
    return sorted({*commonest.values(), *distinct})


def spelt_as(name: str, present: Iterable[str]) -> str | None:
    """The one of ``present`` that is this name, if need be in another case."""
    alike = [other for other in present if other.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def stems_behind(stem: str, present: Collection[str]) -> Sequence[str]:
    """Which of a song's stems add up to this one. None do if the song lacks it."""
    names = [spelt_as(stem, present)]
    if not names[0] and stem == 'accompaniment':
        names = [spelt_as(part, present) for part in ACCOMPANIMENT]
    return [str(name) for name in names] if all(names) else []


def stems_vary(songs: Iterable[Iterable[str]]) -> bool:
    """Whether songs have only the stems that play in them: no one set of stems is the rule."""
    sets = collections.Counter(frozenset(map(str.casefold, own)) for own in songs)
    return 2 * max(sets.values(), default=0) < sets.total()


def choose_sources(names: Sequence[str], sums: set[str], doubts: set[str], where: str) -> list[str]:
    """The stems that are not sums. Raises an error with choices where that is not certain."""
    sources = [name for name in names if name != CLIPS and name.casefold() not in sums]
    if not sources:
        raise DataError(f'The songs in {where} have no stems, only {some_of(names)}. Set sources.')
    if unsure := [name for name in sources if name.casefold() in doubts]:
        sure = [name for name in sources if name not in unsure]
        raise DataError(
            f'{where}: much of {some_of(unsure)} is also in the other stems, so it may be a '
            f'mixture. Give the dataset one of:\n  sources={sure}\n  sources={sources}'
        )
    if len(numbered := list(filter(_ONLY_A_NUMBER.fullmatch, sources))) > 1:
        raise DataError(
            f'{where}: the stems {some_of(numbered)} are only numbered. Add the metadata files of '
            f'their set. If a number means the same source in every song, set sources={sources}.'
        )
    return sources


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
