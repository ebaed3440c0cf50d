"""Cut the boxes out of videos once, into an archive of lossless images in the cache folder."""

from __future__ import annotations

import functools
import hashlib
import itertools
import zipfile
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from ..annotations.index import FileIndex
from ..annotations.spec import DatasetSpec
from ..codecs.images import spans_of
from ..codecs.video import is_video_name, read_frames
from ..core.columns import Categorical
from ..core.job import prepare_once
from ..core.table import Table
from ..storage import caches, files, paths

_VERSION = 1


def with_video_crops(table: Table, spec: DatasetSpec, index: FileIndex) -> Table:
    """Point each row whose path is a video, with frames from 1, at its crop."""
    if 'frame' not in table.names or not any(map(is_video_name, table.stored('path').texts)):
        return table
    listed = table.stored('path')
    rows = np.flatnonzero(listed.mapped(is_video_name))
    rows = rows[np.lexsort((table.column('frame')[rows], listed.codes[rows]))]
    crops = table.take(rows)
    names = [
        f'{label.replace("/", "_")}_frame{frame}_{at}.png'
        for at, (label, frame) in enumerate(zip(crops.column('label'), crops.column('frame')))
    ]
    videos = index.digests(spec.folder, crops.stored('path').compact().texts).tolist()
    boxes = hashlib.blake2b(crops.column('box').tobytes()).digest()
    name = files.digest(_VERSION, videos, boxes, names) + '.zip'
    build = functools.partial(_write_crops, crops, names, index.whole(spec.folder))
    task = f'the crops of {len(videos)} video(s)'
    archive = prepare_once(task, lambda: caches.cached('crops', name, build, _checked))
    index.storage.include(archive)
    texts, box = listed.tolist(), table.column('box')
    for row, own in zip(rows.tolist(), names):
        texts[row] = f'{archive}/{own}'
    box[rows] = np.nan
    return table.with_columns(
        path=Categorical.each(texts), box=None if np.isnan(box).all() else box
    )


def _checked(archive: Path) -> str:
    if not zipfile.is_zipfile(archive):
        raise ValueError(f'{archive} is cut short.')
    return str(archive)


def _write_crops(crops: Table, names: list[str], folder: str, target: Path) -> None:
    rows = zip(crops.column('path'), crops.column('frame').tolist(), crops.column('box'), names)
    counted = tqdm(rows, 'Cutting crops', len(names), unit=' crops', delay=2)
    with zipfile.ZipFile(target, 'w') as archive:
        for video, own in itertools.groupby(counted, lambda row: row[0]):
            path = paths.join(folder, video)
            places = np.unique(crops.column('frame')[crops.stored('path').is_in(video)]) - 1
            by_frame = itertools.groupby(own, lambda row: row[1])
            for pixels, (_, boxes) in zip(read_frames(path, places.tolist()), by_frame):
                for *_, box, name in boxes:
                    lines, columns = spans_of(box, pixels.shape[0], pixels.shape[1], path)
                    crop = cv2.cvtColor(pixels[slice(*lines), slice(*columns)], cv2.COLOR_RGB2BGR)
                    archive.writestr(name, cv2.imencode('.png', crop)[1].tobytes())
