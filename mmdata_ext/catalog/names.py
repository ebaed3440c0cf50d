"""Take labels, cameras and other fields from the paths of images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import ConfigError
from .patterns import Pattern
from .rows import Coded, free_name

MARKET_NAME = Pattern('{identity:d}_c{camera:d}*')

_ROLES = {'identity': 'label', 'class': 'label', 'id': 'label', 'cam': 'camera'}


def as_patterns(layout: str | Sequence[str]) -> list[Pattern]:
    patterns = [Pattern(text) for text in ([layout] if isinstance(layout, str) else layout)]
    roles = [sorted(_ROLES.get(name, name) for name in pattern.fields) for pattern in patterns]
    if any(own != sorted(set(roles[0])) for own in roles):
        raise ConfigError(f'The patterns {layout!r} must have the same fields, and one label.')
    return patterns


def fields_in_paths(
    paths: Sequence[str], patterns: Sequence[Pattern]
) -> tuple[np.ndarray, dict[str, Coded]]:
    """Which paths end as one of the patterns says, and the fields of those that do."""
    columns: dict[str, list[str]] = {_ROLES.get(name, name): [] for name in patterns[0].fields}
    matched = np.zeros(len(paths), bool)
    for row, path in enumerate(paths):
        for pattern in patterns:
            if found := pattern.search(path):
                matched[row] = True
                for name, text in found[1].items():
                    value = str(int(text)) if name in pattern.numbers else text
                    columns[_ROLES.get(name, name)].append(value)
                break
    return matched, {
        name if name in ('camera', 'split') else free_name(name): Coded.of(texts)
        for name, texts in columns.items()
    }
