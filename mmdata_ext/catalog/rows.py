"""What the catalog is asked for, and the rows that it gives."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import DataError, MMDataError
from .splits import SplitPlan

NO_CAMERA = -1
EVALUATION_SPLITS = ('test', 'query', 'gallery')

# What the catalog, the datasets and the transforms put in a batch.
_TAKEN_NAMES = re.compile(
    r'split|box|is_query|is_gallery|group|shard|camera|identity|class_index|sample_idx|inputs|'
    r'data_samples|orientation|channel_order|img(_\w+)?|gt_\w+|\w+_shape|scale(_factor)?|flip\w*'
)


def free_name(name: str) -> str:
    """The name of a kept column. A list's own ``orientation`` must not turn the pixels."""
    return f'{name}_column' if _TAKEN_NAMES.fullmatch(name) else name


@dataclass
class Coded:
    """A column of repeated texts: row i holds ``texts[codes[i]]``."""

    codes: np.ndarray
    texts: list[str]

    @classmethod
    def of(cls, texts: Iterable[str]) -> Coded:
        coder = Coder()
        coder.extend(texts)
        return coder.finish()

    @classmethod
    def filled(cls, text: str, count: int) -> Coded:
        return cls(np.zeros(count, np.int64), [text])

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Coded:
        return Coded(self.codes[rows], self.texts)

    def tolist(self) -> list[str]:
        return list(map(self.texts.__getitem__, self.codes.tolist()))

    def compact(self) -> Coded:
        """Without the texts that no row holds."""
        is_used = np.bincount(self.codes, minlength=len(self.texts)) > 0
        texts = list(itertools.compress(self.texts, is_used))
        return Coded((np.cumsum(is_used) - 1)[self.codes], texts)

    def renamed(self, rename: Callable[[str], str]) -> Coded:
        """Texts that get the same name become one."""
        names = Coded.of(map(rename, self.texts))
        return names[self.codes]

    def mapped(self, function: Callable[[str], Any], dtype: type = bool) -> np.ndarray:
        return np.array(list(map(function, self.texts)), dtype)[self.codes]

    def is_in(self, *texts: str) -> np.ndarray:
        return self.mapped(texts.__contains__)


class Coder:
    """Builds a :class:`Coded` in pieces. Texts are numbered as they first appear."""

    def __init__(self) -> None:
        self._first_rows: dict[str, int] = {}
        self._pieces = [np.empty(0, np.int64)]
        self._count = 0

    def extend(self, texts: Iterable[str]) -> None:
        firsts = map(self._first_rows.setdefault, texts, itertools.count(self._count))
        self._pieces.append(np.fromiter(firsts, np.int64))
        self._count += len(self._pieces[-1])

    def finish(self) -> Coded:
        firsts = np.concatenate(self._pieces)
        code_at = np.cumsum(firsts == np.arange(len(firsts))) - 1
        return Coded(code_at[firsts], list(self._first_rows))


