"""A song as files or as HDF5, and what the names of its stems mean."""

from __future__ import annotations

import collections
import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..errors import DataError
from ..storage.files import StrPath
from ..storage.paths import is_url, join
from .audio import AUDIO_SUFFIXES, probe
from .hdf5 import HDF5Array, entry_of, open_hdf5

MP4_STREAMS = ('mixture', 'drums', 'bass', 'other', 'vocals')
ACCOMPANIMENT = ('drums', 'bass', 'other')
CLIPS = 'waveform'
PACK_VERSION = 1

_MAX_CHANNELS = 32
_MIXTURE = re.compile(
    r'(full|linear|stereo|final|master|original)?(mix|mixture|mixed|mixdown)(both)?|noisy'
)


@dataclass(frozen=True)
class StoredSong:
    """An HDF5 song, or an AudioSet pack.

    ``gain`` is what packing scaled the samples by, and ``sums`` are the arrays that it added up.
    """

    arrays: dict[str, HDF5Array]
    sample_rate: int | None
    gain: float
    sums: frozenset[str]

    @classmethod
    def open(cls, path: StrPath) -> StoredSong:
        with open_hdf5(path) as file:
            keys = [key for key in file if _holds_audio(entry_of(file, key))]
            arrays = {key: HDF5Array.of(file, key) for key in keys}
            rate, version = file.attrs.get('sample_rate'), file.attrs.get('mmdata_version', 0)
            gain = float(file.attrs.get('mmdata_gain', 1))
            sums = frozenset(key for key in arrays if file[key].attrs.get('mmdata_sum'))
        if version > PACK_VERSION:
            raise DataError(f'{path} was packed by a newer mmdata_ext. Upgrade, or pack it again.')
        if not arrays:
            raise DataError(
                f'{path} has no int16 or float array of (channels, samples). Remove it.'
            )
        if rate is not None and not (isinstance(rate, np.number) and float(rate) >= 1):
            raise DataError(f'{path}: the attribute sample_rate is {rate!r}. Set it to a number.')
        for key, array in arrays.items():
            if key != CLIPS and not 0 < len(array) <= _MAX_CHANNELS:
                raise DataError(
                    f'{path}: "{key}" has the shape {array.shape}. Store it as (channels, samples).'
                )
        return cls(arrays, None if rate is None else int(rate), gain, sums)


def _holds_audio(entry: object) -> bool:
    if not isinstance(entry, h5py.Dataset) or entry.ndim != 2:
        return False
    return entry.dtype.kind == 'f' or entry.dtype.str[1:] == 'i2'


@dataclass(frozen=True)
class Song:
    """An HDF5 file, a ``.stem.mp4``, or the audio ``files`` below a folder.

    Attributes:
        path: A ``Path``, or for a URL, a string.
        stems: The stem of each of ``files``, by default its name. Those of one stem are summed.
        is_clip: It is one recording of one source, which belongs to no other.
    """

    name: str
    path: Any
    files: tuple[str, ...] = ()
    stems: tuple[str, ...] = ()
    is_clip: bool = False

    @property
    def is_packed(self) -> bool:
        return not self.files and not os.fspath(self.path).lower().endswith('.mp4')

    def parts(self) -> dict[str, list[tuple[Any, int]]]:
        """For each stem of a song that is not packed: its files, and the stream in each."""
        if not self.files:
            return {stem: [(self.path, index)] for index, stem in enumerate(MP4_STREAMS)}
        parts = collections.defaultdict(list)
        seen: dict[str, str] = {}
        for name, stem in itertools.zip_longest(self.files, self.stems):
            if (bare := os.path.splitext(name)[0]) in seen:
                raise DataError(f'{self.path} has both {seen[bare]} and {name}. Keep one.')
            seen[bare] = name
            parts[stem or bare].append((as_path(join(self.path, name)), 0))
        return dict(parts)

    def stem_names(self) -> list[str]:
        """Without the sums that packing added. Opens no audio file."""
        return list(self.formats() if self.is_packed else self.parts())

    def formats(self) -> dict[str, tuple[int | None, int]]:
        """The sample rate and channels of each stem."""
        if not self.is_packed:
            found = {stem: [probe(*part) for part in parts] for stem, parts in self.parts().items()}
            return {stem: common_format(formats) for stem, formats in found.items()}
        stored = StoredSong.open(self.path)
        return {
            stem: (stored.sample_rate, 1 if stem == CLIPS else len(array))
            for stem, array in stored.arrays.items()
            if stem not in stored.sums
        }


def as_path(path: StrPath) -> Any:
    return path if is_url(path) else Path(path)


def whole_song_suffix(path: str) -> str:
    """The suffix of a file that holds all the stems of a song, or nothing."""
    return next((end for end in ('.h5', '.hdf5', '.stem.mp4') if path.lower().endswith(end)), '')


def is_song_file(path: str) -> bool:
    return bool(whole_song_suffix(path)) or path.lower().endswith(AUDIO_SUFFIXES)


def names_the_mixture(stem: str) -> bool:
    """Whether a stem's name claims that it is the sum of all sources."""
    return bool(_MIXTURE.fullmatch(re.sub(r'[\W_]', '', stem).casefold()))


def common_format(formats: Iterable[tuple[int | None, int]]) -> tuple[int | None, int]:
    """The most frequent sample rate, and the most channels."""
    rates, channels = zip(*formats)
    counts = collections.Counter(rate for rate in rates if rate)
    return max(counts, key=lambda rate: (counts[rate], rate), default=None), max(channels)


def full_scale(array: HDF5Array) -> float:
    """What turns the stored numbers into floats."""
    return 1 / 32767 if array.dtype.kind == 'i' else 1.0


def missing_stem(name: str, path: StrPath, stem: str, present: Iterable[str]) -> str:
    return (
        f'The song "{name}" ({path}) has no stem "{stem}", only {", ".join(sorted(present))}. '
        'Add the stem, remove the song, or set sources.'
    )
