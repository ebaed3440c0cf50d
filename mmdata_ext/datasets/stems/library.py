"""What a dataset knows of its folders while it is being built: their songs and splits."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from ...annotations.split_names import split_named
from ...catalog.song_readings import some
from ...catalog.song_splits import SIDES, Listing, choose_songs, groups_in_several_folders
from ...catalog.songs import read_songs
from ...catalog.splits import SplitPlan
from ...codecs.audio_songs import Song, as_path
from ...errors import MissingFileError, inform, warn
from ...storage.paths import join
from ...storage.storage import Storage, locate
from ...storage.stores import is_folder
from .sources import SourceSpec


class Library:
    """Lists each folder once, and remembers what is to be said about it."""

    def __init__(
        self,
        data_root: str,
        specs: Mapping[str, SourceSpec],
        layout: str | None,
        plan: SplitPlan,
        group_by: str | None,
        backend_args: Mapping[str, Any] | None,
    ) -> None:
        self._backend_args = backend_args
        self._data_root, self._layout = data_root, layout
        self._plan, self._group_by = plan, group_by
        self._specs = collections.defaultdict(list)
        for spec in specs.values():
            self._specs[self.root_of(spec)].append(spec)
        self._storage = Storage(list(self._specs) or [data_root], backend_args)
        self._listings: dict[str, Listing] = {}
        self._lines: dict[tuple[str, str], str] = {}
        self._warnings: list[str] = []

    def root_of(self, spec: SourceSpec) -> str:
        own = spec.place.get('data_root')
        root = join(self._data_root, locate(own, self._backend_args)) if own else self._data_root
        return str(as_path(root))

    def listing(self, root: str, folder: str = '') -> Listing:
        """Of the root, or of a folder in it that was named as the split."""
        path = join(root, folder) if folder else root
        if path not in self._listings:
            specs = self._specs[root]
            wanted = {stem for spec in specs for stem in spec.stems}
            own = bool(specs) and all('data_root' in spec.place for spec in specs)
            layouts = (spec.place['layout'] for spec in specs if 'layout' in spec.place)
            layout = next(layouts, None if own else self._layout)
            only_source = next(iter(wanted)) if own and len(wanted) == 1 else ''
            self._listings[path] = read_songs(path, layout, wanted, only_source, not folder)
        return self._listings[path]

    def _is_own_folder(self, root: str, split: str | None) -> bool:
        """Whether the split is a folder that is asked for by its own name, such as ``extra``."""
        if split is None or split in SIDES:
            return False
        is_told = self._layout or self._plan.is_asked_for or self._group_by
        return not (is_told and split_named(split) in SIDES) and is_folder(join(root, split))

    def choose(self, listing: Listing, side: str) -> list[Song]:
        """The songs of one of ``SIDES``."""
        songs, how = choose_songs(listing, side, self._plan, self._group_by)
        return self.noted(listing, side, songs, how)

    def songs(self, root: str, split: str | None, test_mode: bool) -> list[Song]:
        """The songs of a split."""
        if self._is_own_folder(root, split):
            listing = self.listing(root, str(split))
            return self.noted(listing, str(split), listing.on(''))
        listing = self.listing(root)
        if split is None and not (self._plan.is_asked_for or self._group_by or any(listing.sides)):
            return self.noted(listing, 'use', listing.on(''))
        side = split_named(split or ('test' if test_mode else 'train'))
        if side not in SIDES:
            raise MissingFileError(
                f'{root} has no folder "{split}". Add it, or choose another split.'
            )
        return self.choose(listing, str(side))

    def reference_songs(self, root: str, split: str | None) -> list[Song] | None:
        """Those that settle the sources and the format for every split. None means its own."""
        listing = self.listing(root)
        if 'train' in listing.sides:
            return listing.on('train')
        return None if any(listing.sides) or self._is_own_folder(root, split) else listing.on('')

    def noted(self, listing: Listing, split: str, songs: list[Song], how: str = '') -> list[Song]:
        """The songs, after taking down for the log how they were found."""
        summed = sum(len(set(song.stems)) < len(song.stems) for song in songs)
        notes = filter(None, [how, f'with several files to a stem in {summed:,}' * bool(summed)])
        kind = 'clips' if songs and songs[0].is_clip else 'songs'
        self._lines[listing.root, split] = (
            f'{listing.root} read as layout={listing.layout!r}, {len(songs):,} of its '
            f'{len(listing.songs):,} {kind} for {", ".join([split, *notes])}'
        )
        self._warnings += listing.warnings
        if self._group_by and (shared := groups_in_several_folders(listing, self._group_by)):
            self._warnings.append(
                f'{len(shared):,} groups have songs in several split folders of {listing.root}, '
                f'which flatters the score: {some(shared)}. Move each to one folder.'
            )
        return songs

    def report(self, sources: Sequence[str], sums: Sequence[str], doubts: Sequence[str]) -> None:
        """One line on what was recognised, and each doubt once."""
        left_out = f'; left out as sums: {some(sums)}' if sums else ''
        inform(
            f'Stems: {"; ".join([*self._lines.values(), "sources: "])}{some(sources, 20)}'
            f'{left_out}. Overrule with layout=, sources= or split=.'
        )
        for message in dict.fromkeys([*self._warnings, *doubts]):
            warn(message)
