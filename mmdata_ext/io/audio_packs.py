"""Pack songs into bytesep's HDF5 layout: one int16 (channels, samples) array for each stem."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np
from tqdm import tqdm

from ..errors import DataError, warn
from .audio import fit_length, match_channels, read_audio, resample
from .audio_songs import PACK_VERSION, Song, missing_stem
from .files import atomic_path, cache_dir, digest, lock, stamp
from .hdf5 import read_attributes

__all__ = ['pack_songs']

Sums = Mapping[str, Sequence[str]]


def pack_songs(
    songs: Sequence[Song],
    sample_rate: int,
    channels: int,
    out: Path | None = None,
    sums: Mapping[str, Sums] | None = None,
) -> list[Path]:
    """The HDF5 file of each song. Packs those that have none, or whose audio has changed.

    Args:
        out: The folder to write to, instead of the cache.
        sums: By song name, more arrays to store, each the sum of some stems.
    """
    paths, jobs = [], []
    for song in songs:
        if song.is_packed:
            paths.append(song.path)
            continue
        extra = (sums or {}).get(song.name, {})
        files = [path for path, _ in song.streams().values()]
        recipe = digest(PACK_VERSION, sample_rate, channels, song.files, extra, stamp(files))
        if out is None:
            name = digest(os.path.realpath(song.path), sample_rate, channels)
            paths.append(cache_dir('stems') / f'{name}.h5')
        else:
            paths.append(out / f'{song.name}.h5')
            _refuse_foreign(paths[-1])
        if not _is_current(paths[-1], recipe):
            jobs.append((song, paths[-1], recipe, extra))
    for song, path, recipe, extra in tqdm(jobs, 'Packing songs', unit='song', disable=not jobs):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # bytesep opens every file in a folder, so a lock file must not lie in ``out``.
            with contextlib.nullcontext() if out else lock(path):
                if not _is_current(path, recipe):
                    stems = _decode(song, sample_rate, channels, extra)
                    with atomic_path(path, locked=not out) as temporary:
                        _write(song, stems, extra, temporary, sample_rate, recipe)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise DataError(f'Cannot write {path} ({error}). Choose another folder.') from error
    return paths


def _is_current(path: Path, recipe: str) -> bool:
    return read_attributes(path).get('mmdata_recipe') == recipe


def _refuse_foreign(path: Path) -> None:
    attributes = read_attributes(path)
    if attributes and 'mmdata_version' not in attributes:
        raise DataError(
            f'{path} was not written by "mmdata pack", and would be lost. Move it away, or choose '
            'another --out.'
        )


def _decode(song: Song, sample_rate: int, channels: int, sums: Sums) -> dict[str, np.ndarray]:
    stems = {}
    for stem, (path, stream) in song.streams().items():
        audio, rate = read_audio(path, stream)
        stems[stem] = match_channels(resample(audio, rate, sample_rate), channels, path)
    samples = max(audio.shape[1] for audio in stems.values())
    for stem, audio in stems.items():
        if (missing := (samples - audio.shape[1]) / sample_rate) > 1:
            warn(f'"{song.name}": {stem} ends {missing:.1f} s early, and is padded with silence.')
        stems[stem] = fit_length(audio, samples)
    for name, parts in sums.items():
        for part in parts:
            if part not in stems:
                raise DataError(missing_stem(song.name, song.path, part, stems))
        stems[name] = np.add.reduce([stems[part] for part in parts])
    return stems


def _write(
    song: Song, stems: dict[str, np.ndarray], sums: Sums, path: Path, rate: int, recipe: str
) -> None:
    peak = max(max(audio.max(initial=0), -audio.min(initial=0)) for audio in stems.values())
    # One gain for the whole song keeps its balance for readers that ignore the attribute.
    gain = 1 / max(float(peak), 1)
    if gain < 1:
        warn(
            f'"{song.name}" peaks {20 * np.log10(peak):.2f} dB above full scale. It is stored that '
            'much quieter instead of clipped, and StemDataset restores the level.'
        )
    with h5py.File(path, 'w') as file:
        for stem, audio in stems.items():
            file[stem] = np.rint(audio * np.float32(32767 * gain)).astype(np.int16)
            if stem in sums and stem not in song.streams():
                file[stem].attrs['mmdata_sum'] = 1
        file.attrs.update(
            audio_name=np.bytes_(os.fsencode(song.name.rpartition('/')[2])),
            sample_rate=np.int32(rate),
            mmdata_version=PACK_VERSION,
            mmdata_recipe=recipe,
            mmdata_gain=gain,
        )
