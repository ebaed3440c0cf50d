"""What a dataset's samples are called, and what they look like before the pipeline."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..datasets import ReIDDataset, TableDataset
from ..errors import ConfigError
from ..transforms import LoadImages
from ..transforms.base import is_rgb


def label_name(leaf: Any, label: int) -> str:
    if isinstance(leaf, ReIDDataset):
        return leaf.identity_name(label)
    classes = getattr(leaf, 'metainfo', {}).get('classes') or ()
    return str(classes[label] if 0 <= label < len(classes) else label)


def describe(leaf: Any, row: int) -> dict[str, Any]:
    """A sample's ``name`` (of its file, if it has one), ``path``, ``label`` and ``camera``."""
    info = leaf.table[row] if isinstance(leaf, TableDataset) else {}
    if not info and hasattr(leaf, 'get_data_info'):
        info = leaf.get_data_info(row)
    path = info.get('img_path') or f'sample {row}'
    return {
        'path': path,
        'name': os.path.basename(path),
        'label': label_name(leaf, int(info['gt_label'])) if 'gt_label' in info else '',
        'camera': info.get('camera', -1),
    }


def picture(leaf: Any, row: int) -> np.ndarray:
    """A sample's image as stored, in RGB or grey."""
    info = leaf.get_data_info(row) if hasattr(leaf, 'get_data_info') else {}
    if not info.keys() & {'img', 'img_path'}:
        raise ConfigError(f'Cannot show a sample of {type(leaf).__name__}: no img or img_path.')
    batch = LoadImages().apply({name: [value] for name, value in info.items()}, np.zeros(1))
    return displayable(np.asarray(batch['img'])[:1], is_rgb(batch)[0])[0]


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
