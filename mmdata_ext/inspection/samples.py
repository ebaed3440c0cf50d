"""What a dataset's samples are called, and what they look like before the pipeline."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..codecs.images import Size, decode_image, read_encoded
from ..core.batch import Batch
from ..core.protocols import OwnLoaders
from ..datasets import TableDataset
from ..datasets.foreign import BatchSource, adapt
from ..datasets.source import Source
from ..errors import ConfigError
from ..transforms import LoadImages, PackDataSamples
from ..transforms.base import is_rgb
from ..visualization import Row, Tile, contact_sheet, save_picture
from ..visualization.sheets import PAGE_SIDE, thumbnail


def describe(leaf: BatchSource, row: int) -> dict[str, Any]:
    """A sample's ``name`` (of its file, if it has one), ``path``, ``label`` and ``camera``."""
    info = leaf.annotations_of(row) or leaf.get_data_info(row)
    path = info.get('img_path') or f'sample {row}'
    return {
        'path': path,
        'name': os.path.basename(path),
        'label': leaf.name_of_label(int(info['gt_label'])) if 'gt_label' in info else '',
        'camera': info.get('camera', -1),
    }


def stored_image(row: Mapping[str, Any], at_least: int) -> tuple[np.ndarray, Size]:
    """A row's image or box as uint8 BGR or grey, maybe reduced, and its size at full scale."""
    if 'img' in row:
        image = displayable(np.asarray(row['img'])[None], row.get('channel_order') != 'rgb')[0]
        return np.ascontiguousarray(image), image.shape[:2]
    path, data = row['img_path'], row.get('img_bytes')
    data = read_encoded(path) if data is None else bytes(data)
    return decode_image(data, path, at_least=(at_least, at_least), box=row.get('box'))


def picture(leaf: BatchSource, row: int) -> np.ndarray:
    """A thumbnail of a sample before the pipeline, in RGB or grey."""
    if isinstance(leaf, TableDataset):
        leaf = copy.copy(leaf)
        leaf.pipeline = []  # or a cache would hand out the pixels that it has resized
    info = leaf.get_data_info(row)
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


def batch_images(batch: Batch, source: Source | None) -> list[np.ndarray]:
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


def describe_batch(batch: Batch, source: Source | None, count: int) -> list[dict[str, Any]]:
    # From the batch and not the sampler, because a skipped image has been replaced.
    indices = batch.get('sample_idx')
    if indices is None:
        indices = [sample.get('sample_idx') for sample in batch.get('data_samples', ())]
    known = len(indices) == count and indices[0] is not None
    # Under a wrapper, a data sample's index counts within its own dataset.
    if source and known and (source.positions is None or 'sample_idx' in batch):
        facts = [describe(*source.locate(int(index))) for index in indices]
    else:
        facts = [{'label': '', 'name': '', 'camera': -1} for _ in range(count)]
    labels = np.asarray(batch.get('gt_label', [])).ravel().tolist()
    for fact, label in zip(facts, labels if len(labels) == count else ()):
        fact['label'] = fact['label'] or str(label)
    return facts


class ResultSamples:
    """Finds the sample behind each result."""

    def __init__(self, dataset: Any, results: list[dict]) -> None:
        self.results = results
        # A dataset with a loader of its own may have no random access.
        self.source = None if isinstance(dataset, OwnLoaders) else Source(dataset)
        self.leaves = self.source.parts if self.source else [adapt(dataset)]
        self.has_pictures = (
            bool(self.source)
            and 'sample_idx' in results[0]
            and all(leaf.get_data_info(0).keys() & {'img', 'img_path'} for leaf in self.leaves)
        )

    def class_names(self, count: int) -> list[str]:
        """What each of a classifier's labels stands for."""
        if self.source and self.source.traits.has_identities:  # its labels are ``class_index``
            firsts = np.unique(self.source.column('class_index'), return_index=True)[1]
            names = [describe(*self.source.locate(index))['label'] for index in firsts]
        elif self.source and self.source.classes:
            names = self.source.classes
        else:
            names = list(map(self.leaves[0].name_of_label, range(count)))
        return [*names, *map(str, range(len(names), count))]

    def _locate(self, row: int) -> tuple[Any, int]:
        assert self.source is not None
        return self.source.locate(int(self.results[row]['sample_idx']))

    def describe(self, row: int) -> dict[str, Any]:
        return describe(*self._locate(row))

    def tile(self, row: int, lead: str, right: bool | None = None, kind: str = '') -> Tile:
        facts = self.describe(row)
        camera = f'\ncamera {facts["camera"]}' if facts['camera'] >= 0 else ''
        kind = kind or ('ID ' if facts['label'].isdigit() else '')
        image = picture(*self._locate(row))
        return Tile(image, f'{lead}\n{kind}{facts["label"]}{camera}', right, facts['path'])


def draw_batch(
    images: list[np.ndarray],
    captions: list[str],
    labels: list[str],
    width: int,
    title: str,
    path: Path,
) -> list[Path]:
    """Save the images ``width`` a row. A row is named by its first image's label."""
    tiles = list(map(Tile, images, captions))
    rows = [Row(labels[at], tiles[at : at + width]) for at in range(0, len(tiles), width)]
    save_picture(contact_sheet(rows, title, min(256, max(96, *images[0].shape[:2]))), path)
    return [path]
