"""Read every image of a split, and check its labels."""

from __future__ import annotations

import collections
import contextlib
import functools
import re
from typing import Any, NamedTuple

import numpy as np

from ...core.batch import RowsDropped
from ...core.protocols import OwnLoaders
from ...datasets import TableDataset
from ...datasets.source import Source
from ...errors import MissingFileError
from ...visualization import Tile
from ..findings import recording
from ..samples import picture
from ..task import SplitToCheck
from .copies import find_copies
from .pixels import decode_all

# Columns whose samples are not independent, even where no group_by says so.
_GROUP_HEADING = re.compile(
    r'(group|patient|subject|participant|case|slide|wsi|lesion|encounter|sighting|sequence|seq'
    r'|video|burst)[\W_]*(id|name|no|number|column)?',
    re.IGNORECASE,
)
_NO_GROUP = {'', 'none', 'nan', 'na', 'n/a', 'unknown', '-1'}


def image_source(split: SplitToCheck) -> Source | None:
    """None for a dataset that holds no labelled images, or that only its own loader can read."""
    dataset = split.build()
    source = None if isinstance(dataset, OwnLoaders) else Source(dataset)
    return source if source and all(map(_holds_images, source.parts)) else None


def _holds_images(part: Any) -> bool:
    names = {*part.table.names} if isinstance(part, TableDataset) else set()
    if 'gt_label' not in names:
        return False
    return 'img_path' in names or bool(part.get_data_info(0).keys() & {'img', 'img_path'})


def _column(part: TableDataset, name: str, default: Any) -> np.ndarray:
    values = part.read_column(name)
    return np.full(len(part), default) if values is None else np.asarray(values)


def _names(part: TableDataset, prefix: str) -> list[str]:
    paths, boxes = part.read_column('img_path'), part.read_column('box')
    names = [f'{prefix}sample {row}' for row in range(len(part))] if paths is None else list(paths)
    for row in () if boxes is None else np.flatnonzero(~np.isnan(boxes).all(1)):
        names[row] += f' [{" ".join(f"{edge:g}" for edge in boxes[row])}]'
    return names


class Image(NamedTuple):
    """One row of a split. ``content`` is a hash of its pixels, or None if it cannot be read."""

    split: str
    part: TableDataset
    row: int
    name: str
    label: str
    content: bytes | None
    turn: int

    def tile(self) -> Tile:
        return Tile(picture(self.part, self.row), f'{self.split}: {self.label}\n{self.name}')


