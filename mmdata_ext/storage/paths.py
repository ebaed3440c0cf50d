"""Paths as plain strings, which may be URLs. ``os.path`` and ``pathlib`` would mangle those."""

from __future__ import annotations

import os
import posixpath
import re

from .files import StrPath

_SCHEME = re.compile(r'[A-Za-z][A-Za-z0-9+.-]+://')


def is_url(path: StrPath) -> bool:
    return _SCHEME.match(os.fspath(path)) is not None


def is_absolute(path: StrPath) -> bool:
    return is_url(path) or os.path.isabs(path)


def join(folder: StrPath, *names: StrPath) -> str:
    """``os.path.join``, where a URL starts afresh as an absolute path does."""
    path = os.fspath(folder)
    for name in (os.fspath(name) for name in names):
        if is_url(name):
            path = name
        else:
            path = posixpath.join(path, name) if is_url(path) else os.path.join(path, name)
    return path


def absolute(path: StrPath) -> str:
    """The path from the root, with no ``.``, ``..`` or closing slash. Links stay as they are."""
    path = os.fspath(path)
    if not is_url(path):
        return os.path.abspath(path)
    scheme, _, rest = path.partition('://')
    return f'{scheme}://{posixpath.normpath(rest) if rest else ""}'


def canonical(path: StrPath) -> str:
    """One spelling for all the ways to name a place: :func:`absolute`, with links followed."""
    return absolute(path) if is_url(path) else os.path.realpath(path)


def parent(path: StrPath) -> str:
    """The absolute path of the folder that holds ``path``. The top is its own parent."""
    path = absolute(path)
    if not is_url(path):
        return os.path.dirname(path)
    scheme, _, rest = path.partition('://')
    return f'{scheme}://{posixpath.dirname(rest) or rest}'
