"""From a dataset's arguments to its spec, its songs and its sources."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...annotations.index import FileIndex
from ...annotations.request import Request
from ...annotations.spec import DatasetSpec, Splitting, as_texts
from ...annotations.splitter import DEFAULT_SHARES, splits_in
from ...codecs.audio_songs import CLIPS, Song
from ...core.table import Table
from ...errors import ConfigError, DataError, check_choice, check_count, inform, some_of, warn
from ...opening import saved_spec
from ...storage.paths import join
from ...storage.storage import Storage, locate
from ...storage.stores import is_folder
from ..base import TableDataset
from .missing import check_stems
from .pools import SourcePool, make_track, open_songs, usual_format
from .song_folder import SongFolder
from .sources import (
    SourceStems,
    choose_sources,
    one_spelling,
    parse_sources,
    spelt_as,
    stems_behind,
    stems_vary,
)
from .sums import find_sums

_ALL_STEMS = SourceStems((), {})


class SongFilesDataset(TableDataset):
    """The base of :class:`StemDataset`, which finds its songs.

    Args:
        spec: What ``data_root`` holds: a ``DatasetSpec``, its dict, or the path of its JSON.
            Without one, ``layout`` says; or else ``mmdata.json`` does; or else it is recognised.
        layout: A known layout's name, or a pattern such as ``'{split}/{song}/stems/{source}'``.
        missing_stems: ``'error'`` or ``'silence'``. By default a stem that a song lacks is silence
            only if the sources are inferred, and no one set of stems is the rule.
        val_share: The share of the training songs to validate on, where no folder has those.
        test_share: The same for testing.
        fold: ``(k, n)`` validates on part k of n, counted from 0.
        group_by: What stays on one side of a split: a field of ``layout``, or a pattern of the
            songs' names, such as ``'{artist} - *'``.
        backend_args: MMEngine's, or the options of the fsspec file system.
        **kwargs: As for :class:`TableDataset`.

    Attributes:
        side: The split that was read, which ``split=None`` leaves to the data and ``test_mode``.
        splits: For each split of the data, whether it was made.
    """

    TASK = 'separation'

    def __init__(
        self,
        data_root: str,
        split: str | None,
        sources: Sequence[str] | Mapping[str, Any] | None,
        sample_rate: int | None,
        channels: int | None,
        *,
        spec: DatasetSpec | Mapping[str, Any] | str | None = None,
        layout: str | None = None,
        missing_stems: str | None = None,
        val_share: float | None = None,
        test_share: float | None = None,
        fold: tuple[int, int] | None = None,
        group_by: str | Sequence[str] | None = None,
        backend_args: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if missing_stems is not None:
            check_choice('missing_stems', missing_stems, ('error', 'silence'))
        if not isinstance(layout, str | None):
            raise ConfigError(f'layout must be one name or pattern, not {layout!r}.')
        self.split = self.side = split
        self.splits: dict[str, bool] = {}
        self.missing_stems, self._backend_args = missing_stems, backend_args
        self.sample_rate = 0 if sample_rate is None else check_count('sample_rate', sample_rate)
        self.channels = 0 if channels is None else check_count('channels', channels)
        self._stems = {} if sources is None else parse_sources(sources)
        self.sources, self._given = list(self._stems), list(self._stems.values()) or [_ALL_STEMS]
        self._folders: dict[tuple[str, bool], SongFolder] = {}
        self.data_root = locate(data_root, backend_args)
        splitting = Splitting(val_share, test_share, fold, as_texts('group_by', group_by))
        request = Request(self.TASK, spec, split=split, splitting=splitting)
        self.request = _for_sources(request, self._sources_in(self.data_root), layout)
        super().__init__(data_root=self.data_root, data_prefix={}, **kwargs)

    @property
    def spec(self) -> DatasetSpec | None:
        """What ``data_root`` was taken to be. None if every source has a folder of its own."""
        is_read = self.data_root and self._sources_in(self.data_root)
        return self.read_all_splits()[0] if is_read else None

    def open_index(self) -> FileIndex:
        return FileIndex(self.data_root, (), self._backend_args)

    @functools.cached_property
    def storage(self) -> Storage:
        """Where the files of all sources lie."""
        return Storage(map(self._root_of, self._given), self._backend_args)

    def read_all_splits(self) -> tuple[DatasetSpec, Table, str]:
        """The spec, a row for each file of every split, and the folder of their paths."""
        folder = self._folder(self.data_root, self.split)
        present, own = (splits_in(folder.table.stored(name)) for name in ('split', 'given_split'))
        self.splits = {name: name not in own for name in present}
        self.side = folder.side(self.split, self.test_mode)
        return folder.spec, folder.table, folder.path

    def full_request(self, index: FileIndex) -> Request:
        """What ``data_root`` is read with."""
        given = DatasetSpec.load(self.request.spec or {'task': self.TASK}).splitting
        splitting = given.overridden_by(self.request.splitting)
        return dataclasses.replace(self.request, splitting=splitting)

    def _root_of(self, source: SourceStems) -> str:
        own = source.place.get('data_root')
        return join(self.data_root, locate(own, self._backend_args)) if own else self.data_root

    def _sources_in(self, root: str) -> list[SourceStems]:
        return [own for own in self._given if self._root_of(own) == root]

    def _folder(self, root: str, split: str | None) -> SongFolder:
        """A folder as it is read for a split. With None, one that has no splits stays whole."""
        if not root:
            raise ConfigError(f'{type(self).__name__} needs data_root (--data-root).')
        if (key := (root, split is None)) not in self._folders:
            index = FileIndex(root, (), self._backend_args)
            request = self.full_request(index) if root == self.data_root else self._request(index)
            self._folders[key] = SongFolder(index, dataclasses.replace(request, split=split))
        return self._folders[key]

    def _request(self, index: FileIndex) -> Request:
        """What a source's own folder is read with. It is divided as ``data_root`` is."""
        if not (sources := self._sources_in(index.root)):  # a folder as the split
            stems = self.request.sources or self.read_all_splits()[1].stored('source').texts
            return Request(self.TASK, layout=self.request.layout, sources=tuple(stems))
        main = (self.spec or DatasetSpec.load(self.request.spec or {'task': self.TASK})).splitting
        test = None if main.test_share in (0, DEFAULT_SHARES[self.TASK][1]) else main.test_share
        shares = dataclasses.replace(main, val_share=main.val_share or None, test_share=test)
        request = Request(self.TASK, splitting=shares.overridden_by(self.request.splitting))
        request = _for_sources(request, sources, None)
        saved = None if request.layout else saved_spec(index, self.TASK)
        return dataclasses.replace(request, spec=saved, with_label=len(request.sources) > 1)

    def list_songs(self, root: str, split: str | None) -> list[Song]:
        """The songs of a split of ``data_root``, or of a source's own. Override it to choose."""
        if split and split not in ('train', 'val', 'test') and is_folder(join(root, split)):
            folder = self._folder(join(root, split), None)
            return folder.songs(folder.side(None, self.test_mode))
        folder = self._folder(root, split)
        return folder.songs(folder.side(split, self.test_mode))

    def _songs_of(self, source: SourceStems, for_format: bool = False) -> list[Song]:
        """``for_format`` asks for the songs that settle the format, alike for every split."""
        root, split = self._root_of(source), source.place.get('split', self.split)
        is_shared = for_format and 'split' not in source.place
        songs = self._folder(root, split).training_songs() if is_shared else []
        songs = songs or self.list_songs(root, split)
        if source.stems:
            has_stem = functools.cache(lambda own: any(spelt_as(s, own) for s in source.stems))
            songs = [song for song in songs if not song.is_clip or has_stem(song.stems)]
        if not songs:
            raise DataError(f'{root} has no {" or ".join(source.stems) or "songs"}. Check sources.')
        return songs

    def needed_stems(self) -> Iterator[tuple[Song, Sequence[str]]]:
        """Each source's songs, unread, with its stems: none if these are inferred."""
        for source in self._given:
            for song in self._songs_of(source):
                yield song, () if song.is_clip else source.stems

    def open_pools(self) -> dict[str, SourcePool]:
        """Settle the format and the sources, and pack and check their songs."""
        if not (self.sample_rate and self.channels):
            usual = [song for source in self._given for song in self._songs_of(source, True)]
            rate, channels = usual_format(usual)
            if not (self.sample_rate or rate):
                raise DataError(f'{usual[0].path} does not state its rate. Set sample_rate.')
            self.sample_rate = self.sample_rate or rate or 0
            self.channels = self.channels or channels
        spec, is_inferred = self.spec, self._given == [_ALL_STEMS]
        vary = is_inferred and spec and self._infer_sources(spec)
        songs = {name: self._songs_of(source) for name, source in self._stems.items()}
        needed: dict[Song, set[str]] = collections.defaultdict(set)
        for name, own in songs.items():
            for song in own:
                needed[song].update(self._stems[name].stems)
        stored = dict(zip(needed, open_songs(list(needed), self.sample_rate, self.channels)))
        is_stated = self.missing_stems == 'silence'
        check_stems(needed, stored, is_stated or bool(vary and not self.missing_stems), is_stated)
        pools = {}
        for name, own in songs.items():
            stems, files = self._stems[name].stems, [stored[song] for song in own]
            tracks = [make_track(song, stored[song], stems, self.channels) for song in own]
            if not (is_inferred or self.test_mode or any(track.arrays for track in tracks)):
                raise DataError(f'No song in {self.data_root} has {some_of(stems)}. Check sources.')
            pools[name] = SourcePool(own, files, tracks, self.sample_rate)
        return pools

    def _infer_sources(self, spec: DatasetSpec) -> bool:
        """Take the training songs' stems that are no sums. Returns whether songs may lack some."""
        training, own = self._songs_of(_ALL_STEMS, True), self._songs_of(_ALL_STEMS)
        stems = {song: song.stem_names() for song in dict.fromkeys([*training, *own])}
        sums, doubts = find_sums(
            stems, lambda few: open_songs(few, self.sample_rate, self.channels)
        )
        names = one_spelling(stems[song] for song in training)
        self.sources[:] = spec.classes or choose_sources(names, sums, doubts, self.data_root)
        self._stems = parse_sources(self.sources)
        left_out = some_of(name for name in names if name.casefold() in sums) or 'none'
        inform(f'Sources: {some_of(self.sources, 20)}. Left out as sums: {left_out}.')
        kept = {s: [n for n in stems[s] if n != CLIPS and n.casefold() not in sums] for s in stems}
        unread = {name for song in own for name in kept[song]}
        unread -= {n for song in own for s in self.sources for n in stems_behind(s, kept[song])}
        if unread:
            warn(
                f'{self.data_root}: left out the stems {some_of(sorted(unread))}: no source is '
                'called so. Rename them, or add them to a source with sources=.'
            )
        return spec.splitting.rule == 1 or stems_vary(kept.values())


def _for_sources(request: Request, sources: list[SourceStems], layout: str | None) -> Request:
    """Add what the sources in one folder say of it."""
    layout = next((own.place['layout'] for own in sources if 'layout' in own.place), layout)
    stems = tuple(dict.fromkeys(stem for own in sources for stem in own.stems))
    return dataclasses.replace(request, layout=as_texts('layout', layout), sources=stems)
