"""Decode every image of a dataset once, and keep what tells it from the others."""

from __future__ import annotations

import hashlib
from itertools import chain
from typing import Any

import numpy as np
from tqdm import tqdm

from ...codecs.images import Size, decode_image, read_encoded
from ...core.batch import to_rows
from ...core.threads import map_in_threads
from ...datasets import TableDataset
from ...errors import DataError, MissingFileError
from ..samples import displayable
from .copies import SIDE, miniature, signatures

_BLOCK = 32
# Large photographs are decoded at a reduced scale, which still leaves this many pixels a side.
_AT_LEAST = 128
_BROKEN = (DataError, MissingFileError)

Decoded = tuple[list[bytes | None], np.ndarray, list[Exception]]
"""For each row, its hash (None if it cannot be read) and its signature; and the errors."""


def content_hash(array: np.ndarray) -> bytes:
    state = hashlib.sha256(repr(array.shape).encode())
    state.update(np.ascontiguousarray(array).data)
    return state.digest()[:16]


def decode_all(dataset: TableDataset, rows: np.ndarray, label: str) -> Decoded:
    """Read the rows as the dataset does, before their ``orientation`` and the pipeline."""
    starts = tqdm(range(0, len(rows), _BLOCK), label, leave=False, disable=None, unit_scale=_BLOCK)
    blocks = (_fetch(dataset, rows[at : at + _BLOCK]) for at in starts)
    hashes, signed, errors = zip(*map_in_threads(_decode, blocks))
    return list(chain(*hashes)), np.concatenate(signed), list(chain(*errors))


def _fetch(dataset: TableDataset, rows: np.ndarray) -> list[Any]:
    """Each row's columns, or its error. A user's ``read_rows`` is not called from threads."""
    try:
        return to_rows(dataset.pipeline_input(rows, rows.astype(np.uint64)))
    except _BROKEN as error:
        if len(rows) == 1:
            return [error.with_traceback(None)]
        return [found for row in rows[:, None] for found in _fetch(dataset, row)]


def _stored_image(row: dict[str, Any] | Exception) -> tuple[np.ndarray, Size]:
    """A row's image or box as uint8 BGR or grey, maybe reduced, and its size at full scale."""
    if isinstance(row, Exception):
        raise row
    if 'img' in row:
        image = displayable(np.asarray(row['img'])[None], row.get('channel_order') != 'rgb')[0]
        return np.ascontiguousarray(image), image.shape[:2]
    path, data = row['img_path'], row.get('img_bytes')
    data = read_encoded(path) if data is None else bytes(data)
    at_least, scale = (_AT_LEAST, _AT_LEAST), row.get('pixel_range')
    return decode_image(data, path, False, at_least, row.get('box'), pixel_range=scale)


def _decode(rows: list[Any]) -> Decoded:
    hashes: list[bytes | None] = [None] * len(rows)
    miniatures = np.zeros((len(rows), SIDE, SIDE, 3), np.uint8)
    sizes = [(0, 0)] * len(rows)
    errors: list[Exception] = []
    for slot, row in enumerate(rows):
        try:
            image, sizes[slot] = _stored_image(row)
        except _BROKEN as error:
            errors.append(error.with_traceback(None))
            continue
        hashes[slot] = content_hash(np.asarray(row.get('img', image))) + repr(sizes[slot]).encode()
        miniatures[slot] = miniature(image)
    return hashes, signatures(miniatures, sizes), errors
