"""Recognise songs and their stems."""

from __future__ import annotations

import contextlib

from ..annotations.index import FileIndex
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec
from ..codecs.audio import AUDIO_SUFFIXES
from ..codecs.audio_songs import StoredSong
from ..errors import MMDataError


def holds_songs(index: FileIndex) -> bool:
    """Whether the data is audio rather than images."""
    paths = index.files_below()
    sounds = sum(path.lower().endswith((*AUDIO_SUFFIXES, '.stem.mp4')) for path in paths)
    if packs := [path for path in paths if path.lower().endswith(('.h5', '.hdf5'))]:
        with contextlib.suppress(MMDataError):  # an HDF5 file may as well hold images
            StoredSong.open(index.whole(packs[0]))
            sounds += len(packs)
    return sounds >= max(index.count_images(''), 1)


def describe_songs(index: FileIndex, request: Request) -> DatasetSpec:
    raise NotImplementedError
