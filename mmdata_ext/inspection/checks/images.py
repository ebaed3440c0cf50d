"""Read every image of a split, and check its labels."""

from __future__ import annotations

import collections
import contextlib
import hashlib
from typing import Any

import numpy as np
from tqdm import tqdm

from ...core.batch import RowsDropped
from ...core.protocols import BatchSource, OwnLoaders
from ...core.threads import map_in_threads
from ...datasets import TableDataset
from ...errors import MissingFileError, MMDataError
from ...io.images import read_image
from ...stream.leaves import Source
from ..findings import recording
from ..task import SplitToCheck

_BLOCK = 512


def content_hash(array: np.ndarray) -> bytes:
    state = hashlib.sha256(repr(array.shape).encode())
    state.update(np.ascontiguousarray(array).data)
    return state.digest()[:16]


def image_source(split: SplitToCheck) -> Source | None:
    """None for a dataset that only its own loader can read."""
    dataset = split.build()
    source = None if isinstance(dataset, OwnLoaders) else Source(dataset)
    return source if source and all(map(_holds_images, source.leaves)) else None


def _holds_images(leaf: BatchSource) -> bool:
    if not isinstance(leaf, TableDataset) or 'gt_label' not in leaf.table.names:
        return False
    return 'img_path' in leaf.table.names or 'img' in leaf.get_data_info(0)


def _hash_file(path: str) -> tuple[bytes, tuple[int, ...]] | MMDataError:
    try:
        image = read_image(path)
        return content_hash(image), image.shape
    except MMDataError as error:
        return error.with_traceback(None)


def _column(leaf: BatchSource, name: str, default: Any) -> np.ndarray:
    values = leaf.read_column(name)
    return np.full(len(leaf), default) if values is None else np.asarray(values)


class ImageSurvey:
    """The labelled images of one split, as columns. What a wrapper repeats is counted once."""

    def __init__(self, split: SplitToCheck, source: Source) -> None:
        self.split, self.leaves = split, source.leaves
        self.names: list[str] = []
        self.hashes: list[tuple[bytes, int] | None] = []
        self._unlike: list[tuple[TableDataset, np.ndarray]] = []
        for number, leaf in enumerate(self.leaves):
            assert isinstance(leaf, TableDataset)
            self._read(leaf, f'{split.name} ' + (f'set {number} ' if len(self.leaves) > 1 else ''))
        self.readable = np.array([value is not None for value in self.hashes])
        self.labels = [
            leaf.name_of_label(i)
            for leaf in self.leaves
            for i in _column(leaf, 'gt_label', 0).tolist()
        ]
        self.ids = self.column('gt_label', 0)

    def column(self, name: str, default: Any) -> np.ndarray:
        return np.concatenate([_column(leaf, name, default) for leaf in self.leaves])

    def _read(self, leaf: TableDataset, prefix: str) -> None:
        turns = _column(leaf, 'orientation', 0).tolist()
        if 'img_path' not in leaf.table.names:
            self.names += [f'{prefix}sample {row}' for row in range(len(leaf))]
            for start in tqdm(
                range(0, len(leaf), _BLOCK), self.split.name, leave=False, disable=None
            ):
                rows = np.arange(start, min(start + _BLOCK, len(leaf)))
                images = leaf.read_rows(rows, rows.astype(np.uint64))['img']
                self.hashes += [(content_hash(image), 0) for image in images]
            return
        paths = leaf.table.column('img_path')
        distinct = list(dict.fromkeys(paths))
        hashed = map_in_threads(_hash_file, distinct)
        bar = tqdm(hashed, self.split.name, len(distinct), leave=False, disable=None)
        read: dict[str, Any] = dict(zip(distinct, bar))
        errors = [value for value in read.values() if isinstance(value, MMDataError)]
        severity = 'warning' if leaf.skip_broken and len(errors) < len(read) else 'error'
        for kind, missing in (('missing', True), ('undecodable', False)):
            items = [str(e) for e in errors if isinstance(e, MissingFileError) == missing]
            self.split.add(severity, kind, items)
        by_shape = {read[p][1]: row for row, p in enumerate(paths) if isinstance(read[p], tuple)}
        self._unlike.append((leaf, np.array(list(by_shape.values())[:4], np.int64)))
        self.names += [f'{p} (orientation {t})' if t else p for p, t in zip(paths, turns)]
        self.hashes += [
            (read[p][0], t) if isinstance(read[p], tuple) else None for p, t in zip(paths, turns)
        ]

    def balance(self) -> dict[str, int]:
        _, first, sizes = np.unique(self.ids, return_index=True, return_counts=True)
        balance: dict[str, int] = {}
        for row, size in zip(first.tolist(), sizes.tolist()):
            name = self.labels[row]
            balance[f'{name} (#{self.ids[row]})' if name in balance else name] = size
        return balance

    def _warn(self, kind: str, items: Any) -> None:
        self.split.add('warning', kind, items)

    def try_mixed_sizes(self) -> None:
        """Put images of different sizes into one batch, as a job would sooner or later."""
        for leaf, rows in self._unlike:
            # A transform may filter.
            with recording(self.split.report, self.split.name), contextlib.suppress(RowsDropped):
                if len(rows) > 1:
                    leaf.prepare_batch(rows, rows.astype(np.uint64))

    def check_duplicates(self) -> None:
        groups = collections.defaultdict(list)
        for row in np.flatnonzero(self.readable).tolist():
            groups[self.hashes[row]].append(row)
        same, conflicting = [], []
        for rows in (rows for rows in groups.values() if len(rows) > 1):
            if len(set(self.ids[rows])) > 1:
                conflicting.append(' = '.join(f'{self.names[r]} ({self.labels[r]})' for r in rows))
            elif not self._is_ignored_copy(rows):
                same.append(' = '.join(self.names[row] for row in rows))
        self._warn('duplicate', same)
        self._warn('conflicting_labels', conflicting)

    def compare_with(self, train: ImageSurvey) -> None:
        seen = dict(zip(train.hashes, train.names))
        self._warn(
            'leaked',
            [f'{n} = {seen[h]}' for h, n in zip(self.hashes, self.names) if h and h in seen],
        )
        self._compare_labels(train)

    def _compare_labels(self, train: Any) -> None:
        known = set(train.labels)
        self._warn('unseen_class', [name for name in self.labels if name not in known])

    def _is_ignored_copy(self, rows: list[int]) -> bool:
        return False
