"""The errors that a user can fix. The commands print these without a traceback."""

from __future__ import annotations

import difflib
import importlib
import logging
import numbers
import re
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

__all__ = [
    'ConfigError',
    'DataError',
    'DownloadError',
    'MMDataError',
    'MissingExtraError',
    'MissingFileError',
    'TrainingError',
]

# Over HTTP a name alone is a token. Elsewhere it may be a container, as in abfs://data@account.
# A password may hold slashes, as S3's do, but "host:8080/a@2x.png" has none.
URL_LOGIN = re.compile(
    r'(?:(?:(?<=http://)|(?<=https://))[^\s/@:?]+|(?<=://)[^\s/@:\[]+:(?!\d+/)[^\s@\'"]*)@'
    r'(?:[^\s/@?]*@)*'
)
URL_QUERY = re.compile(r'(https?://[^\s?\'"]+)\?([^\s\'"]*[^\s\'".,:)])')


def with_bare_urls(text: str) -> str:
    """``text`` without the logins and signatures of its URLs. Every message goes through it."""
    return URL_QUERY.sub(r'\1', URL_LOGIN.sub('', text))


class MMDataError(Exception):
    """Base of every error that a user can fix."""

    def __str__(self) -> str:
        return with_bare_urls(super().__str__())


class ConfigError(MMDataError, ValueError):
    """An argument or a config value cannot work."""


class DataError(MMDataError, ValueError):
    """A file cannot be read as what it should be."""


class MissingFileError(MMDataError, FileNotFoundError):
    """A file or folder is not there."""


class DownloadError(MMDataError, RuntimeError):
    """A file could not be fetched or stored."""


class MissingExtraError(MMDataError, ImportError):
    """An optional package is not installed."""


class TrainingError(MMDataError, RuntimeError):
    """A run cannot go on."""


def import_extra(module: str, extra: str | None) -> ModuleType:
    """Import an optional package. ``extra`` is None for one that no extra of ours installs."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        fix = (
            f'Install the "{extra}" extra: pip install ".[{extra}]" in the mmdata_ext checkout.'
            if extra
            else f'Install it: pip install {module.partition(".")[0]}'
        )
        raise MissingExtraError(f'This needs the package {module} ({error}). {fix}') from error


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    known = sorted(known)
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f'Did you mean "{close[0]}"?' if close else f'Choose from: {", ".join(known)}.'


def some_of(names: Iterable[object], most: int = 5) -> str:
    """Quote the first few names, for a message that stays short however many there are."""
    names = list(names)
    shown = ', '.join(f'"{str(name)[:120]}"' for name in names[:most])
    return shown + (f' and {len(names) - most:,} more' if len(names) > most else '')


def check_choice(what: str, value: Any, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise ConfigError(f'{what} cannot be {value!r}. {suggest(str(value), choices)}')


def check_count(what: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ConfigError(f'{what} must be a whole number of at least {least}, not {value!r}.')
    return int(value)


def check_number(what: str, value: Any, below: float = float('inf')) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < below:
        limit = f' and below {below:.3g}' if below < float('inf') else ''
        raise ConfigError(f'{what} must be a number of at least 0{limit}, not {value!r}.')
    return float(value)


def check_probability(what: str, value: Any) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ConfigError(f'{what} must be a number from 0 to 1, not {value!r}.')
    return float(value)


def inform(message: str) -> None:
    _log(message, logging.INFO)


def warn(message: str) -> None:
    _log(message, logging.WARNING)


def _log(message: str, level: int) -> None:
    if 'torch' not in sys.modules:  # MMEngine's logger would import it
        return print(f'{logging.getLevelName(level)} - {with_bare_urls(message)}')
    from mmengine.logging import print_log

    print_log(with_bare_urls(message), logger='current', level=level)
