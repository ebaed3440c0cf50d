"""Crops a CPU-second from a 1080p video and from its frames: ``python -m benchmarks.video``."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from mmdata_ext.datasets import ReIDDataset

from .measure import Row, cost
from .report import table

FRAMES, TRACKS = 60, 20
BOXES = [
    (frame, track, 90 * track + frame, 40 * track, 64, 160)
    for frame in range(1, FRAMES + 1)
    for track in range(1, TRACKS + 1)
]
PIPELINE = [dict(type='LoadImages'), dict(type='ResizeImages', height=128, width=64)]


def write_clip(scratch: Path) -> None:
    colours = np.random.default_rng(0).integers(0, 256, (135, 260, 3), np.uint8)
    scene = Image.fromarray(colours).resize((2080, 1080))
    for name in ('video', 'frames'):
        (scratch / name).mkdir()
        (scratch / name / 'tracks.txt').write_text('\n'.join(str(box)[1:-1] for box in BOXES))
    with av.open(str(scratch / 'video/clip.mp4'), 'w') as container:
        stream = container.add_stream('libx264', 30, options={'preset': 'veryfast'})
        stream.width, stream.height = 1920, 1080
        for frame in range(1, FRAMES + 1):
            image = scene.crop((frame, 0, frame + 1920, 1080))
            image.save(scratch / f'frames/{frame}.jpg', quality=90)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def cropping(scratch: Path) -> Iterator[Row]:
    write_clip(scratch)
    os.environ['MMDATA_CACHE'] = str(scratch / 'cache')

    def with_pillow() -> None:
        for frame, _, x, y, width, height in BOXES[::10]:
            Image.open(scratch / f'frames/{frame}.jpg').crop((x, y, x + width, y + height))

    peer = len(BOXES[::10]) / cost(with_pillow)[0]
    for name in ('video', 'frames'):
        arguments = dict(test_share=0, frame_step=1, cache=name == 'frames', pipeline=PIPELINE)
        seconds, _ = cost(lambda: ReIDDataset(data_root=scratch / name, **arguments))  # noqa: B023
        values = {'ours': len(BOXES) / seconds, 'Pillow': peer}
        yield Row(f'Caching crops from {name}', 'crops/CPU-s', values, 'Pillow')


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as folder:
        print(table(list(cropping(Path(folder)))))
