"""What a dataset's samples are called, and what they look like before the pipeline."""

from __future__ import annotations

import copy
import math
from os.path import basename
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.batch import Batch
from ..core.protocols import OwnLoaders
from ..datasets import TableDataset
from ..datasets.foreign import BatchSource, adapt
from ..datasets.source import Source
from ..errors import ConfigError
from ..transforms import LoadImages, PackDataSamples
from ..transforms.base import is_rgb
from ..visualization import Row, Tile, contact_sheet, save_picture
from ..visualization.sheets import PAGE_SIDE, thumbnail, wrapped


class Sample(NamedTuple):
    """What is known of an image without reading it."""

    path: str = ''
    label: str = ''
    camera: int = -1

    def caption(self, *lines: str) -> str:
        return '\n'.join(filter(None, [*lines, f'camera {self.camera}' * (self.camera >= 0)]))


def describe(part: BatchSource, row: int) -> Sample:
    info = part.annotations_of(row) or part.get_data_info(row)
    label = part.name_of_label(int(info['gt_label'])) if 'gt_label' in info else ''
    return Sample(info.get('img_path') or f'sample {row}', label, int(info.get('camera', -1)))


def picture(part: BatchSource, row: int) -> np.ndarray:
    """A thumbnail of a sample before the pipeline, in RGB or grey."""
    if isinstance(part, TableDataset):
        part = copy.copy(part)
        part.pipeline = []  # or a cache would hand out the pixels that it has resized
    info = part.get_data_info(row)
    if not info.keys() & {'img', 'img_path'}:
        raise ConfigError(f'Cannot show sample {row}: it has neither img nor img_path.')
    load = LoadImages(at_least=PAGE_SIDE // 2)
    batch = load.apply({name: [value] for name, value in info.items()}, np.zeros(1))
    return thumbnail(displayable(np.asarray(batch['img'])[:1], is_rgb(batch)[0])[0], PAGE_SIDE)


def displayable(images: np.ndarray, rgb: bool = True) -> np.ndarray:
    """N×H×W(×C) images as uint8 RGB or grey. Other types are stretched over their range."""
    if images.dtype != np.uint8:
        values = np.nan_to_num(images.astype(np.float32))
        images = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    if images.ndim == 3:
        return images
    if images.shape[3] < 3:
        return images[..., 0]
    return images[..., :3] if rgb else images[..., 2::-1]


def _batch_images(batch: Batch, source: Source | None) -> list[np.ndarray]:
    if 'inputs' not in batch:
        raise ConfigError(
            f'There is nothing to draw: the batch has {sorted(batch)}, but no "inputs". '
            'End the pipeline with PackBatch.'
        )
    inputs = [np.asarray(image) for image in batch['inputs']]
    if {image.ndim for image in inputs} - {3, 4}:
        raise ConfigError(f'Cannot draw inputs of the shape {inputs[0].shape}: expected C×H×W.')
    if len({image.shape for image in inputs}) == 1:
        inputs = [np.stack(inputs)]  # so that floats share one scale
    steps = source.traits.transforms if source else ()
    packers = (step for step in steps if isinstance(step, PackDataSamples))
    rgb = 'data_samples' not in batch or any(step.channel_order == 'rgb' for step in packers)
    groups = (part.reshape(-1, *part.shape[-3:]).transpose(0, 2, 3, 1) for part in inputs)
    return [image for group in groups for image in displayable(group, rgb)]


def _batch_samples(batch: Batch, source: Source | None, count: int) -> list[Sample]:
    # From the batch and not the sampler, because a skipped image has been replaced.
    indices = batch.get('sample_idx')
    if indices is None:
        indices = [sample.get('sample_idx') for sample in batch.get('data_samples', ())]
    known = len(indices) == count and indices[0] is not None
    # Under a wrapper, a data sample's index counts within its own dataset.
    if source and known and (source.positions is None or 'sample_idx' in batch):
        return [describe(*source.locate(int(index))) for index in indices]
    labels = np.asarray(batch.get('gt_label', [])).ravel().tolist()
    return [
        Sample(label=str(label)) for label in (labels if len(labels) == count else [''] * count)
    ]


def draw_batch(batch: Batch, source: Source | None, title: str, path: Path) -> None:
    """Save a batch's images. Under triplet sampling, each row is one identity."""
    images, shape = _batch_images(batch, source), source.traits.triplet_shape if source else None
    width = shape.ins_per_id if shape else max(8, math.ceil(len(images) ** 0.5))
    rows = []
    for line in wrapped(list(zip(images, _batch_samples(batch, source, len(images)))), width):
        tiles = [
            Tile(image, s.caption('' if shape else s.label, basename(s.path))) for image, s in line
        ]
        rows.append(Row(line[0][1].label if shape else '', tiles))
    save_picture(contact_sheet(rows, title, min(256, max(96, *images[0].shape[:2]))), path)


class ResultSamples:
    """Finds the sample behind each result."""

    def __init__(self, dataset: Any, results: list[dict]) -> None:
        self.results = results
        # A dataset with a loader of its own may have no random access.
        self.source = None if isinstance(dataset, OwnLoaders) else Source(dataset)
        self.parts = self.source.parts if self.source else [adapt(dataset)]
        self.has_pictures = (
            bool(self.source)
            and 'sample_idx' in results[0]
            and all(part.get_data_info(0).keys() & {'img', 'img_path'} for part in self.parts)
        )

    def class_names(self, count: int) -> list[str]:
        """What each of a classifier's labels stands for."""
        if self.source and self.source.traits.has_identities:  # its labels are ``class_index``
            firsts = np.unique(self.source.column('class_index'), return_index=True)[1]
            names = [describe(*self.source.locate(index)).label for index in firsts]
        elif self.source and self.source.classes:
            names = self.source.classes
        else:
            names = list(map(self.parts[0].name_of_label, range(count)))
        return [*names, *map(str, range(len(names), count))]

    def tile(self, row: int, lead: str, right: bool | None = None, kind: str = '') -> Tile:
        assert self.source is not None
        sample = describe(*(place := self.source.locate(int(self.results[row]['sample_idx']))))
        kind = kind or 'ID ' * sample.label.isdigit()
        return Tile(picture(*place), sample.caption(lead, kind + sample.label), right, sample.path)
