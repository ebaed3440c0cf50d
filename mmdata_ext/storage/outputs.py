"""What a command may write over: its own earlier output of the same kind, and never an input.

A file is known by what it holds, so the rule survives copying and renaming. Most formats carry a
:func:`mark` in a comment. The rest are known by a pattern that their writer always gives.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import ConfigError
from .files import StrPath, map_file
from .paths import canonical, is_url

REPORT = r'\A<!doctype html>.{0,400}<title>Test report: '


def mark(command: str, source: str = '') -> str:
    """What a command writes into its output. Outputs of another ``source`` are of another kind."""
    return f'written by mmdata {command} {source}'.strip()


def holds(content: bytes | StrPath, pattern: str) -> bool:
    """Whether a regular expression, such as a :func:`mark`, is found in the bytes or the file."""
    data = content if isinstance(content, bytes) else map_file(content)
    return re.search(pattern.encode(), data, re.DOTALL) is not None


def require_writable(
    path: StrPath, pattern: str, kind: str, inputs: Iterable[StrPath | None] = ()
) -> None:
    """Raise unless ``path`` is new, or an earlier output that may be replaced.

    Args:
        pattern: What :func:`holds` finds in such an output, and in nothing else.
        kind: That output in words, as in ``'a report of "mmdata test"'``.
        inputs: What the command reads, and its other outputs.
    """
    nearest = next(own for own in (Path(path), *Path(path).parents) if os.path.lexists(own))
    exists = nearest == Path(path)
    if is_url(path) or not (nearest.is_file() if exists else nearest.is_dir()):
        raise ConfigError(f'Cannot write to {path}. Give the name of a local file in a folder.')
    if canonical(path) in (canonical(own) for own in inputs if own):
        raise ConfigError(f'Writing {path} would replace a file of this command. Rename it.')
    if exists and nearest.stat().st_size and not holds(path, pattern):
        raise ConfigError(
            f'{path} is not {kind}, and would be lost. Write somewhere else, or remove it first.'
        )
