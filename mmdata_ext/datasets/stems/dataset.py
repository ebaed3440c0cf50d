"""Songs as stems: random segments for training, overlapping chunks for evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...core.batch import Batch, to_rows
from ...core.table import Table
from ...errors import ConfigError, DataError, check_choice, check_count
from ...keys import draw_keys, fold, integers, uniform
from ...registry import DATASETS, register
from ...storage.digests import NO_CONTENT
from ...storage.files import digest
from ...transforms.audio import SegmentTransform, blank_segments, segment_keys
from ...transforms.audio_mixing import MixSegments, SumSources
from ...transforms.packing import PackAudio
from ...transforms.pipeline import Pipeline
from .pools import align, pair_up
from .song_files import SongFilesDataset
from .song_folder import song_digests
from .sources import request_segment


def _check_seconds(what: str, value: Any, zero: bool = False) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf or not (value or zero):
        raise ConfigError(f'{what} must be a positive number, not {value!r}.')
    return value


@register(DATASETS)
class StemDataset(SongFilesDataset):
    """An item has each source and their sum, ``mixture``, as float32 (channels, samples).

    Reads bytesep's HDF5 songs and AudioSet packs in place. Audio files, in any layout, are packed
    into the cache once.

    In ``test_mode`` the items are consecutive chunks of each song, with the extra columns ``song``,
    ``sample_rate``, and in samples: ``context`` (what precedes the part to score), ``core`` (that
    part's length) and ``start`` (its place in the song).

    Args:
        data_root: The songs, or split folders of them: a folder, an archive or a URL.
        split: ``'train'``, ``'val'``, ``'test'`` or a subfolder. With no split folders, about a
            fifth is held out of ``'train'``. None takes all songs, or where there are splits,
            the one that suits ``test_mode``.
        sources: Stem names, or a dict from each source's name to a stem, a list of stems to sum,
            or ``dict(stems=..., data_root=..., split=..., layout=...)``. By default, the training
            songs' stems that are not sums of others.
        segment_seconds: The length of an item. In ``test_mode``, of its core, in whole seconds.
        mix_audio: How many segments are summed: one number, or a dict by source.
        remix: Draw the sources independently. If False, segment *j* of every source comes from
            one place in one song.
        sample_rate: By default, the most frequent one among the training songs.
        channels: By default, the most that a training song has.
        num_segments: The length of an epoch. By default, as many as fit into the songs.
        context_seconds: In ``test_mode``, the overlap on each side of a core.
        **kwargs: As for :class:`SongFilesDataset`.
    """

    reads_on_threads = True

    def __init__(
        self,
        data_root: str = '',
        split: str | None = None,
        sources: Sequence[str] | Mapping[str, Any] | None = None,
        segment_seconds: float = 3,
        mix_audio: int | Mapping[str, int] = 1,
        remix: bool = True,
        sample_rate: int | None = None,
        channels: int | None = None,
        num_segments: int | None = None,
        context_seconds: float = 1,
        test_mode: bool = False,
        **kwargs: Any,
    ) -> None:
        self.remix, self.mix_audio = remix, mix_audio
        self.segment_seconds = _check_seconds('segment_seconds', segment_seconds)
        self.context_seconds = _check_seconds('context_seconds', context_seconds, zero=True)
        self.num_segments = (
            None if num_segments is None else check_count('num_segments', num_segments)
        )
        self.draws_from_keys = not test_mode
        super().__init__(
            data_root, split, sources, sample_rate, channels, test_mode=test_mode, **kwargs
        )

    def load_data_list(self) -> list[dict]:
        """An empty dict for each segment of an epoch; in ``test_mode``, a dict for each chunk.

        A chunk has ``song``, ``song_index``, ``start`` and ``core``. To choose the songs that
        segments are drawn from, override :meth:`list_songs`.
        """
        return self.parse_rows(self.load_table())

    def prepare_data(self, idx: Any) -> Any:
        """One item after the pipeline, by its index or by an explicit request."""
        return self.read_request(idx) if isinstance(idx, Mapping) else super().prepare_data(idx)

    def __getitem__(self, idx: Any) -> Any:
        return self.prepare_data(idx) if isinstance(idx, Mapping) else super().__getitem__(idx)

    def get_data_info(self, idx: int) -> dict:
        """One row, with records of where each source's segments lie. Each call draws anew."""
        return to_rows(self.read_rows(self._row(idx), draw_keys(1)))[0]

    def build_pipeline(self, transforms: Sequence[dict | Callable]) -> Pipeline:
        steps = Pipeline(transforms).transforms
        steps = [step for step in steps if not isinstance(step, MixSegments | SumSources)]
        edits = [step for step in steps if isinstance(step, SegmentTransform)]
        if steps[: len(edits)] != edits:
            raise ConfigError(
                f'{type(edits[-1]).__name__} works on segments before they are summed. Move it to '
                'the start of the pipeline.'
            )
        if edits and self.test_mode:
            raise ConfigError(f'test_mode plays songs as they are. Remove {edits[0]!r}.')
        rest = steps[len(edits) :]
        if not all(isinstance(step, PackAudio) for step in rest):
            rest.append(SumSources(self.sources))
        return Pipeline([*edits, MixSegments(), *rest])

    def load_table(self) -> Table:
        self._pools = self.open_pools()
        mix = self.mix_audio
        counts = dict(mix) if isinstance(mix, Mapping) else dict.fromkeys(self.sources, mix)
        for name in counts:
            check_choice('A source in mix_audio', name, self.sources)
        self._counts = {
            name: check_count('mix_audio', counts.get(name, 1)) for name in self.sources
        }
        for name, pool in self._pools.items():
            if not pool.durations.any():
                raise DataError(f'The source "{name}" has no samples in {self.data_root}.')
        songs = {name: pool for name, pool in self._pools.items() if not pool.clips.any()}
        tied = {name: pool for name, pool in songs.items() if not pool.holds_loose_clips}
        self._aligned = list(songs if self.test_mode else () if self.remix else tied)
        if self._aligned and self.test_mode:
            pair_up(songs)
        elif self._aligned:
            align(tied)
        self._metainfo['sources'] = list(self.sources)
        if self.test_mode:
            return self._list_chunks()
        total = max(pool.durations.sum() for pool in (songs or self._pools).values())
        return Table({}, self.num_segments or max(int(total) // self.segment_samples, 1))

    @property
    def segment_samples(self) -> int:
        return max(round(self.segment_seconds * self.sample_rate), 1)

    def _list_chunks(self) -> Table:
        if self._aligned != self.sources:
            raise ConfigError('test_mode needs songs, not AudioSet packs. Remove that source.')
        pool = self._pools[self.sources[0]]
        core = math.ceil(self.segment_seconds) * self.sample_rate
        starts = [np.arange(0, duration, core) for duration in pool.durations]
        track = np.repeat(np.arange(len(starts)), list(map(len, starts)))
        start = np.concatenate(starts)
        sizes = np.minimum(core, pool.durations[track] - start)
        columns = {'song_index': track, 'start': start, 'core': sizes}
        return Table({'song': [pool.names[at] for at in track], **columns}, remarks=['song'])

    def read_rows(self, rows: np.ndarray, keys: np.ndarray) -> Batch:
        batch = super().read_rows(rows, keys)
        if self.test_mode:
            return self._attach_chunks(batch)
        for name, pool in self._pools.items():
            aligned, count = name in self._aligned, self._counts[name]
            draws = segment_keys(keys, 'aligned' if aligned else f'source {name}', count)
            batch[name] = segments = blank_segments(
                draws.shape, self.channels, self.segment_samples
            )
            chosen = pool.draw(fold(draws, 'track'))
            pool.assign(segments, chosen)
            segments['position'], segments['aligned'] = uniform(draws), aligned
            if pool.clips.any():
                clips = pool.clips[chosen]
                segments['clip'] = np.where(clips, integers(fold(draws, 'clip'), clips), -1)
        return batch

    def _attach_chunks(self, batch: Batch) -> Batch:
        chosen = batch.pop('song_index')[:, None]
        context = round(self.context_seconds * self.sample_rate)
        samples = math.ceil(self.segment_seconds) * self.sample_rate + 2 * context
        for name, pool in self._pools.items():
            batch[name] = segments = blank_segments(chosen.shape, self.channels, samples)
            pool.assign(segments, chosen)
            segments['begin'] = np.rint((batch['start'][:, None] - context) * segments['speed'])
        batch['context'] = np.full(len(chosen), context)
        batch['sample_rate'] = np.full(len(chosen), self.sample_rate)
        return batch

    def read_request(self, request: Mapping[str, Sequence[Mapping[str, Any]]]) -> Any:
        """The item for one of bytesep's explicit requests; also spelled ``dataset[request]``.

        Each source maps to a list of dicts with ``hdf5_path``, ``key_in_hdf5``, ``begin_sample``,
        ``end_sample`` and, for an AudioSet pack, ``index_in_hdf5``. Samples are taken as they are
        stored, and go through the pipeline.
        """
        if not (self.sources and self.sample_rate and self.channels):
            self.full_init()
        batch = {}
        for name in self.sources:
            entries = request.get(name)
            if not isinstance(entries, list | tuple) or not entries:
                raise ConfigError(f'The request needs a list of segments for the source "{name}".')
            batch[name] = blank_segments((1, len(entries)), self.channels, self.segment_samples)
            batch[name]['aligned'] = not self.remix
            for slot, entry in enumerate(entries):
                request_segment(batch[name][:, slot], entry, self.channels)
        return self.pipeline.run_one(batch, draw_keys(1))

    def digests(self) -> np.ndarray:
        """The digest of each chunk's song. A row that is drawn at random has ``NO_CONTENT``."""
        self.full_init()
        if not self.test_mode:
            return np.broadcast_to(np.uint64(NO_CONTENT), len(self))
        pool = min(self._pools.values(), key=lambda own: own.holds_loose_clips)
        return song_digests(pool.songs, self.storage)[self.table.column('song_index')]

    def trained_digests(self) -> np.ndarray:
        """The digests of all the songs and clips that items may come from."""
        self.full_init()
        songs = dict.fromkeys(song for pool in self._pools.values() for song in pool.songs)
        return np.unique(song_digests(list(songs), self.storage))

    def song_groups(self) -> np.ndarray:
        """Under ``group_by``: the group of each chunk's song, or in training, of each song."""
        rows, songs = self.read_all_splits()[1], self.read_column('song')
        group_of = dict(zip(rows.column('song'), rows.column('group')))
        songs = songs or [name for pool in self._pools.values() for name in pool.names]
        return np.array([group_of.get(song, song) for song in songs])

    def facts(self) -> dict[str, Any]:
        self.full_init()
        return dict(
            sources=list(self.sources), sample_rate=self.sample_rate, channels=self.channels
        )

    def fingerprint(self) -> str:
        settings = (super().fingerprint(), self.segment_samples, self._counts, self._aligned)
        songs = [(pool.names, pool.lengths.tolist()) for pool in self._pools.values()]
        return digest(self.facts(), settings, songs, [s.stems for s in self._stems.values()])
