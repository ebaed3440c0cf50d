"""What a user has said about their data, which may fall short of a spec."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import ConfigError, check_choice
from .spec import Splitting

COLUMN_KEYS = (
    *('path', 'image', 'identity', 'label', 'camera', 'split'),
    *('is_query', 'is_gallery', 'box', 'corners', 'encounter'),
)


@dataclass(frozen=True)
class Request:
    """A dataset's arguments, as far as they decide its spec.

    Attributes:
        spec: The argument ``spec``: a ``DatasetSpec``, its dict, or the path of its JSON.
        folder: ``data_prefix``, from ``data_root``.
        ann_file: From ``data_root``.
        layout: Patterns, or the one name of a known layout.
        columns: With the keys ``path`` for ``image``, and ``label`` for ``identity``.
        placeholders: None leaves them to the spec, or to the task's default.
        with_label: False reads images that have no labels.
        split: The split that is asked for by name, if any.
        sources: The stems that are asked for, which tell sources from songs.
    """

    task: str
    spec: Any = None
    folder: str = ''
    ann_file: str = ''
    layout: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    placeholders: tuple[str, ...] | None = None
    with_label: bool = True
    split: str | None = None
    sources: tuple[str, ...] = ()
    splitting: Splitting = field(default_factory=Splitting)
    frame_step: int | None = None

    @property
    def of_identities(self) -> bool:
        return self.task == 'reid'

    @property
    def label(self) -> str:
        """What patterns and ``columns`` call the label."""
        return 'identity' if self.of_identities else 'label'

    @property
    def layout_name(self) -> str:
        """The layout, if it is a name and not a pattern."""
        is_name = len(self.layout) == 1 and not set(self.layout[0]) & set('{*')
        return self.layout[0] if is_name else ''


def checked_columns(columns: Any) -> dict[str, Any]:
    """The argument ``columns``, as a :class:`Request` takes it."""
    if not isinstance(columns, Mapping | None):
        raise ConfigError(f"columns must be like dict(identity='whale_id'), not {columns!r}.")
    checked = {}
    for key, given in (columns or {}).items():
        check_choice('A key of columns', key, COLUMN_KEYS)
        several = key in ('box', 'corners') and isinstance(given, list | tuple)
        if not all(isinstance(name, str | int | None) for name in (given if several else [given])):
            raise ConfigError(f'The {key} in columns must be a heading or a number, not {given!r}.')
        checked[{'image': 'path', 'identity': 'label'}.get(key) or key] = (
            list(given) if several else given
        )
    return checked
