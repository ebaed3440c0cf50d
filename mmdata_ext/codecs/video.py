"""Decode the frames of a video file in order, through PyAV."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ..errors import DataError, import_extra
from ..storage.stores import open_file

VIDEO_SUFFIXES = tuple('.avi .m4v .mkv .mov .mp4 .mpeg .mpg .mts .webm .wmv'.split())  # noqa: SIM905
# Other formats, such as playlists, would open further files and URLs.
_CONTAINERS = {'format_whitelist': 'mov,matroska,avi,mpeg,mpegts,asf'}


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def read_frames(path: str, places: Iterable[int]) -> Iterator[np.ndarray]:
    """The upright RGB frames at these rising places, which count from 0."""
    av, count = import_extra('av', 'video'), 0
    try:
        with (
            open_file(path) as file,
            av.open(file, container_options=_CONTAINERS, metadata_errors='replace') as container,
        ):
            frames = container.decode(video=0) if container.streams.video else iter(())
            for place in places:
                while count <= place:
                    frame, count = next(frames), count + 1
                yield np.rot90(frame.to_ndarray(format='rgb24'), round(frame.rotation / 90))
    except StopIteration:
        raise DataError(
            f'{path} ends after {count:,} frames, but its list has boxes in later ones. Use the '
            'whole video that the boxes were made for.'
        ) from None
    except (av.FFmpegError, OSError) as error:
        raise DataError(f'Cannot decode the video {path}: {error.strerror}. Replace it.') from error
