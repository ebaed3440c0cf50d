"""Frames with moving photographs on them, and their tracks in MOTChallenge's format."""

import numpy as np
from PIL import Image

from tests.layout_support import write

WIDTH, HEIGHT, SIDE = 320, 192, 48


def patterns(track, frame):
    """A picture of a track that changes a little from frame to frame."""
    colours = np.random.default_rng(track).integers(0, 200, (4, 4, 3)) + frame % 50
    return Image.fromarray(colours.astype(np.uint8)).resize((SIDE, SIDE), Image.NEAREST)


def film(tracks=8, frames=9, first=0, picture=patterns):
    """The frames, and for each box its frame, track, left and top, all from 1."""
    images, boxes = [], []
    for frame in range(1, frames + 1):
        images.append(Image.new('RGB', (WIDTH, HEIGHT), (90, 120, 90)))
        for at in range(tracks):
            left, top = at % 4 * 80 + frame % 30, at // 4 * 64 + at % 4
            images[-1].paste(picture(first + at, frame), (left, top))
            boxes.append((frame, at + 1, left + 1, top + 1))
    return images, boxes


def lines_of(boxes, rest='1,1,1'):
    return [f'{frame},{track},{x},{y},{SIDE},{SIDE},{rest}' for frame, track, x, y in boxes]


def write_frames(folder, images, name='{:06d}.jpg', start=1):
    folder.mkdir(parents=True)
    for number, image in enumerate(images, start):
        image.save(folder / name.format(number), quality=95)


def write_video(path, images, rotation=0):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), 'w') as container:
        stream = container.add_stream('libx264', 25, options={'crf': '12'})
        stream.width, stream.height = images[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())


def write_mot17(root, **arguments):
    """Two sequences with labels and one without, each under the names of three detectors."""
    for at, sequence in enumerate(('train/MOT17-02', 'train/MOT17-04', 'test/MOT17-01')):
        images, boxes = film(first=20 * at, **arguments)
        for folder in (root / f'{sequence}-{detector}' for detector in ('DPM', 'FRCNN', 'SDP')):
            write_frames(folder / 'img1', images)
            write(folder / 'seqinfo.ini', '[Sequence]', f'name={folder.name}', 'imDir=img1')
            write(folder / 'det/det.txt', *lines_of([(f, -1, x, y) for f, _, x, y in boxes], '0.9'))
            if sequence.startswith('train'):
                write(folder / 'gt/gt.txt', *lines_of(sorted(boxes, key=lambda box: box[1])))
    return root


def write_clip(root, **arguments):
    """A video beside a tracker's output."""
    images, boxes = film(**arguments)
    write_video(root / 'clip.mp4', images)
    write(root / 'tracks.txt', *lines_of(boxes, '0.87,-1,-1,-1'))
    return root
