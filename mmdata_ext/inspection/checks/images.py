"""Read every image of a split, and check its labels."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...core.batch import RowsDropped, to_list
from ...core.protocols import OwnLoaders
from ...datasets import TableDataset
from ...datasets.foreign import BatchSource
from ...datasets.source import Source
from ...errors import MissingFileError
from ...visualization import Tile
from ..findings import recording
from ..samples import picture
from ..task import SplitToCheck
from .copies import SIGNATURE, find_copies
from .pixels import decode_all

# Columns whose samples are not independent, even where no group_by says so.
_GROUP_HEADING = re.compile(
    r'(group|patient|subject|participant|case|slide|wsi|lesion|encounter|sighting|sequence|seq'
    r'|video|burst)[\W_]*(id|name|no|number|column)?',
    re.IGNORECASE,
)
_NO_GROUP = {'', 'none', 'nan', 'na', 'n/a', 'unknown', '-1'}


def image_source(split: SplitToCheck) -> Source | None:
    """None for a dataset that only its own loader can read."""
    dataset = split.build()
    source = None if isinstance(dataset, OwnLoaders) else Source(dataset)
    return source if source and all(map(_holds_images, source.parts)) else None


def _holds_images(leaf: BatchSource) -> bool:
    if not isinstance(leaf, TableDataset) or 'gt_label' not in leaf.table.names:
        return False
    return 'img_path' in leaf.table.names or bool(
        {'img', 'img_path'} & leaf.get_data_info(0).keys()
    )


def _column(leaf: BatchSource, name: str, default: Any) -> np.ndarray:
    values = leaf.read_column(name)
    return np.full(len(leaf), default) if values is None else np.asarray(values)


def _names(leaf: TableDataset, prefix: str) -> list[str]:
    paths, boxes = leaf.read_column('img_path'), leaf.read_column('box')
    names = [f'{prefix}sample {row}' for row in range(len(leaf))] if paths is None else list(paths)
    for row in () if boxes is None else np.flatnonzero(~np.isnan(boxes).all(1)):
        names[row] += f' [{" ".join(f"{edge:g}" for edge in boxes[row])}]'
    return names


class _Image(NamedTuple):
    survey: ImageSurvey
    row: int

    @property
    def name(self) -> str:
        return self.survey.names[self.row]

    @property
    def label(self) -> str:
        return self.survey.labels[self.row]

    def tile(self) -> Tile:
        row = self.row
        for leaf in self.survey.leaves:
            if row < len(leaf):
                break
            row -= len(leaf)
        return Tile(picture(leaf, row), f'{self.survey.split.name}: {self.label}\n{self.name}')


class ImageSurvey:
    """The labelled images of one split, as columns. What a wrapper repeats is counted once."""

    def __init__(self, split: SplitToCheck, source: Source) -> None:
        self.split, self.leaves = split, source.parts
        self.names: list[str] = []
        self.hashes: list[tuple[bytes, int] | None] = []
        self._unlike: list[tuple[TableDataset, np.ndarray]] = []
        # For each different picture: its first row, and its signature.
        self._pictures: dict[bytes, int] = {}
        self._signatures = np.empty(0, SIGNATURE)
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
        # One number may be two labels in two joined sets, and one class two numbers.
        rows = slice(None) if source.positions is None else source.positions
        self.ids[rows] = source.column(
            'class_index' if source.traits.has_identities else 'gt_label'
        )
        self._is_own = np.ones(len(self.ids), bool)

    def column(self, name: str, default: Any) -> np.ndarray:
        return np.concatenate([_column(leaf, name, default) for leaf in self.leaves])

    def _read(self, leaf: TableDataset, prefix: str) -> None:
        names, turns = _names(leaf, prefix), _column(leaf, 'orientation', 0).tolist()
        rows = decoded_as = np.arange(len(leaf))
        if any(turns):  # one file serves several rows
            _, rows, decoded_as = np.unique(names, return_index=True, return_inverse=True)
        hashes, signatures, errors = decode_all(leaf, rows, self.split.name)
        severity = 'warning' if leaf.skip_broken and len(errors) < len(rows) else 'error'
        for kind, missing in (('missing', True), ('undecodable', False)):
            items = [str(e) for e in errors if isinstance(e, MissingFileError) == missing]
            self.split.add(severity, kind, items)
        new = []
        for at, (row, found) in enumerate(zip(rows.tolist(), hashes)):
            if found and found not in self._pictures:
                self._pictures[found] = len(self.names) + row
                new.append(at)
        self._signatures = np.concatenate([self._signatures, signatures[new]])
        unlike = np.unique(signatures['size'][new], return_index=True, axis=0)[1]
        self._unlike.append((leaf, rows[new][unlike[:4]]))
        self.names += [f'{n} (orientation {t})' if t else n for n, t in zip(names, turns)]
        each = (hashes[at] for at in decoded_as.tolist())
        self.hashes += [(found, turn) if found else None for found, turn in zip(each, turns)]

    def set_aside(self, rows: np.ndarray) -> None:
        """Leave out of ``check_overlap`` the rows that are another split's on purpose."""
        self._is_own[rows] = False
        self.hashes = [found if own else None for found, own in zip(self.hashes, self._is_own)]
        row_of = {found[0]: row for row, found in enumerate(self.hashes) if found}
        self._signatures = self._signatures[[found in row_of for found in self._pictures]]
        self._pictures = {found: row_of[found] for found in self._pictures if found in row_of}

    def _groups(self) -> list[str]:
        """Each group, after its column's heading."""
        found: dict[str, None] = {}
        parts = np.split(self._is_own, np.cumsum([len(leaf) for leaf in self.leaves]))
        for leaf, is_own in zip(self.leaves, parts):
            assert isinstance(leaf, TableDataset)
            usual = filter(_GROUP_HEADING.fullmatch, leaf.table.names)
            for heading in ['group'] if 'group' in leaf.table.names else usual:
                values = map(str, itertools.compress(to_list(leaf.read_column(heading)), is_own))
                name = heading.removesuffix('_column')
                found |= {f'{name} {v}': None for v in values if v.lower() not in _NO_GROUP}
        return list(found)

    def balance(self) -> dict[str, int]:
        _, first, sizes = np.unique(self.ids, return_index=True, return_counts=True)
        balance: dict[str, int] = {}
        for row, size in zip(first.tolist(), sizes.tolist()):
            name = self.labels[row]
            balance[f'{name} (#{self.ids[row]})' if name in balance else name] = size
        return balance

    def _warn(self, kind: str, items: Iterable[str]) -> None:
        self.split.add('warning', kind, items)

    def try_mixed_sizes(self) -> None:
        """Put images of different sizes into one batch, as a job would sooner or later."""
        for leaf, rows in self._unlike:
            # A transform may filter.
            with recording(self.split.report, self.split.name), contextlib.suppress(RowsDropped):
                if len(rows) > 1:
                    leaf.read_batch(rows, rows.astype(np.uint64))

    def check_overlap(self) -> None:
        """List the images and groups that occur twice: here, or here and in an earlier split."""
        others = []
        for name, other in self.split.earlier.items():
            if not isinstance(other, ImageSurvey):
                continue
            if name != 'train' and other._pictures.keys() == self._pictures.keys():
                self.split.add('note', 'message', [f'It has the same images as {name}.'])
            else:
                others.append(other)
        self._check_identical()
        for other in others:
            self._check_shared(other)
        self._check_copies(others)

    def _check_identical(self) -> None:
        groups = collections.defaultdict(list)
        for row in np.flatnonzero(self.readable & self._is_own).tolist():
            groups[self.hashes[row]].append(row)
        same, conflicting = [], []
        for rows in (rows for rows in groups.values() if len(rows) > 1):
            if len(set(self.ids[rows])) > 1:
                conflicting.append(' = '.join(f'{self.names[r]} ({self.labels[r]})' for r in rows))
            elif not self._is_ignored_copy(rows):
                same.append(' = '.join(self.names[row] for row in rows))
            else:
                continue
            self._show(_Image(self, rows[0]), _Image(self, rows[1]))
        self._warn('duplicate', same)
        self._warn('conflicting_labels', conflicting)

    def _check_shared(self, other: ImageSurvey) -> None:
        seen = {found: row for row, found in enumerate(other.hashes) if found}
        pairs = [
            (_Image(self, row), _Image(other, seen[found]))
            for row, found in enumerate(self.hashes)
            if found in seen
        ]
        self._list('leaked', '=', pairs)
        known = set(other._groups())
        shared = (group for group in self._groups() if group in known)
        self._warn('shared_group', (f'{group}: also in {other.split.name}' for group in shared))

    def _check_copies(self, others: list[ImageSurvey]) -> None:
        surveys = [*others, self]
        images = [_Image(s, row) for s in surveys for row in s._pictures.values()]
        originals = find_copies(np.concatenate([survey._signatures for survey in surveys]))
        start = len(images) - len(self._pictures)
        pairs = [
            (images[at], images[originals[at]])
            for at, found in enumerate(self._pictures, start)
            if originals[at] >= 0 and not any(found in other._pictures for other in others)
        ]
        self._list('near_duplicate', '~', [p for p in pairs if p[1].survey is self])
        self._list('leaked_near_duplicate', '~', [p for p in pairs if p[1].survey is not self])

    def _list(self, kind: str, sign: str, pairs: list[tuple[_Image, _Image]]) -> None:
        items, expected = [], ('train', self.split.name)
        for pair in pairs:
            differ = pair[0].label != pair[1].label
            names = (image.name + f' ({image.label})' * differ for image in pair)
            place = pair[1].survey.split.name
            items.append(f' {sign} '.join(names) + f' (in {place})' * (place not in expected))
            self._show(*pair)
        self._warn(kind, items)

    def _show(self, *images: _Image) -> None:
        self.split.report.pairs.append(functools.partial(map, _Image.tile, images))

    def compare_with(self, train: Any) -> None:
        known = set(train.labels)
        self._warn('unseen_class', [name for name in self.labels if name not in known])
        meanings = collections.defaultdict(set)
        for number, name in train._named_labels():
            meanings[number].add(name)
        self._warn(
            'shifted_label',
            (
                f'label {number} is {name} here, and {min(meanings[number])} in train'
                for number, name in self._named_labels()
                if name not in meanings.get(number, [name])
            ),
        )

    def _named_labels(self) -> list[tuple[int, str]]:
        pairs = sorted(set(zip(self.ids.tolist(), self.labels)))
        return [(number, name) for number, name in pairs if name != str(number)]

    def _is_ignored_copy(self, rows: list[int]) -> bool:
        return False
