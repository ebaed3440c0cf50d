"""Recognise songs and their stems by their paths."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from ..annotations.index import FileIndex, as_folder
from ..annotations.patterns import Pattern
from ..annotations.readers.songs import SongOptions, audio_below, match_songs
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec, Splitting
from ..codecs.audio_songs import StoredSong, is_song_file, whole_song_suffix
from ..errors import ConfigError, MissingFileError, MMDataError, some_of, suggest
from ..storage.stores import require_folder
from .choose import Proposal, choose
from .song_layouts import (
    CLIP_FOLDERS,
    GENERAL,
    PUBLISHED,
    SONG_FOLDERS,
    USUAL_SOURCE,
    find_split_folders,
    layout_of,
)
from .split_words import splits_mentioned

MOST_SOURCES = 64
MOST_FILES_IN_A_STEM = 32
_LAYOUTS = PUBLISHED | GENERAL
_LOOSE, _UNLIKE = 'it lies beside the songs', 'it is not like the layout'


def holds_songs(index: FileIndex) -> bool:
    """Whether the data is audio rather than images."""
    paths = audio_below(index, '')
    packs = [path for path in paths if path.lower().endswith(('.h5', '.hdf5'))]
    sounds = len(paths) - len(packs)
    with contextlib.suppress(MMDataError):  # an HDF5 file may as well hold images
        sounds += len(packs) * bool(packs and StoredSong.open(index.whole(packs[0])))
    return sounds >= max(index.count_images(''), 1)


class _Reading:
    """The files as one layout reads them. ``options`` are added to the layout's own."""

    def __init__(self, name: str, paths: Sequence[str], where: str, **options: Any) -> None:
        self.name, layout = name, _LAYOUTS.get(name) or layout_of(name)
        splits = SongOptions(**options)
        rests = {path: found[1] for path in paths if (found := splits.without_split_folder(path))}
        common = posixpath.commonpath([posixpath.dirname(rest) for rest in rests.values()])
        shared = common.split('/') if common else []
        most, count = splits.split_level if name == SONG_FOLDERS else len(shared), -1
        # All the folders that unzipping added are passed over, but not a lone song's own.
        for depth in reversed(range(min(most, len(shared)) + 1)):
            above = {'above': as_folder(*shared[:depth])} if depth else {}
            part = dataclasses.replace(layout, options={**layout.options, **options, **above})
            if len(rows := match_songs(part, paths, where)) > count:
                self.part, self.rows, count, top = part, rows, len(rows), depth
            if count == len(rests):
                break
        level = splits.split_level + 1
        beside = (''.join(re.findall('[^/]+/?', p)[:level]) for p in paths if p not in rests)
        self.left_out = dict.fromkeys(beside, 'it lies beside the split folders')
        for path in sorted(rests.keys() - {row.path for row in self.rows}):
            if name == 'medleydb' and '_RAW/' in path:
                self.left_out[as_folder(posixpath.dirname(path))] = 'the stems are made of it'
            else:
                is_loose = rests[path].count('/') == top and name != 'flat'
                self.left_out[path] = _LOOSE if is_loose else _UNLIKE
        self.files = collections.Counter((r.split, r.song, r.source.casefold()) for r in self.rows)
        self.songs = collections.Counter(key[:2] for key in self.files)
        self.sources = sorted({row.source for row in self.rows})

    @property
    def is_complete(self) -> bool:
        """Whether it explains every file, and reads more than it leaves out."""
        reasons = collections.Counter(self.left_out.values())
        return not reasons[_UNLIKE] and len(self.rows) > reasons[_LOOSE]

    @property
    def sources_recur(self) -> bool:
        """Whether most stems have a namesake in another split, or with one split, another song."""
        by_split = len({split for split, _ in self.songs}) > 1
        homes = collections.defaultdict(set)
        for split, song, source in self.files:
            homes[source].add(split if by_split else song)
        recurring = sum(len(homes[key[2]]) > 1 for key in self.files)
        return len(self.songs) == 1 or 2 * recurring >= len(self.files)

    @property
    def is_plausible(self) -> bool:
        """Whether the songs, or the clips, are alike enough to be one set."""
        if self.name == SONG_FOLDERS:
            return self.is_complete and (self.sources_recur or self.usual_share > 0)
        if not self.is_complete or not 2 <= len(self.sources) <= MOST_SOURCES:
            return False
        # A single "song" whose stems are many files is rather a wrapper around folders of clips.
        most = MOST_FILES_IN_A_STEM if len({song for _, song in self.songs}) > 1 else 1
        paired = sum(count for count in self.songs.values() if count > 1) >= 0.95 * len(self.files)
        are_songs = paired and self.sources_recur and max(self.files.values()) <= most
        return are_songs or self.name == CLIP_FOLDERS

    @property
    def usual_share(self) -> float:
        """The share of its files with a source's usual name. A song called Piano is not enough."""
        usual = [row.source.casefold() for row in self.rows if USUAL_SOURCE.fullmatch(row.source)]
        share = len(usual) / max(len(self.rows), 1)
        return share if share >= 0.5 or len(set(usual)) > 1 else 0

    @property
    def is_numbered(self) -> bool:
        """Whether its sources look like a series of songs or takes."""
        return not self.usual_share and all(re.search(r'\d', name) for name in self.sources)

    def wanted_share(self, wanted: Sequence[str]) -> float:
        names = {name.casefold() for name in wanted}
        return sum(row.source.casefold() in names for row in self.rows) / max(len(self.rows), 1)

    def proposal(self, unexplained: Sequence[str] = ()) -> Proposal:
        has_splits = 'split_folders' in self.part.options or '{split' in self.name
        splitting = Splitting(0, 0) if has_splits else Splitting()
        spec = DatasetSpec('separation', (self.part,), '', self.left_out, splitting=splitting)
        kind = 'clips' if self.name == CLIP_FOLDERS else 'songs'
        summary = f'{len(self.songs):,} {kind} with the sources {some_of(self.sources)}'
        unread = [] if self.is_complete else list(self.left_out)
        return Proposal(spec, summary, {'layout': self.name}, [*unexplained, *unread])


