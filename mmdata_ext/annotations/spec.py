"""What a dataset is, written down as plain data."""

from __future__ import annotations

import dataclasses
import json
import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import ConfigError, DataError, check_choice, check_count
from ..storage.files import StrPath, write_text
from ..storage.stores import read_bytes
from .split_names import SPLIT_NAMES

FORMAT_VERSION = 1
SPEC_FILE = 'mmdata.json'
TASKS = ('reid', 'classification', 'separation')
MAX_SPEC_BYTES = 2**28
ADDS_NOTHING = 'it adds nothing to what is read'
"""The one reason in ``left_out`` that gets no warning."""

_JSON_TYPES: dict[str, Any] = {'str': str, 'tuple': list | tuple, 'Mapping': Mapping, 'int': int}


@dataclass(frozen=True)
class Part:
    """Some of a dataset's rows, in one format.

    Attributes:
        format: The name of its reader, such as ``'pattern'``, ``'list'`` or ``'parquet'``.
        file: The file that lists or holds the rows, from ``data_root``.
        folder: Where its patterns or listed paths start, from the spec's folder.
        patterns: Where the fields are in a path. The first that fits applies.
        split: The split of all its rows, unless a field or a column says.
        columns: Which column holds what.
        options: What else its reader needs.
    """

    format: str
    file: str = ''
    folder: str = ''
    patterns: tuple[str, ...] = ()
    split: str = ''
    columns: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.split:
            check_choice("A part's split", self.split, SPLIT_NAMES)


@dataclass(frozen=True)
class Splitting:
    """How the splits that the data lacks are made. None leaves a setting to its default.

    Attributes:
        val_share: The share for validation.
        test_share: The share for testing.
        fold: ``(k, n)`` cuts what is not for testing into n parts. Part k, from 0, is ``val``.
        group_by: Columns, or patterns of the paths, whose rows stay on one side.
        merge_val: The data's own val split is trained on.
        rule: 1 is how version 0.2 dealt out rows, which its checkpoints were trained on.
    """

    val_share: float | None = None
    test_share: float | None = None
    fold: tuple[int, int] | None = None
    group_by: tuple[str, ...] = ()
    merge_val: bool | None = None
    rule: int = 2

    def __post_init__(self) -> None:
        for what, share in (('val_share', self.val_share), ('test_share', self.test_share)):
            if share is not None and not (isinstance(share, numbers.Real) and 0 <= share < 1):
                raise ConfigError(f'{what} must be at least 0 and below 1, not {share!r}.')
        if (self.val_share or 0) + (self.test_share or 0) >= 1:
            raise ConfigError('val_share and test_share leave nothing to train on. Lower one.')
        if self.merge_val not in (True, False, None):
            raise ConfigError(f'merge_val must be True or False, not {self.merge_val!r}.')
        if self.rule not in (1, 2):
            raise ConfigError(f'The rule of splitting must be 1 or 2, not {self.rule!r}.')
        object.__setattr__(self, 'group_by', as_texts('group_by', self.group_by))
        if self.fold is not None:
            object.__setattr__(self, 'fold', _checked_fold(self.fold))

    @property
    def is_asked_for(self) -> bool:
        return bool(self.val_share or self.test_share or self.fold)

    def overridden_by(self, other: Splitting) -> Splitting:
        """These settings, with those that ``other`` states in their place."""
        return dataclasses.replace(self, **_stated(other))


