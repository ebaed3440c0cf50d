"""Real photographs cut to the sizes that people train on, and what is done to them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from .measure import Skipped

CROP_SCALE, CROP_RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
ERASE_ASPECT, ERASE_FILL = (0.3, 3.33), (124, 116, 104)
BRIGHTNESS, CONTRAST = 0.2, 0.15


@dataclass(frozen=True)
class Workload:
    """Decode, bring to ``size``, flip, then the options in order; end at a uint8 RGB batch.

    Attributes:
        folder: JPEGs, and ``list.txt`` with their labels.
        size: (height, width) of the result.
        sizing: ``'none'``, ``'enlarge'`` (bilinear), ``'random crop'`` or ``'shrink'``
            (antialiased).
        batch_size: Rows in a batch.
        jitter: Change brightness and contrast.
        padding: Pad by this much, and crop back at a random place.
        erase: The range of the share that is erased from half of the images.
    """

    folder: Path
    size: tuple[int, int]
    sizing: str
    batch_size: int = 64
    jitter: bool = False
    padding: int = 0
    erase: tuple[float, float] | None = None

    @property
    def paths(self) -> list[str]:
        return sorted(map(str, self.folder.glob('*.jpg')))

    def dataset(self, cache: bool = False, shrink: str = 'auto') -> dict:
        """The config of our dataset."""
        size = dict(zip(('height', 'width'), self.size))
        steps = [dict(type='LoadImages', at_least=self.size if self.sizing == 'shrink' else None)]
        if self.sizing == 'random crop':
            steps += [dict(type='ResizeShortEdge', size=256)] * cache
            steps.append(dict(type='RandomResizedCropImages', **size))
        else:
            steps.append(dict(type='ResizeImages', **size, shrink=shrink))
        steps.append(dict(type='RandomFlipImages'))
        if self.jitter:
            steps.append(dict(type='RandomColorJitter', brightness=BRIGHTNESS, contrast=CONTRAST))
        if self.padding:
            steps.append(dict(type='RandomPadCrop', padding=self.padding))
        if self.erase:
            steps.append(dict(type='RandomEraseImages', area=self.erase))
        return dict(
            type='ReIDDataset',
            data_root=str(self.folder),
            ann_file='list.txt',
            cache=cache,
            pipeline=[*steps, dict(type='PackBatch')],
        )


def real_photos(name: str) -> list[Path]:
    found = sorted(Path(os.environ.get('MMDATA_TEST_DATA', os.devnull), name).rglob('*.jpg'))
    if not found:
        raise Skipped(f'it needs the photographs in $MMDATA_TEST_DATA/{name}')
    return found


def _saved(folder: Path, images: Callable[[], Iterator[np.ndarray]]) -> Path:
    if not (folder / 'list.txt').exists():
        folder.mkdir(exist_ok=True)
        lines = []
        for row, image in enumerate(images()):
            cv2.imwrite(str(folder / f'{row:04}.jpg'), image, [cv2.IMWRITE_JPEG_QUALITY, 90])
            lines.append(f'{row:04}.jpg {row // 4}\n')
        (folder / 'list.txt').write_text(''.join(lines))
    return folder


def _dogs() -> Iterator[np.ndarray]:
    for path in real_photos('dogs')[:1600]:
        yield cv2.resize(cv2.imread(str(path)), (64, 128), interpolation=cv2.INTER_AREA)


def _pieces() -> Iterator[np.ndarray]:
    """Pieces of photographs at half their size, where they are sharp. A quarter stand upright."""
    random = np.random.default_rng(0)
    for path in real_photos('large-photos'):
        photo = cv2.resize(cv2.imread(str(path)), None, fx=0.5, fy=0.5)
        for number in range(48):
            long, short = 500, random.integers(333, 418)
            height, width = (short, long) if number % 4 else (long, short)
            top, left = random.integers(0, np.subtract(photo.shape[:2], (height, width)) + 1)
            yield photo[top : top + height, left : left + width]


def _four_megapixels() -> Iterator[np.ndarray]:
    for path in real_photos('large-photos'):
        photo = cv2.imread(str(path))[:1600, :2560]
        if photo.shape[:2] == (1600, 2560):
            yield from (photo, *(cv2.flip(photo, axes) for axes in (1, 0, -1)))


def small_crops(scratch: Path) -> Workload:
    """The training pipeline of ``reid_market1501_resnet50``."""
    folder = _saved(scratch / 'dogs', _dogs)
    return Workload(folder, (256, 128), 'enlarge', padding=10, erase=(0.02, 0.4))


def jittered_crops(scratch: Path) -> Workload:
    """The training pipeline of ``reid_triplet``."""
    folder = _saved(scratch / 'dogs', _dogs)
    return Workload(folder, (128, 64), 'none', 32, jitter=True, padding=5, erase=(0.02, 0.2))


def web_photos(scratch: Path) -> Workload:
    return Workload(_saved(scratch / 'web', _pieces), (224, 224), 'random crop')


def camera_photos(scratch: Path) -> Workload:
    return Workload(_saved(scratch / 'camera', _four_megapixels), (224, 224), 'shrink', 12)
