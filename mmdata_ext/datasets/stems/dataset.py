"""Songs as stems: random segments for training, overlapping chunks for evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.batch import Batch
from ...core.ranks import prepare_once
from ...core.table import Table
from ...errors import ConfigError, DataError, check_choice, check_count
from ...io.audio_packs import pack_songs
from ...io.audio_songs import Song, StoredSong, common_format, separable
from ...io.files import digest
from ...keys import draw_keys, fold, integers, uniform
from ...registry import DATASETS, register
from ...transforms.audio import SegmentTransform, blank_segments, segment_keys
from ...transforms.audio_mixing import MixSegments, SumSources
from ...transforms.packing import PackAudio
from ...transforms.pipeline import Pipeline
from ..base import TableDataset
from .sources import (
    SourcePool,
    SourceSpec,
    align,
    make_track,
    parse_sources,
    request_segment,
    songs_of_split,
    split_folders,
)

__all__ = ['StemDataset']


def _check_seconds(what: str, value: Any, zero: bool = False) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf or not (value or zero):
        raise ConfigError(f'{what} must be a positive number, not {value!r}.')
    return value


@register(DATASETS)
class StemDataset(TableDataset):
    """An item has each source and their sum, ``mixture``, as float32 (channels, samples).

    Reads bytesep's HDF5 songs and AudioSet packs in place. Folders with one audio file for each
    stem, and ``.stem.mp4`` files, are packed into the cache once.

    In ``test_mode`` the items are consecutive chunks of each song, with the extra columns ``song``,
    ``sample_rate``, and in samples: ``context`` (what precedes the part to score), ``core`` (that
    part's length) and ``start`` (its place in the song).

    Args:
        data_root: The songs, or ``train/`` and ``test/`` folders of them.
        split: The subfolder. If there are none, a fifth of the songs is held out of ``'train'``.
            None takes all songs, or where there are subfolders, the one that suits ``test_mode``.
        sources: Stem names, or a dict from each source's name to a stem, a list of stems to sum,
            or ``dict(stems=..., data_root=..., split=...)``. By default, the training songs' stems.
        segment_seconds: The length of an item. In ``test_mode``, of its core, in whole seconds.
        mix_audio: How many segments are summed: one number, or a dict by source.
        remix: Draw the sources independently. If False, segment *j* of every source comes from
            one place in one song.
        sample_rate: By default, the most frequent one among the training songs.
        channels: By default, the most that a training song has.
        num_segments: The length of an epoch. By default, as many as fit into the songs.
        context_seconds: In ``test_mode``, the overlap on each side of a core.
    """

    TASK = 'separation'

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
        self.split, self.remix = split, remix
        self.segment_seconds = _check_seconds('segment_seconds', segment_seconds)
        self.context_seconds = _check_seconds('context_seconds', context_seconds, zero=True)
        self._specs = {} if sources is None else parse_sources(sources)
        self.sources = list(self._specs)
        self.mix_audio = mix_audio
        self.sample_rate = 0 if sample_rate is None else check_count('sample_rate', sample_rate)
        self.channels = 0 if channels is None else check_count('channels', channels)
        self.num_segments = (
            None if num_segments is None else check_count('num_segments', num_segments)
        )
        self.draws_from_keys = not test_mode
        super().__init__(
            data_root=str(data_root or ''), data_prefix={}, test_mode=test_mode, **kwargs
        )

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

    def list_songs(self, root: Path, split: str | None) -> list[Song]:
        """The songs of a split. Override this for another way to divide them."""
        return songs_of_split(root, split, self.test_mode)

    def needed_stems(self) -> Iterator[tuple[Song, Sequence[str]]]:
        """Each source's songs, unread, with its stems: none while these are yet to be inferred."""
        for spec in self._specs.values() or [SourceSpec((), {})]:
            for song in self._songs_of(spec):
                yield song, spec.stems

    def _songs_of(self, spec: SourceSpec, reference: bool = False) -> list[Song]:
        """``reference`` asks for the songs that settle the format, alike for every split."""
        root = Path(self.data_root, spec.place.get('data_root', ''))
        split = spec.place.get('split', self.split)
        if reference and 'split' not in spec.place:
            folders = split_folders(root)
            if 'train' in folders:
                return songs_of_split(root, 'train', False)
            if not folders and not (split and (root / split).is_dir()):
                return songs_of_split(root, None, False)
        return self.list_songs(root, split)

    def _infer_settings(self) -> None:
        if not self._specs:
            songs = self._songs_of(SourceSpec((), {}), reference=True)
            names = separable(stem for song in songs for stem in song.formats())
            if not names:
                raise DataError(f'The songs in {self.data_root} have no stems. Set sources.')
            self._specs = parse_sources(names)
            self.sources[:] = names
        if not (self.sample_rate and self.channels):
            songs = [s for spec in self._specs.values() for s in self._songs_of(spec, True)]
            rate, channels = common_format(
                form for song in dict.fromkeys(songs) for form in song.formats().values()
            )
            if not (self.sample_rate or rate):
                raise DataError(f'{songs[0].path} does not state its rate. Set sample_rate.')
            self.sample_rate = self.sample_rate or rate or 0
            self.channels = self.channels or channels

    def _open_pool(self, spec: SourceSpec) -> SourcePool:
        songs = self._songs_of(spec)
        paths = [song.path for song in songs]
        if not all(song.is_packed for song in songs):
            paths = prepare_once(
                'stems', lambda: pack_songs(songs, self.sample_rate, self.channels)
            )
        stored = [StoredSong.open(path) for path in paths]
        return SourcePool(
            [song.name for song in songs],
            [make_track(*pair, spec.stems, self.channels) for pair in zip(songs, stored)],
            [song.sample_rate or self.sample_rate for song in stored],
            self.sample_rate,
        )

    def load_data_list(self) -> Table:
        if not self.data_root and not any('data_root' in s.place for s in self._specs.values()):
            raise ConfigError(f'{type(self).__name__} needs data_root (--data-root).')
        self._infer_settings()
        mix = self.mix_audio
        counts = dict(mix) if isinstance(mix, Mapping) else dict.fromkeys(self.sources, mix)
        for name in counts:
            check_choice('A source in mix_audio', name, self.sources)
        self._counts = {
            name: check_count('mix_audio', counts.get(name, 1)) for name in self.sources
        }
        self._pools = {name: self._open_pool(spec) for name, spec in self._specs.items()}
        for name, pool in self._pools.items():
            if not pool.durations.any():
                raise DataError(f'The source "{name}" has no samples in {self.data_root}.')
        songs = {name: pool for name, pool in self._pools.items() if not pool.clips.any()}
        self._aligned = list(songs) if self.test_mode or not self.remix else []
        if self._aligned:
            align(songs)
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
        return Table({'song': track, 'start': start, 'core': sizes})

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
        chosen, context = batch['song'][:, None], round(self.context_seconds * self.sample_rate)
        samples = math.ceil(self.segment_seconds) * self.sample_rate + 2 * context
        for name, pool in self._pools.items():
            batch[name] = segments = blank_segments(chosen.shape, self.channels, samples)
            pool.assign(segments, chosen)
            segments['begin'] = np.rint((batch['start'][:, None] - context) * segments['speed'])
        batch['song'] = [pool.names[track] for track in batch['song']]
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

    def _item(self, idx: Any) -> Any:
        return self.read_request(idx) if isinstance(idx, Mapping) else super()._item(idx)

    def facts(self) -> dict[str, Any]:
        self.full_init()
        return dict(
            sources=list(self.sources), sample_rate=self.sample_rate, channels=self.channels
        )

    def fingerprint(self) -> str:
        settings = (super().fingerprint(), self.segment_samples, self._counts, self._aligned)
        songs = [(pool.names, pool.lengths.tolist()) for pool in self._pools.values()]
        return digest(self.facts(), settings, songs, [s.stems for s in self._specs.values()])
