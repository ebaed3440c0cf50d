"""Read one sequence in MOTChallenge's format: frame, track, left, top, width, height, and more.

The part's ``folder`` is a folder of numbered frames, or a video. Its options are ``sequence`` (the
name), ``size`` (a frame's width and height), ``first_frame`` (the first's number in the list),
``classes`` (the name of each class that is read, by its number) and ``min_visibility``.
"""

from __future__ import annotations

import contextlib
import re
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...codecs.video import is_video_name
from ...core.columns import Categorical
from ...core.table import Table
from ...errors import ConfigError, DataError, check_probability
from ...storage.text import read_lines
from ..index import FileIndex, as_folder
from ..spec import DatasetSpec, Part, fields_of

FRAME, TRACK, FLAG, CLASS, VISIBILITY, LINE, WIDTH = 0, 1, 6, 7, 8, 9, 10
_MOST_FIELDS, _LARGEST = 16, 2**31
_EXPECTED = 'Expected "<frame>,<track>,<left>,<top>,<width>,<height>,...", all numbers.'
_NUMBERED = re.compile(r'(\d{1,18})\D*\.\w+$')
_HEADER = re.compile(
    r'(?i)\W*frame\w*\W+\w*(id|track)\W+\w*(x|left)\w*\W+\w*(y|top)\w*\W+\w*w(idth)?\W+\w*h(eight)?\b'
)


@dataclass(frozen=True)
class _Options:
    sequence: str = ''
    size: tuple[float, float] = (np.inf, np.inf)
    first_frame: int = 1
    classes: Mapping[str, str] = field(default_factory=dict)
    min_visibility: float | None = 0

    def __post_init__(self) -> None:
        check_probability('min_visibility', self.min_visibility)
        if list(map(type, self.size)) not in ([int, int], [float, float]):
            raise ConfigError(f'size must be [width, height], not {self.size!r:.80}.')


def numbers_in(line: str) -> list[float] | None:
    """A row's numbers: none for a blank line, a comment or a header. None if it is no row."""
    line = line.replace('"', '').strip(' \t\r,;')
    with contextlib.suppress(ValueError):
        fields = re.split(r'\s*(?:;|,\s)\s*|\s+', line)  # a comma within one is a decimal comma
        if len(fields) < 6:
            fields = re.split(r'\s*[,;]\s*|\s+', line)
        if 6 <= len(fields) <= _MOST_FIELDS:
            return [float(own.replace(',', '.')) for own in fields]
    return [] if line[:1] in ('', '#') or _HEADER.match(line[:200]) else None


def read_numbers(index: FileIndex, file: str) -> np.ndarray:
    """Each row's first nine numbers, with -1 for those it lacks; its line; and their count."""
    if (key := (path := index.whole(file), 'mot')) not in index.parsed:
        values = array('d')
        for number, line in enumerate(read_lines(path), 1):
            if (row := numbers_in(line)) is None:
                raise DataError(f'{path}, line {number}: cannot read "{line[:80]}". {_EXPECTED}')
            values.extend([*(row + [-1] * 3)[:9], number, len(row)] if row else ())
        rows = np.array(values).reshape(-1, WIDTH + 1)
        _refuse(
            path,
            rows,
            rows[:, WIDTH] != rows[:1, WIDTH],
            'its fields are not as many as the first row has',
        )
        _refuse(path, rows, ~(abs(rows[:, :6]) < _LARGEST).all(1), 'a number is too large, or NaN')
        is_odd = (rows[:, :2] % 1).any(1) | (rows[:, FRAME] < 0)
        _refuse(path, rows, is_odd, 'the frame or the track is not a whole number')
        index.parsed[key] = rows
    return index.parsed[key]


def _refuse(path: str, rows: np.ndarray, is_wrong: Any, problem: str) -> None:
    if is_wrong.any():
        raise DataError(f'{path}, line {rows[is_wrong][0, LINE]:.0f}: {problem}. {_EXPECTED}')


def numbered_frames(index: FileIndex, folder: str) -> dict[int, str]:
    """A folder's images by the last number in their names. Empty if two share one."""
    found = list(filter(None, map(_NUMBERED.search, index.images(folder))))
    frames = {int(own[1]): own.string for own in found}
    return frames if len(frames) == len(found) else {}


def boxes_and_omissions(part: Part, index: FileIndex) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each row's corners from 0, and the rows that are not read, by the reason."""
    rows, options = read_numbers(index, part.file), _Options(**fields_of(_Options, part.options))
    starts = rows[:, 2:4] - 1
    ends = rows[:, 4:6] + (-1 if part.columns.get('corners') else starts)
    classes = [int(number) for number in options.classes if str(number).isdecimal()]
    visibility = rows[:, VISIBILITY]
    return np.c_[starts, ends].astype(np.float32), {
        'in no track': rows[:, TRACK] < 0,
        'flagged to be ignored': rows[:, FLAG] == 0,
        'of other classes': ~np.isin(rows[:, CLASS], classes) & bool(classes),
        'mostly hidden': (visibility >= 0) & (visibility < options.min_visibility),
        'outside the frame': (np.minimum(ends, options.size) - starts.clip(0) < 1).any(1),
    }


def read_mot(part: Part, spec: DatasetSpec, index: FileIndex) -> Table:
    """The boxes of one sequence, in the order of their frames."""
    options, path = _Options(**fields_of(_Options, part.options)), index.whole(part.file)
    boxes, omissions = boxes_and_omissions(part, index)
    rows = read_numbers(index, part.file)
    order = np.lexsort((rows[:, TRACK], rows[:, FRAME]))
    order = order[~np.any(list(omissions.values()), axis=0)[order]]
    rows, boxes = rows[order], boxes[order]
    is_repeat = (rows[1:, :2] == rows[:-1, :2]).all(1)
    _refuse(path, rows[1:], is_repeat, 'its track has a box in that frame already')
    frames = rows[:, FRAME].astype(np.int64) + 1 - options.first_frame
    _refuse(path, rows, frames < 1, f'frames count from {options.first_frame}')
    if is_video_name(part.folder):
        paths = Categorical.filled(part.folder, len(rows))
    else:
        names = numbered_frames(index, folder := as_folder(spec.folder, part.folder))
        numbers = frames - (0 in names)
        _refuse(path, rows, ~np.isin(numbers, [*names]), f'{index.whole(folder)} lacks its frame')
        paths = _named(numbers, lambda number: as_folder(part.folder) + names[number])
    sequence = options.sequence or part.folder
    tracks = _named(rows[:, TRACK], lambda track: f'{sequence}/{track}')
    columns = {'label': tracks}
    if spec.task != 'reid':
        classes = _named(rows[:, CLASS], lambda own: options.classes.get(str(own), str(own)))
        columns = {'label': classes, 'track': tracks}
    sequences = Categorical.filled(sequence, len(rows))
    return Table({'path': paths, **columns, 'box': boxes, 'frame': frames, 'sequence': sequences})


def _named(numbers: np.ndarray, name: Callable[[int], str]) -> Categorical:
    distinct, codes = np.unique(numbers.astype(np.int64), return_inverse=True)
    return Categorical.of(map(name, distinct.tolist()))[codes]


READERS = {'mot': read_mot}