class ImageSurvey:
    """The labelled images of one split. What a wrapper repeats is counted once.

    Attributes:
        ids: Each image's label as the model gets it.
        is_own: False for the images that are another split's on purpose.
    """

    def __init__(self, split: SplitToCheck, source: Source) -> None:
        self.split = split
        self.parts: list[Any] = source.parts
        self.images: list[Image] = []
        self._signatures = np.concatenate([self._read(at) for at in range(len(self.parts))])
        self.readable = np.array([image.content is not None for image in self.images])
        self.is_own = np.ones(len(self.images), bool)
        self.labels, self.ids = [image.label for image in self.images], self.column('gt_label', 0)
        # One number may be two labels in two joined sets, and one class two numbers.
        numbers = source.column('class_index' if source.traits.has_identities else 'gt_label')
        self.ids[slice(None) if source.positions is None else source.positions] = numbers

    def column(self, name: str, default: Any) -> np.ndarray:
        return np.concatenate([_column(part, name, default) for part in self.parts])

    def _read(self, number: int) -> np.ndarray:
        """Add one part's images, list those that cannot be read, and return the signatures."""
        part, split = self.parts[number], self.split.name
        names = _names(part, f'{split} ' + f'set {number} ' * (len(self.parts) > 1))
        turns, rows = _column(part, 'orientation', 0).tolist(), np.arange(len(part))
        decoded_as = rows
        if any(turns):  # one file serves several rows
            _, rows, decoded_as = np.unique(names, return_index=True, return_inverse=True)
        hashes, signatures, errors = decode_all(part, rows, split)
        severity = 'warning' if part.skip_broken and len(errors) < len(rows) else 'error'
        for kind, missing in (('missing', True), ('undecodable', False)):
            items = [str(e) for e in errors if isinstance(e, MissingFileError) == missing]
            self.split.add(severity, kind, items)
        labels = map(part.name_of_label, _column(part, 'gt_label', 0).tolist())
        for row, (name, label, at, turn) in enumerate(zip(names, labels, decoded_as, turns)):
            shown = f'{name} (orientation {turn})' if turn else name
            self.images.append(Image(split, part, row, shown, label, hashes[at], turn))
        return signatures[decoded_as]

    def balance(self) -> dict[str, int]:
        _, first, sizes = np.unique(self.ids, return_index=True, return_counts=True)
        balance: dict[str, int] = {}
        for row, size in zip(first.tolist(), sizes.tolist()):
            name = self.labels[row]
            balance[f'{name} (#{self.ids[row]})' if name in balance else name] = size
        return balance

    def try_mixed_sizes(self) -> None:
        """Put images of different sizes into one batch, as a job would sooner or later."""
        for part in self.parts:
            own = np.flatnonzero([image.part is part for image in self.images] & self.readable)
            unlike = own[np.unique(self._signatures['size'][own], return_index=True, axis=0)[1][:4]]
            rows = np.array([self.images[at].row for at in unlike])
            # A transform may filter.
            with recording(self.split.report, self.split.name), contextlib.suppress(RowsDropped):
                if len(rows) > 1:
                    part.read_batch(rows, rows.astype(np.uint64))

    @functools.cached_property
    def _identical(self) -> dict[tuple[bytes | None, int], list[int]]:
        """The own, readable rows of each different picture in each orientation."""
        rows = collections.defaultdict(list)
        for row in np.flatnonzero(self.readable & self.is_own).tolist():
            rows[self.images[row].content, self.images[row].turn].append(row)
        return dict(rows)

    @functools.cached_property
    def _pictures(self) -> dict[bytes | None, int]:
        """One row of each different picture."""
        first: dict[bytes | None, int] = {}
        for (content, _), rows in self._identical.items():
            first.setdefault(content, rows[0])
        return first

    @functools.cached_property
    def _groups(self) -> list[str]:
        """Each group, after its column's heading."""
        names = {name for part in self.parts for name in part.table.names}
        names -= {'sequence'} if 'encounter' in names else set()  # tracks are split, not videos
        found: list[str] = []
        for heading in {'group'} & names or sorted(filter(_GROUP_HEADING.fullmatch, names)):
            values = dict.fromkeys(map(str, self.column(heading, '')[self.is_own].tolist()))
            name = heading.removesuffix('_column')
            found += [f'{name} {value}' for value in values if value.lower() not in _NO_GROUP]
        return found

    def check_overlap(self) -> None:
        """List the images and groups that occur twice: here, or here and in an earlier split."""
        twins = []
        for rows in (rows for rows in self._identical.values() if len(rows) > 1):
            differ = len(set(self.ids[rows])) > 1
            if differ or not self._is_ignored_copy(rows):
                twins.append((differ, [self.images[row] for row in rows]))
        self._list('duplicate', '=', [images for differ, images in twins if not differ])
        self._list('conflicting_labels', '=', [images for differ, images in twins if differ])
        others = []
        for name, other in self.split.earlier.items():
            if not isinstance(other, ImageSurvey):
                continue
            if name != 'train' and other._pictures.keys() == self._pictures.keys():
                self.split.add('note', 'message', [f'It has the same images as {name}.'])
                continue
            others.append(other)
            both = [(rows, other._identical.get(key)) for key, rows in self._identical.items()]
            pairs = [[self.images[r], other.images[b[0]]] for a, b in both if b for r in a]
            self._list('leaked', '=', pairs)
            shared = filter(set(other._groups).__contains__, self._groups)
            self.split.add('warning', 'shared_group', (f'{g}: also in {name}' for g in shared))
        self._check_copies(others)

    def _check_copies(self, others: list[ImageSurvey]) -> None:
        rows = {survey: list(survey._pictures.values()) for survey in (*others, self)}
        images = [survey.images[row] for survey in rows for row in rows[survey]]
        originals = find_copies(np.concatenate([s._signatures[rows[s]] for s in rows]))
        pairs = [
            [image, images[original]]
            for image, original in zip(images, originals.tolist())
            if original >= 0 and image.split == self.split.name
            if not any(image.content in other._pictures for other in others)
        ]
        self._list('near_duplicate', '~', [p for p in pairs if p[0].split == p[1].split])
        self._list('leaked_near_duplicate', '~', [p for p in pairs if p[0].split != p[1].split])

    def _list(self, kind: str, sign: str, alike: list[list[Image]]) -> None:
        items = []
        for images in alike:
            differ, place = len({image.label for image in images}) > 1, images[1].split
            is_track = {'frame', 'encounter'} <= {*images[0].part.table.names}
            if is_track and not differ and place == images[0].split:
                continue  # the frames of one track are alike by nature
            text = f' {sign} '.join(image.name + f' ({image.label})' * differ for image in images)
            items.append(text + f' (in {place})' * (place not in ('train', self.split.name)))
            self.split.report.pairs.append(functools.partial(map, Image.tile, images[:2]))
        self.split.add('warning', kind, items)

    def compare_with(self, train: Any) -> None:
        self.split.add('warning', 'unseen_class', sorted({*self.labels} - {*train.labels}))
        own, trained = (
            {(n, name) for n, name in zip(s.ids.tolist(), s.labels) if name != str(n)}
            for s in (self, train)
        )
        meanings = dict(sorted(trained))
        shifted = ((number, name) for number, name in sorted(own - trained) if number in meanings)
        items = (f'label {n} is {name} here, and {meanings[n]} in train' for n, name in shifted)
        self.split.add('warning', 'shifted_label', items)

    def _is_ignored_copy(self, rows: list[int]) -> bool:
        return False
