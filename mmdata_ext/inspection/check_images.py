"""Read every image of a split, and check its labels."""

from __future__ import annotations

import collections
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from ..datasets import ReIDDataset, TableDataset
from ..errors import MissingFileError, MMDataError
from ..io.images import read_image
from ..stream.source import Source
from ..transforms.batch import RowsDropped
from .findings import DataReport
from .samples import label_name

_BLOCK = 512


def content_hash(array: np.ndarray) -> bytes:
    state = hashlib.sha256(repr(array.shape).encode())
    state.update(np.ascontiguousarray(array).data)
    return state.digest()[:16]


def holds_images(leaf: Any) -> bool:
    if not isinstance(leaf, TableDataset) or 'gt_label' not in leaf.table.names:
        return False
    return 'img_path' in leaf.table.names or 'img' in leaf.get_data_info(0)


def _hash_file(path: str) -> tuple[bytes, tuple[int, ...]] | MMDataError:
    try:
        image = read_image(path)
        return content_hash(image), image.shape
    except MMDataError as error:
        return error.with_traceback(None)


def _column(leaf: TableDataset, name: str, default: Any) -> np.ndarray:
    known = name in leaf.table.names
    return np.asarray(leaf.table.column(name)) if known else np.full(len(leaf), default)


class ImageSplit:
    """The images of one split, as columns. What a wrapper repeats is counted once."""

    def __init__(self, split: str, source: Source, report: DataReport) -> None:
        self.split, self.report = split, report
        self.leaves = leaves = source.leaves
        self.is_reid = all(isinstance(leaf, ReIDDataset) for leaf in leaves)
        self.names: list[str] = []
        self.hashes: list[tuple[bytes, int] | None] = []
        self._unlike: list[tuple[TableDataset, np.ndarray]] = []
        for number, leaf in enumerate(leaves):
            self._read(leaf, f'{split} ' + (f'set {number} ' if len(leaves) > 1 else ''))
        self.readable = np.array([value is not None for value in self.hashes])
        self.labels = [
            label_name(leaf, i) for leaf in leaves for i in _column(leaf, 'gt_label', 0).tolist()
        ]
        self.ids, self.cameras, self.is_query, self.is_gallery = (
            np.concatenate([_column(leaf, name, default) for leaf in leaves])
            for name, default in (
                ('gt_label', 0),
                ('camera', -1),
                ('is_query', True),
                ('is_gallery', True),
            )
        )
        if self.is_reid:  # one number may be two people in two concatenated sets
            rows = slice(None) if source.positions is None else source.positions
            self.ids[rows] = source.column('class_index')

    def _read(self, leaf: TableDataset, prefix: str) -> None:
        turns = _column(leaf, 'orientation', 0).tolist()
        if 'img_path' not in leaf.table.names:
            self.names += [f'{prefix}sample {row}' for row in range(len(leaf))]
            for start in tqdm(range(0, len(leaf), _BLOCK), self.split, leave=False, disable=None):
                rows = np.arange(start, min(start + _BLOCK, len(leaf)))
                images = leaf.read_rows(rows, rows.astype(np.uint64))['img']
                self.hashes += [(content_hash(image), 0) for image in images]
            return
        paths = leaf.table.column('img_path')
        distinct = list(dict.fromkeys(paths))
        read: dict[str, Any] = {}
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for start in tqdm(
                range(0, len(distinct), _BLOCK), self.split, leave=False, disable=None
            ):
                part = distinct[start : start + _BLOCK]
                read.update(zip(part, pool.map(_hash_file, part)))
        errors = [value for value in read.values() if isinstance(value, MMDataError)]
        severity = 'warning' if leaf.skip_broken and len(errors) < len(read) else 'error'
        for kind, missing in (('missing', True), ('undecodable', False)):
            items = [str(e) for e in errors if isinstance(e, MissingFileError) == missing]
            self.report.add(severity, kind, self.split, items)
        by_shape = {read[p][1]: row for row, p in enumerate(paths) if isinstance(read[p], tuple)}
        self._unlike.append((leaf, np.array(list(by_shape.values())[:4], np.int64)))
        self.names += [f'{p} (orientation {t})' if t else p for p, t in zip(paths, turns)]
        self.hashes += [
            (read[p][0], t) if isinstance(read[p], tuple) else None for p, t in zip(paths, turns)
        ]

    def counts(self) -> dict[str, Any]:
        _, first, sizes = np.unique(self.ids, return_index=True, return_counts=True)
        balance: dict[str, int] = {}
        for row, size in zip(first.tolist(), sizes.tolist()):
            name = self.labels[row]
            balance[f'{name} (#{self.ids[row]})' if name in balance else name] = size
        if not self.is_reid:
            return {'images': len(self.ids), 'classes': len(first), 'images_by_class': balance}
        cameras = collections.Counter(map(str, np.sort(self.cameras[self.cameras >= 0])))
        facts: dict[str, Any] = {'images': len(self.ids), 'identities': len(first)}
        if self.split != 'train':
            facts |= {'queries': int(self.is_query.sum()), 'gallery': int(self.is_gallery.sum())}
        return facts | {
            'cameras': len(cameras),
            'images_by_identity': balance,
            'images_by_camera': dict(cameras),
        }

    def _warn(self, kind: str, items: Any) -> None:
        self.report.add('warning', kind, self.split, items)

    def try_mixed_sizes(self) -> None:
        """Put images of different sizes into one batch, as a job would sooner or later."""
        for leaf, rows in self._unlike:
            if len(rows) > 1:
                try:
                    leaf.prepare_batch(rows, rows.astype(np.uint64))
                except RowsDropped:
                    continue  # a transform may filter

    def check_duplicates(self, use_cameras: bool) -> None:
        groups = collections.defaultdict(list)
        for row in np.flatnonzero(self.readable).tolist():
            groups[self.hashes[row]].append(row)
        same, conflicting = [], []
        for rows in (rows for rows in groups.values() if len(rows) > 1):
            if len(set(self.ids[rows])) > 1:
                conflicting.append(' = '.join(f'{self.names[r]} ({self.labels[r]})' for r in rows))
            elif not (use_cameras and self._is_ignored_copy(rows)):
                same.append(' = '.join(self.names[row] for row in rows))
        self._warn('duplicate', same)
        self._warn('conflicting_labels', conflicting)

    def _is_ignored_copy(self, rows: list[int]) -> bool:
        """VeRi-776 keeps each query in its gallery too, where the camera rule leaves it out."""
        cameras = self.cameras[rows]
        return sorted(self.is_gallery[rows]) == [False, True] and cameras[0] == cameras[1] >= 0

    def check_identity_sizes(self, wanted: int) -> None:
        _, first, group = np.unique(self.ids, return_index=True, return_inverse=True)
        sizes = np.bincount(group, self.readable).astype(int)
        small = [
            f'{self.labels[first[g]]}: {sizes[g]} of K={wanted}'
            for g in np.flatnonzero(sizes < wanted)
        ]
        self._warn('small_identity', small)
        # Skipping replaces a broken image with another of its identity.
        empty = (
            f'No image of the identity {self.labels[row]} can be read.' for row in first[sizes == 0]
        )
        self.report.add('error', 'unusable', self.split, empty)

    def check_queries(self, use_cameras: bool) -> None:
        ids, cameras = self.ids.tolist(), self.cameras.tolist()
        gallery = np.flatnonzero(self.is_gallery & self.readable).tolist()
        by_identity = collections.Counter(ids[row] for row in gallery)
        by_camera = collections.Counter((ids[row], cameras[row]) for row in gallery)
        queries = np.flatnonzero(self.is_query & self.readable).tolist()
        items = []
        for row in queries:
            total, name = by_identity[ids[row]], self.labels[row]
            if total == int(self.is_gallery[row]):
                items.append(f'{self.names[row]}: the gallery has no other image of {name}')
            elif use_cameras and cameras[row] >= 0 and total == by_camera[ids[row], cameras[row]]:
                items.append(f'{self.names[row]}: the gallery has {name} only from the same camera')
        severity = 'error' if len(items) == len(queries) else 'warning'
        self.report.add(severity, 'unmatched_query', self.split, items)
        if not queries:
            self.report.add(
                'error', 'unusable', self.split, ["There are no queries. Use split='test'."]
            )

    def compare_with(self, train: ImageSplit) -> None:
        seen = dict(zip(train.hashes, train.names))
        self._warn(
            'leaked',
            [f'{n} = {seen[h]}' for h, n in zip(self.hashes, self.names) if h and h in seen],
        )
        known, own = set(train.labels), dict.fromkeys(self.labels)
        if not self.is_reid:
            self._warn('unseen_class', [name for name in own if name not in known])
        elif self._numbers_from_zero() and train._numbers_from_zero():
            note = (
                'This split and train both number their identities from 0, as MSMT17 does, '
                'so equal numbers are not reported as shared.'
            )
            self.report.add('note', 'message', self.split, [note])
        else:
            self._warn('shared_identity', [name for name in own if name in known])

    def _numbers_from_zero(self) -> bool:
        """A folder named after the number says that it is a name; MSMT17 pads its own to four."""
        labels = set(self.labels)
        folders = {os.path.basename(os.path.dirname(name)) for name in self.names}
        return labels == set(map(str, range(len(labels)))) and not labels <= folders
