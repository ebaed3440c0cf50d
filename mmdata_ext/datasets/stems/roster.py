"""Open songs, settle which of their stems are sources, and make a pool of each source."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterable, Mapping, Sequence

from ...catalog.song_names import is_only_a_number, names_the_mixture, one_spelling, spelt_as
from ...catalog.song_readings import some
from ...codecs.audio_packs import pack_songs
from ...codecs.audio_songs import CLIPS, Song, StoredSong, common_format, missing_stem
from ...core.ranks import prepare_once
from ...core.threads import map_in_threads
from ...errors import DataError
from ...storage import caches
from ...storage.files import cache_root
from ...storage.stores import is_local
from .sources import SourcePool, SourceSpec, make_track, stems_behind
from .sums import MIXTURES_TO_HEAR, SumFinder, mixture_differs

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


class Roster:
    """Which stems play which source, while one dataset is being built.

    Attributes:
        sums: The stems that are not sources, because they are sums of others.
        warnings: At most one of each kind, however many songs it is about.
    """

    def __init__(self, sample_rate: int, channels: int) -> None:
        self._sample_rate, self._channels = sample_rate, channels
        self._stored: dict[Song, StoredSong] = {}
        self._finder = SumFinder(self._open)
        self._inferred = False
        self.sums: set[str] = set()
        self.warnings: list[str] = []

    def _open(self, songs: Sequence[Song]) -> list[StoredSong]:
        if new := [song for song in dict.fromkeys(songs) if song not in self._stored]:
            self._stored.update(zip(new, open_songs(new, self._sample_rate, self._channels)))
        return [self._stored[song] for song in songs]

    def _sources_of(self, names: dict[Song, list[str]]) -> dict[Song, list[str]]:
        sums = self._finder.sums_of(names)
        return {song: [n for n in own if n not in sums[song]] for song, own in names.items()}

    def infer_sources(self, songs: Sequence[Song]) -> list[str]:
        """The stems of these songs that are not sums. One that a song lacks will be silence."""
        names = {song: song.stem_names() for song in songs}
        self._finder.seek_unnamed(names)
        sources = one_spelling(self._sources_of(names).values())
        everything = one_spelling(names.values())
        self.sums = {name for name in everything if name != CLIPS and not spelt_as(name, sources)}
        if overlapping := sorted(self._finder.overlapping):
            self.warnings.append(
                f'Much of {some(overlapping)} is also in the other stems, so mixtures hold that '
                'twice. If it is not a source, set sources without it.'
            )
        if len(songs) > 1 and len(numbered := list(filter(is_only_a_number, sources))) > 1:
            self.warnings.append(
                f'The stems {some(numbered)} are only numbered. Unless a number means the same '
                'source in every song, rename them, or add the metadata files of their set.'
            )
        self._inferred = True
        return sources

    def pools(self, wanted: Mapping[str, tuple[SourceSpec, list[Song]]]) -> dict[str, SourcePool]:
        """A pool for each source, from its stems and its songs."""
        everything = list(dict.fromkeys(song for _, songs in wanted.values() for song in songs))
        names = {
            song: [key for key in stored.arrays if key not in stored.sums]
            for song, stored in zip(everything, self._open(everything))
            if not song.is_clip and CLIPS not in stored.arrays
        }
        asked = [stem for spec, _ in wanted.values() for stem in spec.stems]
        lacking = {}
        if self._inferred:
            known = {*asked, *self.sums}
            self._finder.seek_unnamed({s: own for s, own in names.items() if set(own) - known})
            lacking = self._lacking(self._sources_of(names), asked)
        pools = {}
        for source, (spec, songs) in wanted.items():
            stored, silent = self._open(songs), lacking.get(source, ())
            tracks = [
                make_track(song, file, () if song in silent else spec.stems, self._channels)
                for song, file in zip(songs, stored)
            ]
            pools[source] = SourcePool(songs, stored, tracks, self._sample_rate)
        self._compare_mixtures(names, asked)
        return pools

    def _lacking(self, present: dict[Song, list[str]], sources: list[str]) -> dict[str, set[Song]]:
        """The songs that lack each source."""
        lacking, unused = collections.defaultdict(set), set()
        for song, own in present.items():
            parts = {source: stems_behind(source, own) for source in sources}
            used = [part for names in parts.values() for part in names]
            if not used:
                stems = self._stored[song].arrays
                raise DataError(missing_stem(song.name, song.path, sources[0], stems))
            unused |= set(own) - set(used)
            for source, names in parts.items():
                # An accompaniment is not made up of stems that are sources themselves.
                if not names or (len(names) > 1 and any(used.count(name) > 1 for name in names)):
                    lacking[source].add(song)
        if lacking:
            counts = (
                f'{len(songs):,} lack {source} ({some(sorted(song.name for song in songs), 2)})'
                for source, songs in sorted(lacking.items())
            )
            self.warnings.append(
                f'Of {len(present):,} songs, {some(counts, 12)}. A stem that a song lacks is '
                'silence. With sources= it is an error.'
            )
        if unused:
            self.warnings.append(
                f'The stems {some(sorted(unused))} are not read, because no training song has '
                'them. Rename them, or add them to a source with sources=.'
            )
        return lacking

    def _compare_mixtures(self, names: dict[Song, list[str]], asked: list[str]) -> None:
        mixed = [
            song
            for song, own in names.items()
            if len(own) > 1 and any(names_the_mixture(n) and not spelt_as(n, asked) for n in own)
        ]
        mixed = mixed[:: len(mixed) // MIXTURES_TO_HEAR + 1]
        sums = self._finder.sums_of({song: names[song] for song in mixed})
        if odd := [song.name for song in mixed if mixture_differs(self._stored[song], sums[song])]:
            self.warnings.append(
                f'The mixture file is not the sum of the stems in {len(odd):,} song(s): '
                f'{some(odd)}. It is never read: "mixture" is the sum of the sources. Look for a '
                'stem that is missing or comes from another take.'
            )