def determines(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether rows with the same code on the left always have the same code on the right."""
    partner = np.zeros(left.max(initial=0) + 1, np.int64)
    partner[left] = right
    return bool((partner[left] == right).all())


@dataclass
class Annotations:
    """Labelled images. ``names`` are the labels in order, when they are not numbers.

    ``columns`` holds what else is known of each row, such as ``box`` or a list's other columns.
    """

    paths: list[str]
    identities: np.ndarray
    cameras: np.ndarray
    names: list[str] | None = None
    columns: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, paths: list[str], labels: Coded, cameras: np.ndarray | None = None, **columns: Any
    ) -> Annotations:
        cameras = np.full(len(paths), NO_CAMERA) if cameras is None else cameras
        return cls(paths, labels.codes, cameras, labels.texts, columns)

    @property
    def labels(self) -> Coded:
        assert self.names is not None
        return Coded(self.identities, self.names)


def select(listing: Annotations, chosen: np.ndarray) -> Annotations:
    """The rows that a mask or an array of row numbers picks."""
    rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
    return Annotations(
        list(map(listing.paths.__getitem__, rows.tolist())),
        listing.identities[rows],
        listing.cameras[rows],
        listing.names,
        {name: column[rows] for name, column in listing.columns.items()},
    )


def join(listings: Sequence[Annotations]) -> Annotations:
    """One after the other. Labels with the same name are one label."""
    first = listings[0]
    if len(listings) == 1:
        return first
    identities, names = np.concatenate([part.identities for part in listings]), first.names
    if any(part.names != names for part in listings) and all(part.names for part in listings):
        labels = _concatenate([part.labels for part in listings])
        identities, names = labels.codes, labels.texts
    columns = {}
    for name in dict.fromkeys(name for part in listings for name in part.columns):
        like = next(part.columns[name] for part in listings if name in part.columns)
        columns[name] = _concatenate(
            [part.columns.get(name, _blank(like, len(part.paths))) for part in listings]
        )
    paths = [path for part in listings for path in part.paths]
    cameras = np.concatenate([part.cameras for part in listings])
    return Annotations(paths, identities, cameras, names, columns)


def _blank(like: Any, count: int) -> Any:
    if isinstance(like, Coded):
        return Coded.filled('', count)
    return np.full((count, *like.shape[1:]), np.nan if like.dtype.kind == 'f' else 0, like.dtype)


def _concatenate(parts: list[Any]) -> Any:
    if not isinstance(parts[0], Coded):
        return np.concatenate(parts)
    starts = np.cumsum([0, *(len(part.texts) for part in parts)])
    codes = np.concatenate([part.codes + start for part, start in zip(parts, starts)])
    return Coded.of(text for part in parts for text in part.texts)[codes]


@dataclass(frozen=True)
class Request:
    """A dataset's arguments, as far as they decide its rows.

    Attributes:
        folder: ``data_root`` with any ``data_prefix``.
        of_identities: The labels are identities, not classes.
        has_prefix: A ``data_prefix`` is part of ``folder``.
        with_label: False reads images that have no labels.
    """

    folder: str
    of_identities: bool = True
    ann_file: str = ''
    layout: str | Sequence[str] | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    placeholders: Sequence[str] = ()
    group_by: Sequence[str] = ()
    plan: SplitPlan = field(default_factory=SplitPlan)
    merge_val: bool | None = None
    has_prefix: bool = False
    with_label: bool = True

    @property
    def label(self) -> str:
        """What patterns and ``columns`` call the label."""
        return 'identity' if self.of_identities else 'label'


@dataclass
class Reading:
    """One way to read a folder or a list: the rows of all its splits.

    Attributes:
        folder: Where the paths start.
        rows: Their labels are names. The column ``split`` is there if the data gives one.
        label_heading: The column of a list that the labels come from.
        how: What was recognised, for the log.
        arguments: The dataset arguments that choose this reading outright.
        notes: For the same line of the log.
        problems: Why a split cannot be read. It is an error only when that split is asked for.
        unlabelled: Why a split that is there was left out.
        is_listed: The rows come from lists.
        merges_val: Its usual protocol trains on ``val`` too.
        classes: The order of the classes, if the data gives one.
        label_heading: The column of a list that the labels come from.
    """

    folder: str
    rows: Annotations
    how: str
    arguments: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: dict[str, MMDataError] = field(default_factory=dict)
    unlabelled: dict[str, str] = field(default_factory=dict)
    is_listed: bool = False
    merges_val: bool = False
    classes: list[str] | None = None
    label_heading: str = ''


def as_arguments(arguments: Mapping[str, Any]) -> str:
    return ', '.join(f'{name}={value!r}' for name, value in arguments.items())


class Ambiguous(DataError):
    """A folder can be read in several ways."""

    @classmethod
    def between(cls, folder: str, choices: Iterable[tuple[str, Mapping[str, Any]]]) -> Ambiguous:
        lines = [f'\n  {as_arguments(arguments)}  for {how}' for how, arguments in choices]
        return cls(
            f'{folder} can be read in several ways. Give the dataset one of:{"".join(lines)}'
        )


def some_of(names: Iterable[str], most: int = 5) -> str:
    """Names for a message, which stays short however many there are."""
    names = list(names)
    shown = ', '.join(f'"{name[:80]}"' for name in names[:most])
    return shown + (f' and {len(names) - most:,} more' if len(names) > most else '')
