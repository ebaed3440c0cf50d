"""Read audio paths in each layout, and choose the reading that their names support."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ..annotations.patterns import Pattern
from ..errors import DataError
from .song_layouts import CLIP_FOLDERS, GENERAL, SONG_FOLDERS, SOURCE_FOLDERS, SongLayout
from .song_names import names_a_source, names_a_take

MOST_SOURCES = 64
MOST_FILES_IN_A_STEM = 32


class AudioFile(NamedTuple):
    """``inner`` is ``path`` without its split folder. ``lead`` starts its song's name."""

    path: str
    side: str
    inner: str
    lead: str = ''


class Stem(NamedTuple):
    """A file as a layout reads it. ``song`` is None for a clip."""

    file: AudioFile
    song: str | None
    source: str
    fields: dict[str, str]


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few, for a message."""
    shown = [str(name) for name in names]
    return ', '.join(shown[:most]) + f' and {len(shown) - most:,} more' * (len(shown) > most)


def shared_folders(paths: Iterable[str]) -> int:
    """How many folders all the paths start with."""
    levels = zip(*(path.split('/')[:-1] for path in paths))
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))


class Reading:
    """The files as one layout reads them, and how well that hangs together."""

    def __init__(self, layout: SongLayout, files: Sequence[AudioFile]) -> None:
        self.layout = layout
        self.stems: list[Stem] = []
        self.unread: list[AudioFile] = []
        self._patterns = [Pattern(text) for text in (*layout.skips, *layout.patterns)]
        self._used: set[Pattern] = set()
        paths = [file.inner for file in files]
        paths = layout.rename(paths) if layout.rename else paths
        wrappers = shared_folders(paths)
        for file, path in zip(files, paths):
            if not (self._take(file, path, wrappers) or self._take_whole(file)):
                self.unread.append(file)

    def _take_whole(self, file: AudioFile) -> bool:
        """A pattern of the user's may spell out the split folder."""
        own = self.layout.name not in (layout.name for layout in GENERAL)
        return own and file.inner != file.path and self._take(file, file.path, 0)

    def _take(self, file: AudioFile, path: str, wrappers: int) -> bool:
        names = path.split('/')
        for start in (*range(wrappers, len(names)), *reversed(range(wrappers))):
            for number, pattern in enumerate(self._patterns):
                if (fields := pattern.match('/'.join(names[start:]))) is None:
                    continue
                if number >= len(self.layout.skips):
                    self._used.add(pattern)
                    self._add(file, names[min(wrappers, start) : start], fields)
                return True
        return False

    def _add(self, file: AudioFile, above: list[str], fields: dict[str, str]) -> None:
        song = None
        if 'song' in fields:
            before = list(fields)[: list(fields).index('song') + 1]
            own = [fields[name] for name in before if name not in ('split', 'source')]
            song = file.lead + '/'.join(above + own)
        file = file._replace(side=fields.get('split', file.side))
        self.stems.append(Stem(file, song, fields.get('source', ''), fields))

    @property
    def uses_every_pattern(self) -> bool:
        return len(self._used) == len(self.layout.patterns)

    @functools.cached_property
    def sources(self) -> list[str]:
        return sorted({stem.source for stem in self.stems})

    @functools.cached_property
    def _grid(self) -> collections.Counter[tuple[tuple[str, str | None], str]]:
        """The files of each song and source."""
        return collections.Counter(((s.file.side, s.song), s.source.casefold()) for s in self.stems)

    @functools.cached_property
    def song_count(self) -> int:
        return len({song for song, _ in self._grid})

    def _share_in_company(self, axis: int) -> float:
        sizes = collections.Counter(cell[axis] for cell in self._grid)
        return sum(size for size in sizes.values() if size > 1) / max(len(self._grid), 1)

    @property
    def sources_recur(self) -> bool:
        """Whether most stems have a namesake in another song."""
        return self.song_count == 1 or self._share_in_company(1) >= 0.5

    def share_named(self, is_such: Callable[[str], bool]) -> float:
        return sum(is_such(stem.source) for stem in self.stems) / max(len(self.stems), 1)

    def hangs_together(self) -> bool:
        if self.layout is SONG_FOLDERS:
            return self.sources_recur
        if len(self.unread) > 0.2 * len(self.stems) or not 2 <= len(self.sources) <= MOST_SOURCES:
            return False
        if self.layout is CLIP_FOLDERS:
            return True
        # A single "song" whose stems are many files is rather a wrapper around folders of clips.
        most = MOST_FILES_IN_A_STEM if len({stem.song for stem in self.stems}) > 1 else 1
        paired = self._share_in_company(0) >= 0.95
        return paired and self.sources_recur and max(self._grid.values()) <= most

    def __str__(self) -> str:
        count = f'{len(self.stems):,} clips' if self.layout is CLIP_FOLDERS else None
        return (
            f'layout={self.layout.name!r} ({count or f"{self.song_count:,} songs"} with the '
            f'sources {some(self.sources)})'
        )


class _SongFolders(Reading):
    """Files that lie beside song folders are no song, but a folder of nothing else is one."""

    def __init__(self, files: Sequence[AudioFile]) -> None:
        super().__init__(SONG_FOLDERS, [])
        nested = {file.side for file in files if '/' in file.inner}
        for file in files:
            song, _, name = file.inner.rpartition('/')
            if song or file.side not in nested:
                self.stems.append(Stem(file, file.lead + song, name.rpartition('.')[0], {}))
            else:
                self.unread.append(file)


def reading_of(layout: SongLayout, files: Sequence[AudioFile]) -> Reading:
    return _SongFolders(files) if layout is SONG_FOLDERS else Reading(layout, files)


def choose_reading(
    root: str, files: Sequence[AudioFile], wanted: Collection[str]
) -> tuple[Reading, str]:
    """The likeliest of the general layouts, and a doubt about it if there is one.

    Args:
        wanted: The stems that were asked for, in lower case.
    """
    plain = reading_of(SONG_FOLDERS, files)
    if any(source.casefold() in wanted for source in plain.sources):
        return plain, ''
    if not wanted and plain.sources_recur and plain.share_named(names_a_source) == 1:
        return plain, ''
    others = (Reading(layout, files) for layout in GENERAL if layout is not SONG_FOLDERS)
    sound = [reading for reading in (plain, *others) if reading.hangs_together()]
    for is_source, enough in ((lambda name: name.casefold() in wanted, 0), (names_a_source, 0.49)):
        best = max(sound, key=lambda reading: reading.share_named(is_source), default=plain)
        if sound and best.share_named(is_source) > enough:
            return best, ''
    swapped = [r for r in sound if r.layout is SOURCE_FOLDERS and r.song_count > plain.song_count]
    if plain in sound:
        many_takes = plain.share_named(names_a_take) > 0.5 or len(plain.sources) > MOST_SOURCES
        if not swapped:
            return plain, ''
        if not many_takes:
            return plain, f'If the folders of {root} are sources, not songs, set {swapped[0]}.'
    songs = [reading for reading in sound if reading.layout is not CLIP_FOLDERS]
    if len(songs) == 1 and songs[0] is not plain:
        return songs[0], ''
    readings = ''.join(f'\n  {reading}' for reading in dict.fromkeys([plain, *sound]))
    raise DataError(
        f'The names in {root} do not say what is a song and what is a source. Give the dataset one '
        f'of these, or a pattern of your own:{readings}'
    )
