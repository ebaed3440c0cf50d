"""The splits that version 0.2 made. Its checkpoints are resumed and tested on these rows."""

from __future__ import annotations

import numpy as np

from ..core.columns import Categorical
from ..core.table import Table
from ..keys import make_key
from .dealing import class_of_unit, deal, positions, tied
from .labels import number_names
from .spec import DatasetSpec


def sides_by_rule_1(rows: Table, spec: DatasetSpec) -> Categorical:
    """Each row's side. A ``test_share`` of None holds out an exact number of units."""
    groups = rows.stored('group').compact() if 'group' in rows.names else None
    sides = np.full(len(rows), 'train')
    if spec.task == 'classification':
        units = groups or rows.stored('path').renamed(lambda p: p.rpartition('.')[0]).compact()
        labels = rows.stored('label') if 'label' in rows.names else None
        classes = class_of_unit(units.codes, labels)
        sides = deal(positions(units.texts), spec.splitting, classes)[units.codes]
    elif spec.task == 'reid':
        labels = rows.stored('label').compact()
        numbers, names = number_names(labels.texts)
        values, unit = np.unique(numbers[labels.codes], return_inverse=True)
        leaders, unit = np.unique(tied(unit, [groups.codes] if groups else []), return_inverse=True)
        keys = [names[value] if names else value for value in values[leaders].tolist()]
        sides = _sides(keys, np.bincount(unit) > 1, max(2, len(keys) // 4), spec)[unit]
    else:
        songs, sources = rows.stored('song'), rows.stored('source')
        pools = sources.codes * songs.determines(sources)  # clips are divided source by source
        for pool in (pools == number for number in np.unique(pools)):
            units = (groups.renamed(str.casefold) if groups else songs)[pool].compact()
            count = len(units.texts)
            own = _sides(units.texts, np.ones(count, bool), max(count // 5, 1), spec)
            sides[pool] = own[units.codes]
    return Categorical.of(sides.tolist())


def _sides(keys: list, eligible: np.ndarray, count: int, spec: DatasetSpec) -> np.ndarray:
    sides = np.full(len(keys), 'train')
    if spec.splitting.test_share is None:
        sides[sorted(np.flatnonzero(eligible), key=lambda at: make_key(keys[at]))[:count]] = 'test'
    rest = np.flatnonzero(sides == 'train')
    sides[rest] = deal(positions([str(keys[at]) for at in rest]), spec.splitting)
    return sides