@dataclass(frozen=True)
class DatasetSpec:
    """Which files make a dataset, what they say, and how it is split.

    >>> spec = DatasetSpec.load({'task': 'reid', 'parts': [
    ...     {'format': 'pattern', 'patterns': ['{split}/{identity}/*']}]})
    >>> DatasetSpec.load(spec.to_dict()) == spec
    True

    Attributes:
        task: ``'reid'``, ``'classification'`` or ``'separation'``.
        parts: Where the rows come from. With none, they are found as if there were no spec.
        folder: Where the rows' paths start, from ``data_root``.
        left_out: Files, and folders with a closing slash, that are not read, each with the reason.
        placeholders: Labels whose rows are left out.
        classes: The names of the classes or sources in order, where the rows alone do not say.
        splitting: How the splits that the data lacks are made.
        frame_step: Of tracks, only every so many frames are read.
        pixel_range: The values of black and white in images of more than 8 bits a channel.
    """

    task: str
    parts: tuple[Part, ...] = ()
    folder: str = ''
    left_out: Mapping[str, str] = field(default_factory=dict)
    placeholders: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    splitting: Splitting = field(default_factory=Splitting)
    frame_step: int | None = None
    pixel_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_choice("A spec's task", self.task, TASKS)
        if self.frame_step is not None:
            object.__setattr__(self, 'frame_step', check_count('frame_step', self.frame_step))
        if self.pixel_range is not None:
            object.__setattr__(self, 'pixel_range', _checked_range(self.pixel_range))

    @property
    def is_listed(self) -> bool:
        """Whether the labels come from annotation files, and not from the paths."""
        return any(part.file for part in self.parts)

    def replace(self, **changes: Any) -> DatasetSpec:
        return dataclasses.replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """The spec as plain JSON data. Empty settings are left out."""
        splitting = {**_stated(self.splitting), 'rule': self.splitting.rule}
        nested = {'parts': list(map(_stated, self.parts)), 'splitting': splitting}
        return json.loads(json.dumps({'version': FORMAT_VERSION, **_stated(self), **nested}))

    def save(self, path: StrPath) -> None:
        write_text(path, json.dumps(self.to_dict(), indent=2) + '\n')

    @classmethod
    def load(cls, source: DatasetSpec | Mapping[str, Any] | StrPath) -> DatasetSpec:
        """Take a spec, its dict, or the path of its JSON."""
        if isinstance(source, DatasetSpec):
            return source
        if not isinstance(source, str | os.PathLike):
            return cls._from_dict(source)
        data = read_bytes(source, 'spec', MAX_SPEC_BYTES, '"mmdata check DIR --save" writes one.')
        return cls.parse(data, source)

    @classmethod
    def parse(cls, data: bytes, source: StrPath) -> DatasetSpec:
        """Take the JSON that was read from ``source``."""
        try:
            return cls._from_dict(json.loads(data))
        except (ValueError, RecursionError) as error:
            raise DataError(
                f'{source} is not a valid spec: {str(error).rstrip(".")}. Correct it, or delete '
                'it and run "mmdata check DIR --save".'
            ) from None

    @classmethod
    def _from_dict(cls, stored: Any) -> DatasetSpec:
        if not isinstance(stored, Mapping):
            raise ConfigError(f'A spec is a dict, or the path of its JSON, not {stored!r:.80}.')
        if stored.get('version', FORMAT_VERSION) != FORMAT_VERSION:
            raise DataError(
                f'The spec has version {stored["version"]!r}, but this mmdata_ext reads '
                f'{FORMAT_VERSION}. Upgrade it.'
            )
        values = fields_of(cls, {k: v for k, v in stored.items() if k != 'version'})
        values['parts'] = tuple(Part(**fields_of(Part, part)) for part in values.get('parts', ()))
        values['splitting'] = Splitting(**fields_of(Splitting, values.get('splitting', {})))
        return cls(**values)


def as_texts(what: str, value: Any) -> tuple[str, ...]:
    """Take None, one text or several."""
    values = [value] if isinstance(value, str | int) else () if value is None else value
    is_list = isinstance(values, list | tuple | set)
    if not is_list or not all(isinstance(item, str | int) for item in values):
        raise ConfigError(f'{what} must be a text or a list of texts, not {value!r}.')
    return tuple(map(str, values))


def _stated(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass that are not at their defaults."""
    values = ((own, getattr(settings, own.name)) for own in dataclasses.fields(settings))
    return {own.name: value for own, value in values if value not in (own.default, {})}


def fields_of(kind: type, stored: Any) -> dict[str, Any]:
    """Check JSON data against the fields of a dataclass."""
    name, fields = kind.__name__, {own.name: own for own in dataclasses.fields(kind)}
    if not isinstance(stored, Mapping):
        raise ConfigError(f'A {name} must be a dict, not {stored!r:.80}.')
    values = dict(stored)
    for key, value in stored.items():
        check_choice(f'A key of a {name}', key, fields)
        declared = str(fields[key].type)
        if declared == 'tuple[str, ...]':
            values[key] = as_texts(key, value)
        elif 'None' not in declared and not isinstance(
            value, _JSON_TYPES.get(declared.partition('[')[0], Mapping)
        ):
            raise ConfigError(f'"{key}" of a {name} must be {declared}, not {value!r:.80}.')
    for key, own in fields.items():
        if own.default is own.default_factory and key not in stored:  # both are MISSING
            raise ConfigError(f'A {name} needs "{key}".')
    return values


def _checked_range(value: Any) -> tuple[float, float]:
    pair = tuple(value) if isinstance(value, list | tuple) else ()
    are_numbers = len(pair) == 2 and all(isinstance(number, numbers.Real) for number in pair)
    if not are_numbers or not -1e30 < pair[0] < pair[1] < 1e30:
        raise ConfigError(f'pixel_range must be (black, white), such as (0, 4095), not {value!r}.')
    return float(pair[0]), float(pair[1])


def _checked_fold(value: Any) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, list | tuple) else ()
    whole = len(pair) == 2 and all(isinstance(number, numbers.Integral) for number in pair)
    if not whole or not 2 <= pair[1] <= 1000 or not 0 <= pair[0] < pair[1]:
        raise ConfigError(
            f'fold must be (k, n), with n from 2 to 1000 and k from 0 to n - 1, not {value!r}.'
        )
    return int(pair[0]), int(pair[1])
