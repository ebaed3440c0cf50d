"""Decode, resample and write audio, as float32 arrays of (channels, samples)."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..errors import DataError, MMDataError, import_extra
from ..storage.files import StrPath, atomic_path
from .audio_files import open_audio
from .guarded_file import GuardedFile

AUDIO_SUFFIXES = ('.wav', '.flac', '.ogg', '.oga', '.opus', '.mp3', '.aif', '.aiff', '.m4a')

_SFC_RF64_AUTO_DOWNGRADE = 0x1210


def probe(path: StrPath, stream: int = 0) -> tuple[int, int]:
    """The sample rate and the number of channels, without decoding."""
    with open_audio(path, stream) as sound:
        return sound.rate, sound.channels


def resample(audio: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    """The same sound at another sample rate."""
    if rate == new_rate:
        return audio
    return import_extra('soxr', 'audio').resample(audio.T, rate, new_rate).T


def resample_blocks(
    blocks: Iterable[np.ndarray], channels: int, rate: float, new_rate: float
) -> Iterator[np.ndarray]:
    """The samples that :func:`resample` gives for the blocks joined. A block may be empty."""
    if rate == new_rate:
        yield from blocks
        return
    stream = import_extra('soxr', 'audio').ResampleStream(rate, new_rate, channels)
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block.T)).T
    yield stream.resample_chunk(np.empty((0, channels), np.float32), last=True).T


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


@contextlib.contextmanager
def writing_wav(
    path: StrPath, rate: int, channels: int, comment: str = ''
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends (channels, samples). The file appears only when complete.

    It is a plain WAV file, or RF64 if it passes 4 GiB.
    """
    soundfile = import_extra('soundfile', 'audio')

    def append(audio: np.ndarray) -> None:
        with target.raising():
            sound.write(audio.T)
            target.flush()  # so that a full disk is met before any other output is renamed

    try:
        with atomic_path(path) as temporary, temporary.open('wb') as file:
            target: Any = GuardedFile(file)
            with (
                target.raising(),
                soundfile.SoundFile(target, 'w', rate, channels, 'FLOAT', format='RF64') as sound,
            ):
                # soundfile has no name for this command of libsndfile.
                downgrade = _SFC_RF64_AUTO_DOWNGRADE, soundfile._ffi.NULL, True
                soundfile._snd.sf_command(sound._file, *downgrade)
                if comment:
                    sound.comment = comment
                yield append
    except MMDataError:
        raise
    except OSError as error:
        reason = error.strerror or error
        raise DataError(f'Cannot write {path} ({reason}). Choose another folder.') from error


def write_wav(path: StrPath, audio: np.ndarray, rate: int, comment: str = '') -> None:
    """Write 32-bit floats, which cannot clip."""
    with writing_wav(path, rate, len(audio), comment) as append:
        append(audio)
