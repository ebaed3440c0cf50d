"""Decode every image of a dataset once, and keep what tells it from the others."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ...core.batch import to_rows
from ...core.threads import map_in_threads
from ...datasets import TableDataset
from ...errors import DataError, MissingFileError
from ..samples import stored_image
from .copies import SIDE, SIGNATURE, miniature, signatures

_BLOCK = 32
# Large photographs are decoded at a reduced scale, which still leaves this many pixels a side.
_AT_LEAST = 128
_BROKEN = (DataError, MissingFileError)


def content_hash(array: np.ndarray) -> bytes:
    state = hashlib.sha256(repr(array.shape).encode())
    state.update(np.ascontiguousarray(array).data)
    return state.digest()[:16]


class Decoded(NamedTuple):
    """For each row, its hash (None if it cannot be read) and its signature; and the errors."""

    hashes: list[bytes | None]
    signatures: np.ndarray
    errors: list[Exception]


def decode_all(leaf: TableDataset, rows: np.ndarray, label: str) -> Decoded:
    """Read the rows as the dataset does, before their ``orientation`` and the pipeline."""
    whole = Decoded([], np.zeros(len(rows), SIGNATURE), [])
    blocks = (_fetch(leaf, rows[at : at + _BLOCK]) for at in range(0, len(rows), _BLOCK))
    with tqdm(desc=label, total=len(rows), leave=False, disable=None) as bar:
        for part in map_in_threads(_decode, blocks):
            done = len(whole.hashes)
            whole.signatures[done : done + len(part.hashes)] = part.signatures
            whole.hashes.extend(part.hashes)
            whole.errors.extend(part.errors)
            bar.update(len(part.hashes))
    return whole


def _fetch(leaf: TableDataset, rows: np.ndarray) -> list[Any]:
    """Each row's columns, or its error. A user's ``read_rows`` is not called from threads."""
    try:
        return to_rows(leaf.pipeline_input(rows, rows.astype(np.uint64)))
    except _BROKEN as error:
        if len(rows) == 1:
            return [error.with_traceback(None)]
        return [found for row in rows[:, None] for found in _fetch(leaf, row)]


def _decode(rows: list[Any]) -> Decoded:
    hashes: list[bytes | None] = [None] * len(rows)
    miniatures = np.zeros((len(rows), SIDE, SIDE, 3), np.uint8)
    sizes = [(0, 0)] * len(rows)
    errors: list[Exception] = []
    for slot, row in enumerate(rows):
        try:
            if isinstance(row, Exception):
                raise row
            image, sizes[slot] = stored_image(row, _AT_LEAST)
        except _BROKEN as error:
            errors.append(error.with_traceback(None))
            continue
        hashes[slot] = content_hash(np.asarray(row.get('img', image))) + repr(sizes[slot]).encode()
        miniatures[slot] = miniature(image)
    return Decoded(hashes, signatures(miniatures, sizes), errors)
