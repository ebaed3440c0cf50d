"""Decode an audio file block by block: with libsndfile, or with FFmpeg where only that can."""

from __future__ import annotations

import contextlib
import functools
import gc
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, MissingFileError, MMDataError, import_extra
from ..storage.files import StrPath
from ..storage.stores import is_file, is_local, open_file
from .guarded_file import GuardedFile

BLOCK = 1 << 16
ON_WINDOWS = os.name == 'nt'

_CONTAINERS = {'.mp4': 'mp4', '.m4a': 'mp4', '.aac': 'aac'}
# Only libsndfile's log says that a WAV or AIFF file is shorter than its header states.
_WRONG_SIZE = re.compile(r'(?:RIF[FX]|FORM|Riff size) : (\d+) \(should be (\d+)\)')
# A program that writes to a pipe cannot know the size, and puts a number that starts so.
_UNKNOWN_SIZES = (0x7F, 0x80, 0xFF)
_UNKNOWN_FRAMES = 2**63 - 1
_SLACK_BYTES, _SLACK_SECONDS = 64, 0.1
_OGG_PAGE = re.compile(rb'OggS\0([\0-\7]).{8}(.{4}).{8}(.)', re.DOTALL)
_LONGEST_PAGE, _ENDS_STREAM = 65307, 4


class Sound(NamedTuple):
    """An open audio stream. ``blocks`` are float32 (channels, samples), and are read on demand."""

    rate: int
    channels: int
    blocks: Iterator[np.ndarray]
    promised: float = 0
    """The samples that the file says it has, if it does. Infinite if it only promises more."""


@contextlib.contextmanager
def open_audio(
    path: StrPath, stream: int = 0, if_cut_short: Callable[[str], None] | None = None
) -> Iterator[Sound]:
    """Open one audio stream of a file in any store. Nothing is clipped.

    If the file lacks its end, a ``DataError`` follows the last block, unless ``if_cut_short``
    takes the message.
    """
    path = os.fspath(path)
    if not is_file(path):
        raise MissingFileError(f'{path} does not exist, or is not a file.')
    with contextlib.ExitStack() as opened:
        with _naming(path):
            if form := _CONTAINERS.get(os.path.splitext(path)[1].lower()):
                sound = _with_ffmpeg(path, form, stream, opened)
            else:
                sound = _with_libsndfile(path, opened)
        yield sound._replace(blocks=_checked(path, sound, if_cut_short))


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (MMDataError, MemoryError):
        raise
    except Exception as error:  # each decoder has errors of its own
        reason = getattr(error, 'error_string', None) or getattr(error, 'strerror', None) or error
        raise DataError(
            f'Cannot read {path} as audio ({reason}). Replace or remove the file.'
        ) from error


def _checked(
    path: str, sound: Sound, if_cut_short: Callable[[str], None] | None
) -> Iterator[np.ndarray]:
    samples = 0
    with _naming(path):
        for block in sound.blocks:
            if not np.isfinite(block).all():
                raise DataError(f'{path} holds samples that are NaN or infinite. Export it again.')
            samples += block.shape[1]
            yield block
    if not samples:
        raise DataError(f'{path} holds no samples. Replace or remove the file.')
    if sound.promised - samples > _SLACK_SECONDS * sound.rate:
        message = (
            f'{path} is cut short: it breaks off after {samples / sound.rate:.1f} s. '
            'Copy or export it again, or remove it.'
        )
        if if_cut_short is None:
            raise DataError(message)
        if_cut_short(message)


def _with_ffmpeg(path: str, form: str, number: int, opened: contextlib.ExitStack) -> Sound:
    av, file = import_extra('av', 'audio'), opened.enter_context(open_file(path))
    # Naming the format keeps FFmpeg from following a playlist in disguise.
    container = opened.enter_context(av.open(file, format=form, metadata_errors='replace'))
    if number >= len(streams := container.streams.audio):
        raise DataError(
            f'{path} has {len(streams)} audio streams, but needs at least {number + 1}. '
            'Replace or remove the file.'
        )

    def blocks() -> Iterator[np.ndarray]:
        _spare_forked_children()
        planar = av.AudioResampler(format='fltp', frame_size=BLOCK)
        for packet in container.demux(streams[number]):
            # Joined MP3 files have tags between their frames, which hold no sound.
            with contextlib.suppress(*[av.InvalidDataError] * (form == 'mp3')):
                for frame in packet.decode():
                    frame.pts = None
                    yield from (part.to_ndarray() for part in planar.resample(frame))
        yield from (part.to_ndarray() for part in planar.resample(None))

    stream = streams[number]
    # Only MP4, and an MP3 whose Xing header gives it a start, state a duration. Others guess.
    is_stated = form == 'mp4' or (form == 'mp3' and stream.start_time)
    seconds = (stream.duration or 0) * stream.time_base if is_stated else 0
    return Sound(stream.rate, len(stream.layout.channels), blocks(), seconds * stream.rate)


@functools.cache
def _spare_forked_children() -> None:
    """A used resampler is garbage that owns threads. A fork that collects it waits for ever."""
    if not ON_WINDOWS:
        os.register_at_fork(after_in_child=gc.freeze)


def _with_libsndfile(path: str, opened: contextlib.ExitStack) -> Sound:
    source: Any
    if is_local(path):
        # Windows takes bytes as its old code page. Elsewhere a name need not be valid text.
        source = path if ON_WINDOWS else os.fsencode(path)
        raising: Callable[[], Any] = contextlib.nullcontext
    else:
        source = GuardedFile(opened.enter_context(open_file(path)))
        raising = source.raising
    with raising():
        file = opened.enter_context(import_extra('soundfile', 'audio').SoundFile(source))
    if file.format == 'MP3':  # libsndfile stops at a length that it may only have guessed
        return _with_ffmpeg(path, 'mp3', 0, opened)
    if file.format == 'OGG':
        is_chained, is_complete = _ogg_ending(path)
        promised = 0 if is_complete else math.inf
        if is_chained:  # libsndfile stops after the first stream
            return _with_ffmpeg(path, 'ogg', 0, opened)._replace(promised=promised)
    else:
        promised = _promised_samples(file)
    # soundfile would seek after each block, which fails where no length is stated.
    file.seekable = lambda: False

    def blocks() -> Iterator[np.ndarray]:
        while True:  # to the end, because the header of a damaged file can claim any length
            with raising():
                block = file.read(BLOCK, 'float32', always_2d=True)
            if not len(block):
                return
            yield block.T

    return Sound(file.samplerate, file.channels, blocks(), promised)


def _promised_samples(file: Any) -> float:
    if sizes := _WRONG_SIZE.search(file.extra_info):
        stated, real = map(int, sizes.groups())
        if stated > real + _SLACK_BYTES and stated >> 24 not in _UNKNOWN_SIZES:
            return math.inf
    return file.frames if file.frames < _UNKNOWN_FRAMES else 0


def _ogg_ending(path: str) -> tuple[bool, bool]:
    """Whether streams were joined, and whether the last one is complete. No decoder tells."""
    with open_file(path) as file:
        first_serial = file.read(18)[14:]
        file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_PAGE, 0))
        tail = file.read()
    if not (pages := list(_OGG_PAGE.finditer(tail))):
        return False, False
    (flags,), serial, (segments,) = pages[-1].groups()
    rest = tail[pages[-1].end() :]
    is_whole = len(rest) >= segments + sum(rest[:segments])
    return serial != first_serial, is_whole and bool(flags & _ENDS_STREAM)
