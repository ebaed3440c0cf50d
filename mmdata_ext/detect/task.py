"""Guess which task some data is for, when nobody has said."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..annotations.index import FileIndex
from ..annotations.spec import DatasetSpec
from ..core.table import Table
from .headings import label_rank
from .songs import holds_songs

_MOST_IMAGES_OF_AN_IDENTITY = 30


def possible_tasks(index: FileIndex, arguments: Mapping[str, Any]) -> list[str]:
    """The tasks that suit the files, and what the dataset's ``arguments`` call the label."""
    if holds_songs(index):
        return ['separation']
    layout, columns = str(arguments.get('layout')), arguments.get('columns') or {}
    if '{identity' in layout or 'identity' in columns:
        return ['reid']
    if '{label' in layout or 'label' in columns:
        return ['classification']
    return ['reid', 'classification']


def looks_like_identities(spec: DatasetSpec, table: Table) -> bool:
    """Whether rows that could be identities or classes are likelier identities."""
    labels, given = table.stored('label').compact().codes, table.stored('given_split')
    if 'camera' in table.names and not spec.is_listed:
        return True
    if given.is_in('query', 'gallery').any() or 'is_query' in table.names:
        return True
    trains = given.is_in('train')
    if 0 < trains.mean() < 1 and np.isin(labels[~trains], labels[trains]).mean() < 0.5:
        return True
    if isinstance(heading := spec.parts[0].columns.get('label'), str):
        return label_rank(heading, of_identities=False) not in (0, 1)
    return bool(trains.all() and np.median(np.bincount(labels)) < _MOST_IMAGES_OF_AN_IDENTITY)
