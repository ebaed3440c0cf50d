"""Decoded and resized images in one memory-mapped file that workers and ranks share."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL
import simplejpeg
from tqdm import tqdm

from ..codecs import pixel_files
from ..codecs.images import Size
from ..codecs.pixel_files import PixelFile
from ..core.batch import CUT_COLUMNS, Batch, RowsDropped
from ..core.job import prepare_once
from ..core.table import Table
from ..core.threads import map_in_threads
from ..errors import ConfigError, DataError, DownloadError, inform, warn
from ..storage import caches, files
from ..storage.caches import format_size
from ..storage.paths import absolute
from ..storage.stores import stamp_of
from ..transforms import LoadImages, Pipeline, ResizeImages, ResizeShortEdge
from ..transforms.stock import DecodeAsStock, StockPipeline, with_kernels

AUTO_LIMIT_BYTES = 4 * 2**30

Steps = tuple[Any, ...]
Fetch = Callable[[Batch], None]

_BLOCK_ROWS = 16
_DECODING_RULES = 2  # raise it when an image's pixels change, or whether it counts as broken


def cached_steps(pipeline: Pipeline) -> Steps | None:
    """The start of the pipeline, if it is the part that a cache can stand in for."""
    if isinstance(stock := with_kernels(pipeline), StockPipeline):
        return (DecodeAsStock(),) if stock.loads_files else None
    steps = pipeline.transforms[:2]
    fits = list(map(type, steps)) in ([LoadImages, ResizeImages], [LoadImages, ResizeShortEdge])
    return tuple(steps) if fits else None


class ImageCache:
    """What ``steps``, which load and may resize, make of each row of ``table``.

    It only saves time: whenever its file fails, the images are decoded again, to the same pixels.
    """

    def __init__(self, table: Table, steps: Steps) -> None:
        self.table, self.steps = table, steps
        rows = np.arange(len(table))
        self._slots = np.zeros(table.source_rows(rows).max() + 1, np.int64)
        self._slots[table.source_rows(rows)] = rows
        self._path: Path | None = None
        self._file: PixelFile | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), '_file': None}

    @classmethod
    def open(
        cls, table: Table, pipeline: Pipeline, required: bool, attach: Fetch | None = None
    ) -> ImageCache | None:
        """Build the cache unless it is current. If not ``required``, only where that works.

        ``attach`` may add ``img_bytes`` to a batch, to fetch many files at once.
        """
        steps = cached_steps(pipeline)
        if steps is None:
            need = (
                'a pipeline that starts with LoadImages and ResizeImages or ResizeShortEdge, or '
                'one of stock transforms that starts with LoadImageFromFile'
            )
            if required:
                raise ConfigError(f'cache=True needs {need}.')
            inform(f'Not caching images: that needs {need}.')
            return None
        cache = cls(table, steps)
        task = f'the cache of {len(table)} images'
        file = prepare_once(task, lambda: cache._open_file(required, attach))
        if file is None:
            return None
        cache._file, cache._path = file, file.path
        broken = np.flatnonzero(file.is_broken)
        if len(broken):  # said here, since a job may not reach them for an hour
            first = table[int(broken[0])]['img_path']
            warn(
                f'{len(broken)} image(s) cannot be read, such as {first}. "mmdata check" lists '
                'them. Unless skip_broken=True, the job stops when it reaches one.'
            )
        return cache

    def _open_file(self, required: bool, fetch: Fetch | None) -> PixelFile | None:
        try:
            return self._find_or_build(required, fetch)
        except (DataError, DownloadError, OSError) as error:  # a full disk is a DownloadError
            problem = str(error)
            if isinstance(error, OSError):
                problem = (
                    f'Cannot use the image cache in {files.cache_root()} ({error}). Set '
                    'MMDATA_CACHE to another folder, or cache=False.'
                )
            if required:
                raise DataError(problem) from error
            inform(f'Not caching images. {problem}')
            return None

    def _find_or_build(self, required: bool, fetch: Fetch | None) -> PixelFile:
        # First, since asking about every file of a huge set takes minutes.
        if not required and len(self.steps) > 1:
            load, resize = self.steps
            pixels = (
                resize.height * resize.width if isinstance(resize, ResizeImages) else resize.size**2
            )
            _check_auto_limit(len(self.table) * pixels * (1 if load.color == 'gray' else 3))
        paths = [absolute(path) for path in self.table.column('img_path')]
        cuts = [
            (name, hashlib.blake2b(np.asarray(self.table.column(name), float).tobytes()).digest())
            for name in CUT_COLUMNS
            if name in self.table.names
        ]
        subject = files.digest(paths, cuts, self.steps)
        # Another version of a decoder may round differently.
        versions = pixel_files.VERSION, cv2.__version__, PIL.__version__, simplejpeg.__version__
        name = f'{subject}-{files.digest(stamp_of(paths), versions, _DECODING_RULES)}.pixels'
        build = functools.partial(self._build, subject, required, fetch)
        return caches.cached('images', name, build, PixelFile)

    def _build(self, subject: str, required: bool, fetch: Fetch | None, path: Path) -> None:
        count, folder = len(self.table), path.parent
        for outdated in folder.glob(f'{subject}-*'):
            with contextlib.suppress(OSError):
                outdated.unlink()
        decode = functools.partial(self._decode, fetch)
        sample = decode(np.linspace(0, count - 1, min(count, _BLOCK_ROWS)).astype(int))
        size = int(count * np.mean([item[0].size for item in sample if item] or 0))
        if not required:
            _check_auto_limit(size)
        caches.trim(folder, size)
        free = shutil.disk_usage(folder).free
        if size > (free if required else free // 2):
            raise DataError(
                f'The image cache does not fit: it needs {format_size(size)}, and {folder} has '
                f'{format_size(free)} free. Set MMDATA_CACHE to a larger disk, or cache=False.'
            )
        inform(f'Caching {count} decoded images ({format_size(size)}) in {folder}')
        step = _BLOCK_ROWS * (8 if 'box' in self.table.names else 1)  # they share their frames
        blocks = map_in_threads(decode, np.split(np.arange(count), range(step, count, step)))
        images = (item for block in blocks for item in block)
        with tqdm(images, 'Caching images', count, unit='img', delay=1) as counted:
            pixel_files.write_pixels(path, counted, 1 if self.steps[0].color == 'gray' else 3)

    def _decode(
        self, fetch: Fetch | None, rows: np.ndarray
    ) -> list[tuple[np.ndarray, Size] | None]:
        found: dict[int, tuple[np.ndarray, Size]] = {}
        left = rows
        while len(left) and not found:
            batch = self.table.gather(left)
            if fetch:
                fetch(batch)
            try:
                batch = Pipeline(self.steps).run(batch, left.astype(np.uint64))
            except RowsDropped as dropped:
                left = np.delete(left, dropped.slots)
            else:
                found = dict(zip(left.tolist(), zip(batch['img'], batch['ori_shape'])))
        return [found.get(row) for row in rows.tolist()]

    def attach(self, batch: Batch, source_rows: np.ndarray) -> None:
        """Add the columns that ``LoadImages`` would. A broken image is left for it to name."""
        slots, file, path = self._slots[source_rows], self._file, self._path
        if path is None:
            return
        try:
            if file is None:  # in a spawned worker, or a copy of the dataset
                file = self._file = PixelFile(path)
            if not file.is_broken[slots].any():
                batch['img'], batch['ori_shape'] = file.take(slots)
                batch.pop('img_bytes', None)
        except (DataError, OSError) as error:
            self._file = self._path = None
            warn(f'Decoding images again, since their cache cannot be read: {error}')
            if isinstance(error, DataError):  # so that the next job builds it anew
                with contextlib.suppress(OSError):
                    path.unlink()


def _check_auto_limit(size: int) -> None:
    if size > (most := min(AUTO_LIMIT_BYTES, caches.cache_limit())):
        raise DataError(
            f"They need {format_size(size)}, and cache='auto' takes at most "
            f'{format_size(most)}. cache=True forces it.'
        )
