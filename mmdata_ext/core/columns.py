"""The kinds of column that a table holds, besides arrays."""

from __future__ import annotations

import itertools
import os
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_ABSOLUTE = re.compile(r'/|[A-Za-z][A-Za-z0-9+.-]+://')


class TextColumn:
    """Strings in one buffer. Reading a list of them would make each worker copy its pages.

    With a ``prefix``, the strings are paths below that folder.
    """

    def __init__(self, texts: Iterable[str], prefix: str = '') -> None:
        buffer, ends = bytearray(), array('q', [0])
        texts = iter(texts)
        while some := [t.encode('utf-8', 'surrogateescape') for t in itertools.islice(texts, 4096)]:
            ends.frombytes((np.cumsum(list(map(len, some)), dtype=np.int64) + ends[-1]).tobytes())
            buffer += b''.join(some)
        self.buffer: bytearray | memoryview = buffer
        self._ends: array | memoryview = ends
        self.prefix = os.path.join(prefix, '') if prefix else ''

    @classmethod
    def of_buffers(cls, buffer: memoryview, ends: memoryview, prefix: str = '') -> TextColumn:
        """Texts that are in memory already. ``ends`` is int64: 0, then where each text ends."""
        column = cls((), prefix)
        column.buffer, column._ends = buffer, ends
        return column

    def __getstate__(self) -> dict[str, Any]:
        if not isinstance(self.buffer, memoryview):
            return vars(self)
        ends = array('q', self._ends.tobytes())
        return {**vars(self), 'buffer': bytearray(self.buffer), '_ends': ends}

    def __len__(self) -> int:
        return len(self._ends) - 1

    def portable_bytes(self) -> list[Any]:
        """The texts, less the folder that absolute paths share, which moving them changes."""
        if not _ABSOLUTE.match(str(self.buffer[:20], 'latin1')):
            return [self.buffer, self._ends]
        paths = self.take(np.arange(len(self)))
        first, last = (path.split('/')[:-1] for path in (min(paths), max(paths)))
        same = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, last))
        shared = len('/'.join(name for name, _ in same))
        return ['\0'.join(path[shared:] for path in paths).encode(errors='surrogateescape')]

    def take(self, rows: np.ndarray) -> list[str]:
        buffer, ends, prefix = self.buffer, self._ends, self.prefix
        encoded = [buffer[ends[row] : ends[row + 1]] for row in rows.tolist()]
        joined = b'\0'.join(encoded).decode('utf-8', 'surrogateescape')  # faster than one by one
        texts = joined.split('\0')
        if len(texts) != len(encoded):
            texts = [str(text, 'utf-8', 'surrogateescape') for text in encoded]
        if not prefix:
            return texts
        if '://' in joined or '\0/' in '\0' + joined:
            return [text if _ABSOLUTE.match(text) else prefix + text for text in texts]
        return [prefix + text for text in texts]


class Constant:
    """One value for every row."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def take(self, rows: np.ndarray) -> list[Any]:
        return [self.value] * len(rows)


@dataclass
class Categorical:
    """Repeated texts: row i holds ``texts[codes[i]]``."""

    codes: np.ndarray
    texts: list[str]

    @classmethod
    def of(cls, texts: Iterable[str]) -> Categorical:
        """Number the texts as they first appear."""
        first_rows: dict[str, int] = {}
        firsts = np.fromiter(map(first_rows.setdefault, texts, itertools.count()), np.int64)
        code_at = np.cumsum(firsts == np.arange(len(firsts))) - 1
        return cls(code_at[firsts], list(first_rows))

    @classmethod
    def each(cls, texts: list[str]) -> Categorical:
        """Give each row a code of its own, which is quick for texts that seldom repeat."""
        return cls(np.arange(len(texts)), texts)

    @classmethod
    def filled(cls, text: str, count: int) -> Categorical:
        return cls(np.zeros(count, np.int64), [text])

    @classmethod
    def concatenate(cls, parts: Sequence[Categorical]) -> Categorical:
        starts = np.cumsum([0, *(len(part.texts) for part in parts)])
        codes = np.concatenate([part.codes + start for part, start in zip(parts, starts)])
        return cls.of(text for part in parts for text in part.texts)[codes]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Categorical:
        return Categorical(self.codes[rows], self.texts)

    def take(self, rows: np.ndarray) -> list[str]:
        return self[rows].tolist()

    def tolist(self) -> list[str]:
        return list(map(self.texts.__getitem__, self.codes.tolist()))

    def compact(self) -> Categorical:
        """Drop the texts that no row holds."""
        is_used = np.bincount(self.codes, minlength=len(self.texts)) > 0
        texts = list(itertools.compress(self.texts, is_used))
        return Categorical((np.cumsum(is_used) - 1)[self.codes], texts)

    def renamed(self, rename: Callable[[str], str]) -> Categorical:
        """Rename each text. Those that get the same name become one."""
        return Categorical.of(map(rename, self.texts))[self.codes]

    def mapped(self, function: Callable[[str], Any], dtype: type = bool) -> np.ndarray:
        return np.array(list(map(function, self.texts)), dtype)[self.codes]

    def is_in(self, *texts: str) -> np.ndarray:
        return self.mapped(texts.__contains__)

    def determines(self, other: Categorical) -> bool:
        """Whether rows with the same text here always have the same text in ``other``."""
        partner = np.zeros(len(self.texts), np.int64)
        partner[self.codes] = other.codes
        return bool((partner[self.codes] == other.codes).all())
