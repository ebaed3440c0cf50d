"""The songs of one folder, by split."""

from __future__ import annotations

import collections
import os
import posixpath
from collections.abc import Sequence

import numpy as np

from ...annotations.index import FileIndex, as_folder
from ...annotations.readers.songs import audio_below
from ...annotations.request import Request
from ...annotations.split_names import split_named
from ...annotations.splitter import rows_of, splits_in
from ...codecs.audio_songs import Song, as_path, names_the_mixture
from ...errors import DataError, some_of, warn
from ...opening import read_all_splits
from ...storage.digests import file_digests
from ...storage.paths import join
from ...storage.storage import Storage


class SongFolder:
    """A folder's spec, and its table with a row for each file."""

    def __init__(self, index: FileIndex, request: Request) -> None:
        self.index = index
        self.spec, self.table = read_all_splits(index, request)
        self.path, start = index.whole(self.spec.folder), as_folder(self.spec.folder)
        taken, left_out = set(self.table.column('path')), tuple(self.spec.left_out)
        others = (start + path for path in audio_below(index, start) if path not in taken)
        if unread := [path for path in others if not path.startswith(left_out)]:
            warn(f'{index.whole("")}: left out {some_of(unread)}: its spec does not name it.')

    def side(self, split: str | None, test_mode: bool) -> str:
        """The split that is meant. None is the only one, or the one that suits ``test_mode``."""
        if split:
            return split_named(split) or split
        present = splits_in(self.table.stored('split'))
        return present.pop() if len(present) == 1 else 'test' if test_mode else 'train'

    def songs(self, split: str) -> list[Song]:
        return self.songs_in(rows_of(self.table, split, self.path))

    def training_songs(self) -> list[Song]:
        """Those that the data gives for training, before any split is made of them."""
        return self.songs_in(self.table.stored('given_split').is_in('train'))

    def songs_in(self, mask: np.ndarray) -> list[Song]:
        """The songs that some rows make up, in order of name."""
        files = collections.defaultdict(list)
        for row in self.table.take(np.flatnonzero(mask)).to_dicts():
            files[row['song'], row['given_split']].append(row)
        return [self._song(name, files[name, split]) for name, split in sorted(files)]

    def _song(self, name: str, rows: list[dict]) -> Song:
        paths, stems = [row['path'] for row in rows], tuple(row['source'] for row in rows)
        if '' in stems and len(paths) > 1:
            raise DataError(f'{some_of(paths, 2)} in {self.path} are the same song. Keep one.')
        if '' in stems:
            return Song(name, as_path(join(self.path, paths[0])))
        shared = posixpath.commonpath([posixpath.dirname(path) for path in paths])
        files = tuple(path.removeprefix(as_folder(shared)) for path in paths)
        return Song(name, as_path(join(self.path, shared)), files, stems, rows[0]['is_clip'])


def song_digests(songs: Sequence[Song], storage: Storage) -> np.ndarray:
    """A digest of each song's stems, whatever their names. A stored mixture adds nothing new."""
    owners: list[int] = []
    paths: list[str] = []
    for at, song in enumerate(songs):
        stems = [file for file, stem in zip(song.files, song.stems) if not names_the_mixture(stem)]
        own = [join(song.path, file) for file in stems or song.files] or [os.fspath(song.path)]
        owners += [at] * len(own)
        paths += own
    digests = np.zeros(len(songs), np.uint64)
    np.add.at(digests, owners, file_digests(paths, storage))
    return digests