def describe_songs(index: FileIndex, request: Request) -> DatasetSpec:
    """The spec that ``layout`` stands for, or else the one that the paths support.

    A request without ``with_label`` is for the folder of one source, which may be only clips.
    """
    require_folder(where := index.whole(''))
    if not (paths := audio_below(index, '')):
        raise MissingFileError(
            f'{where} holds no songs. Expected <song>/<stem>.wav (or .flac, .ogg, .mp3), '
            '<song>.h5 or <song>.stem.mp4.'
        )
    options = {} if request.with_label else {'source': request.sources[0]}
    name = _checked_layout(request.layout[0]) if request.layout else ''
    if name in _LAYOUTS or not (name and 'split' in Pattern(name).fields):
        options |= find_split_folders(paths)
    if name:
        return _Reading(name, paths, where, **options).proposal().spec
    readings = _readings(index, request, paths, options)
    if request.splitting.rule == 1:  # a checkpoint of 0.2 was trained on the first
        return readings[0].proposal().spec
    lists = [] if 'split_folders' in options else _lists_of_splits(index)
    return choose([reading.proposal(lists) for reading in readings], where)


def _checked_layout(text: str) -> str:
    if text.lower() in _LAYOUTS:
        return text.lower()
    if not set(text) & set('{*'):
        known = [name for name in _LAYOUTS if '{' not in name]
        raise ConfigError(
            f'layout cannot be {text!r}. {suggest(text, known)} Or give a pattern, such as '
            "'{split}/{song}/stems/{source}.wav'."
        )
    return text


def _readings(
    index: FileIndex, request: Request, paths: list[str], options: dict[str, Any]
) -> list[_Reading]:
    """The one reading that the names support, or all that the user has to choose from."""

    def read(name: str) -> _Reading:
        return _Reading(name, paths, index.whole(''), **options)

    plain = read(SONG_FOLDERS)
    if any(map(whole_song_suffix, paths)):
        return [plain]
    others = [path.lower() for path in index.files_below() if not is_song_file(path)]
    for name, layout in PUBLISHED.items():
        marker = layout.options.get('metadata', '').removeprefix('{song}').lower()
        if not marker or any(path.endswith(marker) for path in others):
            reading, needed = read(name), layout.patterns[: 1 if marker else None]
            if reading.is_complete and {row.pattern for row in reading.rows} >= set(needed):
                return [reading]
    is_named = plain.wanted_share(request.sources) if request.sources else plain.usual_share == 1
    if is_named and plain.is_complete:
        return [plain]
    general = [plain, *map(read, list(GENERAL)[1:])]
    sound = [reading for reading in general if reading.is_plausible]
    best = max(sound, key=lambda own: own.wanted_share(request.sources), default=plain)
    if best.wanted_share(request.sources):
        return [best]
    are_clips = len(plain.songs) == 1 or plain not in sound or plain.is_numbered
    if are_clips and not (request.with_label or plain.usual_share):
        return [read('**')]
    if (best := max(sound, key=lambda own: own.usual_share, default=plain)).usual_share:
        return [best]
    songs = [own for own in sound if own.name != CLIP_FOLDERS and not own.is_numbered]
    swapped = [own for own in songs if own.name == '{source}/{song}' and len(own.songs) > 1]
    if plain in songs and not swapped:
        return [plain]
    if plain not in sound and len(songs) == 1:
        return songs
    unlike = [own for own in sound if own.files != plain.files]
    return [plain, *(unlike or general[-1:])]


def _lists_of_splits(index: FileIndex) -> list[str]:
    """Files such as ``train.csv``, which a made split would contradict."""
    paths = (path for path in index.files_below() if path.endswith(('.csv', '.tsv', '.txt')))
    named = (posixpath.split(path) for path in paths if splits_mentioned(posixpath.basename(path)))
    apart = ((as_folder(folder), name) for folder, name in named)
    return [at + name for at, name in apart if not any(map(is_song_file, index.files(at)))]
