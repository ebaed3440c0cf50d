"""Decode, resample and write audio, as float32 arrays of (channels, samples)."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import DataError, MissingFileError, import_extra
from .files import StrPath, atomic_path

__all__ = ['AUDIO_SUFFIXES', 'match_channels', 'probe', 'read_audio', 'resample', 'write_wav']

_CONTAINERS = ('.mp4', '.m4a', '.aac')
AUDIO_SUFFIXES = ('.wav', '.flac', '.ogg', '.oga', '.opus', '.mp3', '.aif', '.aiff', '.m4a')


def _in_container(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith(_CONTAINERS)


@contextlib.contextmanager
def _opened(path: StrPath, stream: int) -> Iterator[Any]:
    """A ``SoundFile``, or for a container, one of PyAV's audio streams."""
    if not os.path.isfile(path):
        raise MissingFileError(f'{path} does not exist, or is not a file.')
    library = import_extra('av' if _in_container(path) else 'soundfile', 'audio')
    failure = library.FFmpegError if _in_container(path) else library.SoundFileError
    try:
        if not _in_container(path):
            with library.SoundFile(os.fsencode(path)) as file:
                yield file
            return
        # Naming the format keeps FFmpeg from following a playlist in disguise.
        form = 'aac' if os.fspath(path).lower().endswith('.aac') else 'mp4'
        with open(path, 'rb') as raw, library.open(raw, format=form) as container:
            streams = container.streams.audio
            if stream >= len(streams):
                raise DataError(
                    f'{path} has {len(streams)} audio streams, but needs at least {stream + 1}. '
                    'Replace or remove the file.'
                )
            yield streams[stream]
    except (failure, OSError) as error:
        reason = getattr(error, 'error_string', None) or getattr(error, 'strerror', error)
        raise DataError(
            f'Cannot read {path} as audio ({reason}). Replace or remove the file.'
        ) from error


def probe(path: StrPath, stream: int = 0) -> tuple[int, int]:
    """The sample rate and the number of channels, without decoding."""
    with _opened(path, stream) as file:
        if _in_container(path):
            return file.rate, len(file.layout.channels)
        return file.samplerate, file.channels


def read_audio(path: StrPath, stream: int = 0) -> tuple[np.ndarray, int]:
    """All samples of one audio stream, and their rate. Nothing is clipped."""
    blocks = []
    with _opened(path, stream) as file:
        if _in_container(path):
            rate = file.rate
            planar = import_extra('av', 'audio').AudioResampler(format='fltp')
            for frame in file.container.decode(file):
                blocks += [part.to_ndarray() for part in planar.resample(frame)]
        else:
            rate = file.samplerate
            # In blocks, because the header of a damaged file can claim any length.
            while len(block := file.read(1 << 20, 'float32', always_2d=True)):
                blocks.append(block.T)
    if not blocks:
        raise DataError(f'{path} holds no samples. Replace or remove the file.')
    audio = np.concatenate(blocks, axis=1)
    if not np.isfinite(audio).all():
        raise DataError(f'{path} holds samples that are NaN or infinite. Export it again.')
    return audio, rate


def resample(audio: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    if rate == new_rate:
        return audio
    return import_extra('soxr', 'audio').resample(audio.T, rate, new_rate).T


def check_channels(found: int, wanted: int, what: object) -> None:
    if found != wanted and 1 not in (found, wanted):
        raise DataError(f'{what} has {found} channels, not {wanted}. Convert it, or mix to mono.')


def match_channels(audio: np.ndarray, channels: int, what: object) -> np.ndarray:
    """Repeat mono, or average down to it."""
    check_channels(len(audio), channels, what)
    if len(audio) > channels:
        return audio.mean(axis=0, keepdims=True)
    return np.broadcast_to(audio, (channels, audio.shape[1]))


def fit_length(audio: np.ndarray, samples: int) -> np.ndarray:
    """Cut, or pad with zeros."""
    missing = samples - audio.shape[1]
    return np.pad(audio, ((0, 0), (0, missing))) if missing > 0 else audio[:, :samples]


def write_wav(path: StrPath, audio: np.ndarray, rate: int) -> None:
    """Write 32-bit floats, which cannot clip."""
    soundfile = import_extra('soundfile', 'audio')
    form = 'WAV' if audio.size < 10**9 else 'RF64'
    try:
        with atomic_path(path) as temporary:
            soundfile.write(os.fsencode(temporary), audio.T, rate, 'FLOAT', format=form)
    except (soundfile.SoundFileError, OSError) as error:
        raise DataError(f'Cannot write {path} ({error}). Choose another folder.') from error
