"""What the formats that hold images and labels in one file have in common."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...catalog import headings
from ...catalog.labels import camera_number
from ...catalog.rows import NO_CAMERA, Annotations, Coded, Reading, Request, join, some_of
from ...core.batch import Batch
from ...core.table import Table
from ...detect.split_words import splits_mentioned
from ...errors import ConfigError, DataError, MMDataError, suggest
from ...storage import paths
from ...storage.storage import Storage

ROLES = ('path', 'label', 'identity', 'camera')
_KEYS = {'image': ('path',), 'label': ('label', 'identity'), 'camera': ('camera',)}
_SHORT_LABELS = ('cls', 'y')
_IMAGE_NAMES = ('image', 'images', 'img', 'imgs', 'x', 'data', 'photo', 'photos')


class Part(NamedTuple):
    """Rows of one split. ``name`` is their file, or array, which may say the split.

    ``classes`` is given where the file states the names and the order of its classes.
    """

    name: str
    paths: list[str]
    labels: Coded | None
    cameras: Coded | None = None
    classes: list[str] | None = None


def as_coded(values: np.ndarray | Sequence[Any]) -> Coded:
    """Numbers and bytes as the texts that a list would hold. A missing value is empty."""
    if isinstance(values, np.ndarray) and not values.dtype.hasobject:
        distinct, codes = np.unique(values, return_inverse=True)
        return Coded.of(map(as_text, distinct.tolist()))[codes]
    return Coded.of(map(as_text, values))


def as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors='replace').strip()
    if value is None or value != value:
        return ''
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if is_whole else value).strip()


def split_of(name: str) -> str:
    """The split that the innermost name on a path mentions, or ``''``."""
    for word in reversed(name.split('/')):
        if len(found := splits_mentioned(word)) == 1:
            return found[0]
    return ''


class PackedSource(abc.ABC):
    """Gives a dataset its rows, and then stands in for its ``Storage``.

    Args:
        storage: Open on ``root``.
        root: The absolute path of the folder that ``files`` are relative to.
    """

    LAYOUT: str
    """The value of ``layout`` that asks for this format."""
    TITLE: str
    SUFFIXES: tuple[str, ...]

    def __init__(self, storage: Storage, root: str, files: list[str], request: Request) -> None:
        for role in request.columns:
            if role not in ROLES:
                raise ConfigError(
                    f'columns cannot name "{role}" here, only image, label and camera.'
                )
        self.storage, self.root, self.files, self.request = storage, root, files, request

    @abc.abstractmethod
    def read_parts(self) -> Iterable[Part]: ...

    @abc.abstractmethod
    def attach_bytes(self, batch: Batch) -> None: ...

    @abc.abstractmethod
    def expect_rows(self, table: Table, rows: np.ndarray, window: int | None = None) -> None: ...

    @abc.abstractmethod
    def shards_of(self, table: Table) -> np.ndarray | None: ...

    def rows_ahead(self) -> int | None:
        return self.storage.rows_ahead()

    def whole(self, name: str) -> str:
        return paths.join(self.root, name)

    def choose(self, role: str, names: Sequence[str], where: str) -> str | None:
        """The one that ``columns`` gives, else the only one that fits. Only a camera may lack."""
        given, request = self.request.columns, self.request
        if role == 'label' and not request.with_label:
            return None
        said = request.label if role == 'label' else role
        for key in _KEYS[role]:
            if key in given:
                if given[key] in names or (given[key] is None and role == 'camera'):
                    return given[key]
                raise ConfigError(
                    f'{where} has no "{given[key]}". {suggest(str(given[key]), names)}'
                )
        found = self._likely(role, names)
        if len(found) > 1:
            raise DataError(f'{where}: {headings.which_one(said, found)}')
        if not found and role != 'camera':
            advice = f'Name it with columns=dict({said}=...), among {some_of(names, 10)}.'
            raise DataError(f'{where}: found no {said}. {advice if names else ""}'.strip())
        return found[0] if found else None

    def _likely(self, role: str, names: Sequence[str]) -> list[str]:
        if role == 'image':
            return [name for name in names if headings.key(name) in _IMAGE_NAMES] or list(names)
        of_identities = self.request.of_identities
        if role == 'camera':
            return [
                n for n in names if of_identities and headings.CAMERA.fullmatch(headings.key(n))
            ]
        forms = headings.IDENTITY if of_identities else headings.CLASS
        keys = {name: headings.key(name) for name in names}
        # A bare "id" or "name" in these formats is nearly always the sample's own.
        usual = {name: key for name, key in keys.items() if key not in ('id', 'name')}
        ranked = [
            [name for name in names if name == 'cls'],
            *([n for n, key in usual.items() if form.fullmatch(key)] for form in forms),
            [n for n, key in usual.items() if key in _SHORT_LABELS or 'label' in key],
        ]
        return next(filter(None, ranked), [])

    def reading(self) -> Reading:
        parts = [part for part in self.read_parts() if part.paths]
        if not parts:
            raise DataError(f'The {self.TITLE} in {self.root} hold no images.')
        splits = [split_of(part.name) for part in parts]
        if any(splits) and not all(splits):
            raise DataError(
                f'{self.root}: the name "{parts[splits.index("")].name}" says no split, though '
                'others do. Rename it, or pick files with a pattern in data_root, like "train-*".'
            )
        problems: dict[str, MMDataError] = {}
        for part, split in zip(parts, splits):
            if (problem := self._lack_of_labels(part)) is not None:
                if set(splits) == {split} or split == 'train':
                    raise problem
                problems[split] = problem  # published test splits often withhold their labels
        listings = [
            _rows_of(part, split) for part, split in zip(parts, splits) if split not in problems
        ]
        orders = {tuple(part.classes) for part in parts if part.classes}
        if len(orders) > 1:
            raise DataError(
                f'The {self.TITLE} in {self.root} name different classes. Choose those of one set '
                'in data_root.'
            )
        how, arguments = f'{len(self.files):,} {self.TITLE}', {'layout': self.LAYOUT}
        if not listings:
            raise next(iter(problems.values()))
        return Reading(
            self.root,
            join(listings),
            how,
            arguments,
            problems=problems,
            is_listed=True,
            classes=list(orders.pop()) if orders else None,
        )

    def _lack_of_labels(self, part: Part) -> MMDataError | None:
        if not self.request.with_label:
            return None
        labels = part.labels or Coded.filled('', len(part.paths))
        lacks = labels.is_in('', *['-1'] * (not self.request.of_identities))
        if not lacks.any():
            return None
        return DataError(
            f'{self.whole(part.name)}: {lacks.sum():,} of {len(lacks):,} images have no label, '
            f'such as {part.paths[int(lacks.argmax())]}. Choose another split, or another '
            'label with columns=.'
        )


def _rows_of(part: Part, split: str) -> Annotations:
    count = len(part.paths)
    cameras = None if part.cameras is None else part.cameras.mapped(_camera, int)
    columns = {'split': Coded.filled(split, count)} if split else {}
    return Annotations.of(part.paths, part.labels or Coded.filled('', count), cameras, **columns)


def _camera(name: str) -> int:
    return camera_number(name) if name else NO_CAMERA
