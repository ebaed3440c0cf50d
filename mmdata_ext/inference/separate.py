"""Split songs into stems, a chunk at a time."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..codecs.audio import (
    AUDIO_SUFFIXES,
    check_channels,
    fit_length,
    match_channels,
    resample_blocks,
    writing_wav,
)
from ..codecs.audio_files import Sound, open_audio
from ..errors import ConfigError, DataError, MissingFileError
from ..storage.digests import file_digests
from ..storage.files import StrPath
from ..storage.outputs import mark, require_writable
from ..storage.paths import absolute, canonical, join
from ..storage.storage import Storage
from ..storage.stores import is_folder, walk_files

_CORE_SECONDS = 10
_OVERLAP_SECONDS = 1


def _chunks(
    blocks: Iterable[np.ndarray], channels: int, core: int, overlap: int
) -> Iterator[np.ndarray]:
    """``core + overlap`` samples every ``core``. The last is shorter, but never empty."""
    held, count = [np.empty((channels, 0), np.float32)], 0
    for block in blocks:
        held.append(block)
        count += block.shape[1]
        while count > core + overlap:
            audio = np.concatenate(held, axis=1)
            yield audio[:, : core + overlap]
            held, count = [audio[:, core:]], count - core
    yield fit_length(np.concatenate(held, axis=1), max(count, 1))


@torch.no_grad()
def _run(model: Any, chunk: np.ndarray, path: StrPath) -> np.ndarray:
    """(sources, channels, samples). A mono model takes each channel by itself."""
    mono = model.channels == 1
    mixtures = chunk[:, None] if mono else match_channels(chunk, model.channels, path)[None]
    data = model.data_preprocessor({'mixture': torch.from_numpy(mixtures.copy())})
    stems = model(**data, mode='tensor').float().cpu().numpy()
    if not np.isfinite(stems).all():
        raise DataError(
            f'The model gives NaN or infinite samples for {path}, so no stem is written. If its '
            'training diverged, use an earlier checkpoint, or train with a lower learning rate.'
        )
    return stems[:, :, 0].swapaxes(0, 1) if mono else stems[0]


def _cross_faded(chunks: Iterable[np.ndarray], core: int, overlap: int) -> Iterator[np.ndarray]:
    fade, tail = np.linspace(0, 1, overlap, dtype=np.float32), None
    for chunk in chunks:
        if tail is not None:
            chunk[..., :overlap] = chunk[..., :overlap] * fade + tail * (1 - fade)
        yield chunk[..., :core]
        tail = chunk[..., core:].copy()
    assert tail is not None
    yield tail


def _stem_blocks(model: Any, song: Sound, path: StrPath) -> Iterator[np.ndarray]:
    """Blocks of (sources × channels, samples), with the song's rate, channels and length."""
    core, overlap = _CORE_SECONDS * model.sample_rate, _OVERLAP_SECONDS * model.sample_rate
    rows, owed = len(model.sources) * song.channels, 0

    def counted() -> Iterator[np.ndarray]:
        nonlocal owed
        for block in song.blocks:
            owed += block.shape[1]
            yield block

    audio = resample_blocks(counted(), song.channels, song.rate, model.sample_rate)
    chunks = _chunks(audio, song.channels, core, overlap)
    shown = tqdm(chunks, os.path.basename(path), leave=False, unit=' chunks', disable=None)
    stems = (
        np.concatenate([match_channels(stem, song.channels, path) for stem in block])
        for block in _cross_faded((_run(model, chunk, path) for chunk in shown), core, overlap)
    )
    for block in resample_blocks(stems, rows, model.sample_rate, song.rate):
        block = block[:, :owed]
        owed -= block.shape[1]
        yield block
    yield np.zeros((rows, owed), np.float32)


def _stem_paths(model: Any, folder: StrPath) -> list[Path]:
    if not all(hasattr(model, name) for name in ('sources', 'sample_rate', 'channels')):
        raise ConfigError(
            f'{type(model).__name__} is not a separation model: it needs sources, sample_rate and '
            'channels. Use a config such as separation_stems.'
        )
    return [Path(folder) / f'{source.replace(os.sep, "_")}.wav' for source in model.sources]


def _checked_mark(song: StrPath, stems: Iterable[Path], songs: Sequence[StrPath]) -> str:
    """The mark of a song's stems, which replace only earlier stems of the same recording."""
    own = mark('separate', f'{file_digests([absolute(song)], Storage([song]))[0]:016x}')
    for stem in stems:
        require_writable(stem, own, f'a stem of {song}', songs if stem.exists() else ())
    return own


def separate_file(model: Any, path: StrPath, folder: StrPath) -> list[Path]:
    """Write one ``<source>.wav`` a source into ``folder``, and return their paths.

    Memory does not grow with the song's length. After an error the folder is as it was.
    """
    paths = _stem_paths(model, folder)
    with open_audio(path) as song, contextlib.ExitStack() as files:
        check_channels(song.channels, model.channels, path)
        form = song.rate, song.channels, _checked_mark(path, paths, [path])
        writers = [files.enter_context(writing_wav(out, *form)) for out in paths]
        for block in _stem_blocks(model, song, path):
            for append, stem in zip(writers, np.split(block, len(writers))):
                append(stem)
    return paths


def _songs_in(given: Sequence[StrPath], out: StrPath) -> list[str]:
    songs, written = [], os.path.join(canonical(out), '')
    for path in given:
        if not is_folder(path):
            songs.append(absolute(path))
            continue
        # The stems of an earlier run are not songs.
        inside = written.startswith(os.path.join(canonical(path), ''))
        found = [
            song
            for song in (absolute(join(path, name)) for name in walk_files(path))
            if song.lower().endswith((*AUDIO_SUFFIXES, '.mp4', '.aac'))
            and not (inside and canonical(song).startswith(written))
        ]
        if not found:
            raise MissingFileError(f'{path} holds no audio files, outside the folder of --out.')
        songs += found
    return list(dict.fromkeys(songs))


def _folder_names(songs: list[str]) -> list[str]:
    """Each song's path from the folder that they share, with its suffix only if that is needed."""
    parts = [re.split(r':?[/\\]+', song) for song in songs]
    levels = zip(*(names[:-1] for names in parts))
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    whole = ['/'.join(filter(None, names[shared:])) for names in parts]
    bare = [os.path.splitext(name)[0].removesuffix('.stem') for name in whole]
    uses = collections.Counter(name.casefold() for name in bare)
    return [short if uses[short.casefold()] == 1 else name for short, name in zip(bare, whole)]


def separate_files(model: Any, paths: Sequence[StrPath], folder: StrPath) -> Iterator[Path]:
    """Separate files, and those in folders, and yield each stem's path once it is written.

    The stems of a single file go into ``folder``, and otherwise into a subfolder for each song.
    A song that fails does not stop the others: the error comes at the end.
    """
    if len(paths) == 1 and not is_folder(paths[0]):
        yield from separate_file(model, paths[0], folder)
        return
    songs = _songs_in(paths, folder)
    folders = [Path(folder, name) for name in _folder_names(songs)]
    for song, own in zip(songs, folders):
        _checked_mark(song, _stem_paths(model, own), songs)
    failures = []
    for song, own in zip(songs, folders):
        try:
            yield from separate_file(model, song, own)
        except (DataError, MissingFileError) as error:
            failures.append(f'\n  {error}')
    if failures:
        raise DataError(
            f'{len(failures)} of {len(songs)} songs were not separated:{"".join(failures[:20])}'
        )
