"""Pack songs into bytesep's HDF5 layout: one int16 (channels, samples) array for each stem."""

from __future__ import annotations

import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np
from tqdm import tqdm

from ..errors import DataError, warn
from ..storage.caches import cached
from ..storage.files import atomic_path, digest
from ..storage.outputs import mark, require_writable
from ..storage.paths import canonical
from ..storage.stores import is_local, open_file, stat_of
from .audio import fit_length, match_channels, resample_blocks
from .audio_files import BLOCK, open_audio
from .audio_songs import PACK_VERSION, Song, missing_stem
from .guarded_file import GuardedFile
from .hdf5 import read_attributes

Sums = Mapping[str, Sequence[str]]


def pack_songs(
    songs: Sequence[Song],
    sample_rate: int,
    channels: int,
    out: Path | None = None,
    sums: Mapping[str, Sums] | None = None,
) -> list[Path]:
    """The local HDF5 file of each song. Packs those that have none, or whose audio has changed.

    Memory does not grow with a song's length.

    Args:
        out: The folder to write to, instead of the cache.
        sums: By song name, more arrays to store, each the sum of some stems.
    """
    for song in songs:
        if out and not song.is_packed:
            require_writable(out / f'{song.name}.h5', _mark(song), f'a pack of {song.path}')
    paths = []
    for song in tqdm(songs, 'Packing songs', unit='song', delay=1):
        if song.is_packed:
            paths.append(song.path if is_local(song.path) else _local_copy(song.path))
            continue
        extra = (sums or {}).get(song.name, {})
        versions = [stat_of(path) for parts in song.parts().values() for path, _ in parts]
        content = (song.files, song.stems)
        recipe = digest(PACK_VERSION, 'whole', sample_rate, channels, content, extra, versions)
        build = functools.partial(_pack, song, sample_rate, channels, extra, recipe)
        if out is None:
            # Songs that a layout gathers from several folders may share their path.
            which = [content] if song.stems else []
            name = f'{digest(canonical(song.path), sample_rate, channels, *which)}.h5'
            paths.append(cached('stems', name, build, functools.partial(_current, recipe)))
        else:
            paths.append(out / f'{song.name}.h5')
            _pack_into(paths[-1], recipe, build)
    return paths


def _local_copy(path: str) -> Path:
    """Segments are many small reads, which an archive or a bucket serves too slowly."""

    def copy(temporary: Path) -> None:
        with open_file(path) as source, temporary.open('wb') as target:
            shutil.copyfileobj(source, target, 2**23)

    return cached('stems', f'{digest(canonical(path), stat_of(path))}.h5', copy, Path)


def _current(recipe: str, path: Path) -> Path:
    if read_attributes(path).get('mmdata_recipe') != recipe:
        raise DataError(f'{path} is out of date.')
    return path


def _pack_into(path: Path, recipe: str, build: Callable[[Path], None]) -> None:
    """Takes no lock, since bytesep opens every file in the folder, and so would a lock's."""
    if read_attributes(path).get('mmdata_recipe') != recipe:
        try:
            with atomic_path(path) as temporary:
                build(temporary)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise DataError(f'Cannot write {path} ({error}). Choose another folder.') from error


def _mark(song: Song) -> str:
    return mark('pack', digest(canonical(song.path)))


class _Decoded:
    """A song's stems as floats in a scratch file: their length and peak must be known to pack."""

    def __init__(self, song: Song, rate: int, channels: int, scratch: BinaryIO) -> None:
        self._channels, self._scratch = channels, scratch
        self._spans = {
            stem: [self._append(path, stream, rate) for path, stream in parts]
            for stem, parts in song.parts().items()
        }
        self.lengths = {stem: max(size for _, size in spans) for stem, spans in self._spans.items()}
        self.samples = max(self.lengths.values())

    def _append(self, path: str, stream: int, rate: int) -> tuple[int, int]:
        place, samples = self._scratch.tell(), 0
        with open_audio(path, stream) as sound:
            for block in resample_blocks(sound.blocks, sound.channels, sound.rate, rate):
                block = match_channels(block, self._channels, path)
                self._scratch.write(block.T.tobytes())
                samples += block.shape[1]
        return place, samples

    def _read(self, place: int, samples: int, start: int) -> np.ndarray:
        width = 4 * self._channels
        self._scratch.seek(place + start * width)
        data = self._scratch.read(min(max(samples - start, 0), BLOCK) * width)
        block = np.frombuffer(data, np.float32).reshape(-1, self._channels).T
        return fit_length(block, min(self.samples - start, BLOCK))

    def blocks(self, sums: Sums) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """Where each block starts, and its stems and sums."""
        for start in range(0, self.samples, BLOCK):
            stems = {
                stem: _add([self._read(*span, start) for span in spans])
                for stem, spans in self._spans.items()
            }
            for name, parts in sums.items():
                stems[name] = _add([stems[part] for part in parts])
            yield start, stems


def _add(blocks: list[np.ndarray]) -> np.ndarray:
    return sum(blocks[1:], blocks[0])


def _pack(song: Song, rate: int, channels: int, sums: Sums, recipe: str, path: Path) -> None:
    names = list(song.parts())
    added = [name for name in sums if name not in names]
    for name, parts in sums.items():
        for part in parts:
            if part not in names:
                raise DataError(missing_stem(song.name, song.path, part, names))
        names += [name] * (name in added)
    with tempfile.TemporaryFile(dir=path.parent) as scratch, path.open('w+b') as file:
        decoded = _Decoded(song, rate, channels, scratch)
        for stem, length in decoded.lengths.items():
            if (missing := (decoded.samples - length) / rate) > 1:
                warn(
                    f'"{song.name}": {stem} ends {missing:.1f} s early, and is padded with silence.'
                )
        gain = _gain(song, decoded, sums)
        target = GuardedFile(file)
        with target.raising(), h5py.File(target, 'w') as pack:
            pack.attrs.update(
                audio_name=np.bytes_(os.fsencode(song.name.rpartition('/')[2])),
                sample_rate=np.int32(rate),
                mmdata_version=PACK_VERSION,
                mmdata_recipe=recipe,
                mmdata_gain=gain,
                mmdata_source=np.bytes_(_mark(song)),
            )
            shape, scale = (channels, decoded.samples), np.float32(32767 * gain)
            arrays = {name: pack.create_dataset(name, shape, '<i2') for name in names}
            for name in added:
                arrays[name].attrs['mmdata_sum'] = 1
            for start, stems in decoded.blocks(sums):
                for stem, audio in stems.items():
                    arrays[stem][:, start : start + BLOCK] = np.rint(audio * scale).astype('<i2')


def _gain(song: Song, decoded: _Decoded, sums: Sums) -> float:
    """One gain for the whole song keeps its balance for readers that ignore the attribute."""
    peak = 1.0
    for _, stems in decoded.blocks(sums):
        peak = max(peak, *(float(np.abs(audio).max()) for audio in stems.values()))
    if peak > 1:
        warn(
            f'"{song.name}" peaks {20 * np.log10(peak):.2f} dB above full scale. It is stored that '
            'much quieter instead of clipped, and StemDataset restores the level.'
        )
    return 1 / peak
