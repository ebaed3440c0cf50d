"""Decode every stem of a split."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from ...codecs.audio_files import open_audio
from ...codecs.audio_songs import (
    CLIPS,
    Song,
    StoredSong,
    full_scale,
    missing_stem,
    names_the_mixture,
)
from ...datasets import StemDataset
from ...datasets.stems.sources import one_spelling, stems_behind
from ...errors import DataError, MissingFileError
from ..task import SplitToCheck
from .pixels import content_hash

SILENT_PEAK = 1e-4
CLIPPED_LEVEL, CLIPPED_RUN = 0.999, 4
UNEVEN_SECONDS = 0.1


def count_clipped(audio: np.ndarray) -> int:
    """Flat tops at full scale. A peak that only touches it, or a float above it, is intact."""
    runs = 0
    for channel in audio:
        loud = np.flatnonzero(np.abs(channel) >= CLIPPED_LEVEL)
        continues = (np.diff(loud) == 1) & (np.diff(channel[loud]) == 0)
        edges = np.flatnonzero(np.diff(continues, prepend=False, append=False))
        runs += int((edges[1::2] - edges[::2] + 1 >= CLIPPED_RUN).sum())
    return runs


def _blocks(song: Song, stem: str, cut: list[str]) -> Iterator[tuple[np.ndarray, int | None]]:
    """Each file of a stem whole, or an AudioSet pack some clips at a time; and the rate."""
    if not song.is_packed:
        for path, stream in song.parts()[stem]:
            with open_audio(path, stream, cut.append) as sound:
                yield np.concatenate(list(sound.blocks), axis=1), sound.rate
        return
    stored = StoredSong.open(song.path)
    array = stored.arrays[stem]
    for start in range(0, len(array), 32):
        audio = array[start : start + 32] * np.float32(full_scale(array) / stored.gain)
        if not np.isfinite(audio).all():
            raise DataError(f'{song.path}: "{stem}" holds NaN or infinite samples.')
        yield audio, stored.sample_rate


class SongSurvey:
    """The songs of one split. The datasets may be lazy, so one bad song does not hide the rest."""

    def __init__(self, split: SplitToCheck, datasets: Sequence[StemDataset]) -> None:
        self.split = split
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._by_content: dict[bytes, list[str]] = collections.defaultdict(list)
        needed: dict[Song, set[str]] = {}
        for dataset in datasets:
            for song, wanted in dataset.needed_stems():
                needed.setdefault(song, set()).update(wanted)
        self.songs = list(needed)
        self._rate = datasets[0].sample_rate
        present = {
            song: self._read(song) for song in tqdm(needed, split.name, leave=False, disable=None)
        }
        usual = [stem for stem in one_spelling(present.values()) if not names_the_mixture(stem)]
        for song, stems in present.items():
            if stems and CLIPS not in stems and not song.is_clip:
                absent = {s for s in needed[song] or usual if not stems_behind(s, stems)} - {CLIPS}
                items = [missing_stem(song.name, song.path, stem, stems) for stem in sorted(absent)]
                # Whether an inferred stem may be lacking is decided when the dataset is built.
                is_error = needed[song] and datasets[0].missing_stems != 'silence'
                self.split.add('error' if is_error else 'warning', 'missing_stem', items)
        groups = (' = '.join(names) for names in self._by_content.values() if len(names) > 1)
        self.split.add('warning', 'duplicate', groups)

    def _read(self, song: Song) -> list[str]:
        stems: list[str] = []
        lengths: dict[str, float] = {}
        try:
            stems = list(StoredSong.open(song.path).arrays if song.is_packed else song.parts())
        except (DataError, MissingFileError) as error:
            self.split.add('error', 'undecodable', [str(error)])
        for stem in stems:
            try:
                lengths[stem] = self._read_stem(song, stem)
                self._seconds[stem] += lengths[stem]
            except (DataError, MissingFileError) as error:
                kind = 'missing' if isinstance(error, MissingFileError) else 'undecodable'
                self.split.add('error', kind, [str(error)])
        if lengths and max(lengths.values()) - min(lengths.values()) > UNEVEN_SECONDS:
            listed = ', '.join(f'{stem} {seconds:.2f} s' for stem, seconds in lengths.items())
            self.split.add('warning', 'uneven_stems', [f'{song.path}: {listed}'])
        return stems

    def _read_stem(self, song: Song, stem: str) -> float:
        place = song.path if song.name in str(song.path) else f'{song.path} ({song.name})'
        name, peak, runs, content = f'{place}: {stem}', 0.0, 0, b''
        cut: list[str] = []
        lengths = []
        for audio, rate in _blocks(song, stem, cut):
            peak = max(peak, float(np.abs(audio).max(initial=0)))
            runs += count_clipped(audio)
            content += content_hash(audio)
            samples = audio.size if stem == CLIPS else audio.shape[1]
            lengths.append(samples / (rate or self._rate or np.inf))
        self.split.add('error', 'cut_short', cut)
        if peak < SILENT_PEAK:
            self.split.add('warning', 'silent_stem', [name])
        elif not names_the_mixture(stem):  # a sum may equal its only part
            self._by_content[content].append(name)
        if runs:
            self.split.add('warning', 'clipped_stem', [f'{name} ({runs:,} flat peaks)'])
        return sum(lengths) if stem == CLIPS else max(lengths)

    def counts(self) -> dict[str, Any]:
        seconds = {stem: round(total, 1) for stem, total in sorted(self._seconds.items())}
        return {'songs': len(self.songs), 'stems': len(seconds), 'seconds_by_stem': seconds}

    def compare_with(self, train: SongSurvey) -> None:
        items = [
            f'{names[0]} = {train._by_content[content][0]}'
            for content, names in self._by_content.items()
            if content in train._by_content
        ]
        self.split.add('warning', 'leaked', items)
