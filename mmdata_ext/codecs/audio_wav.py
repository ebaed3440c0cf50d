"""Write a WAV file of 32-bit floats, which cannot clip, block by block.

Python writes the bytes: libsndfile would call a full disk a "System error".
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator

import numpy as np

from ..errors import DataError, MMDataError
from ..storage.files import StrPath, atomic_path

MOST_RIFF_BYTES = 2**32 - 2


def _header(rate: int, channels: int, samples: int) -> bytes:
    """Of one length for any file: a large one is RF64, whose sizes replace the JUNK chunk."""
    data, unknown = 4 * channels * samples, 2**32 - 1
    riff = data + 86
    large = riff > MOST_RIFF_BYTES
    form = (3, channels, rate, 4 * channels * rate, 4 * channels, 32, 0)
    return b''.join(
        [
            struct.pack('<4sI4s', *((b'RF64', unknown) if large else (b'RIFF', riff)), b'WAVE'),
            struct.pack('<4sIQQQI', b'ds64' if large else b'JUNK', 28, riff, data, samples, 0),
            struct.pack('<4sIHHIIHHH', b'fmt ', 18, *form),
            struct.pack('<4sII', b'fact', 4, unknown if large else samples),
            struct.pack('<4sI', b'data', unknown if large else data),
        ]
    )


@contextlib.contextmanager
def writing_wav(path: StrPath, rate: int, channels: int) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends (channels, samples). The file appears only when complete."""
    samples = 0

    def append(audio: np.ndarray) -> None:
        nonlocal samples
        file.write(audio.T.astype('<f4', copy=False).tobytes())
        samples += audio.shape[1]
        # Complete after every block, so that a full disk is met here, not on closing.
        file.seek(0)
        file.write(_header(rate, channels, samples))
        file.seek(0, 2)

    try:
        with atomic_path(path) as temporary, temporary.open('wb') as file:
            file.write(_header(rate, channels, 0))
            yield append
    except MMDataError:
        raise
    except OSError as error:
        reason = error.strerror or error
        raise DataError(f'Cannot write {path} ({reason}). Choose another folder.') from error
