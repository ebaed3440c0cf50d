"""Put each row on a side: the one that the data gives it, or one that is made.

A made split deals out *units*: identities, songs, or for classes, groups or else the contents of
files. Units that share a copy of a sample, a spelling or a group go together.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from ..core.columns import Categorical
from ..core.table import Table
from ..errors import DataError, some_of, warn
from ..keys import fold, uniform
from ..storage.digests import NO_CONTENT, with_boxes
from .dealing import class_of_unit, deal, positions, shares_of, tied
from .groups import groups_of
from .index import FileIndex
from .labels import plain_spelling
from .spec import DatasetSpec, Splitting
from .splitter_v1 import sides_by_rule_1

TEST_SPLITS = ('test', 'query', 'gallery')
DEFAULT_SHARES = {'reid': (0, 0.25), 'classification': (0.1, 0.2), 'separation': (0, 0.2)}
"""Each task's val and test share, for data with no splits."""
LEAST_IDENTITIES = 2
"""A side with fewer is as good as empty: nobody could be mistaken for anybody."""


def splits_in(column: Categorical) -> set[str]:
    return set(column.compact().texts)


def with_shares(spec: DatasetSpec, table: Table, undivided: bool = False) -> DatasetSpec:
    """Write the default shares into a spec, so that it splits alike whatever is added later.

    Args:
        undivided: Make no split by default.
    """
    asked, present = spec.splitting, splits_in(table.stored('split'))
    has_none = present - {'val'} == {'train'} and ('val' not in present or asked.merge_val)
    val, test = DEFAULT_SHARES[spec.task] if has_none and not undivided else (0, 0)
    if asked.rule == 1 and spec.task != 'classification':
        test = None if test else 0  # type: ignore[assignment]
    defaults = Splitting(0 if asked.fold else val, test)
    return spec.replace(splitting=defaults.overridden_by(asked))


def split(table: Table, spec: DatasetSpec, index: FileIndex) -> Table:
    """Give the table its final ``split``, the data's own as ``given_split``, and any ``group``."""
    where, asked = index.whole(spec.folder), spec.splitting
    if asked.group_by:
        table = table.with_columns(group=groups_of(table, asked.group_by, where))
    given = _repurposed_val(table.stored('split'), asked)
    present = splits_in(given)
    wanted = dataclasses.replace(
        asked,
        val_share=0 if 'val' in present else asked.val_share,
        test_share=0 if present & {*TEST_SPLITS} else asked.test_share,
    )
    pool = np.flatnonzero(given.is_in('train'))
    if not len(pool) or not (wanted.is_asked_for or (asked.rule, wanted.test_share) == (1, None)):
        return table.with_columns(split=given, given_split=given)
    rows, spec = table.take(pool), spec.replace(splitting=wanted)
    made = sides_by_rule_1(rows, spec) if asked.rule == 1 else _made_sides(rows, spec, index)
    both = Categorical.concatenate([given, made])
    both.codes[pool] = both.codes[len(given) :]
    return table.with_columns(split=both[: len(given)], given_split=given)


def _repurposed_val(given: Categorical, asked: Splitting) -> Categorical:
    """Say what the data's own val is for, when another val is to be made or it is trained on."""
    has_test = asked.test_share or splits_in(given) & {*TEST_SPLITS}
    if asked.merge_val or (asked.fold and has_test):
        use = 'train'
    elif not has_test and (asked.fold or (asked.val_share and asked.rule > 1)):
        use = 'test'
    else:
        return given
    return given.renamed(lambda name: use if name == 'val' else name)


def rows_of(table: Table, name: str, where: str) -> np.ndarray:
    """Mask one split. Where there is no test, val stands in for it; nothing stands in for val."""
    column = table.stored('split')
    present = splits_in(column)
    wanted = (present & {*TEST_SPLITS} or present & {'val'}) if name == 'test' else present & {name}
    if wanted:
        return column.is_in(*wanted)
    if 'train' not in present:
        fix = 'If it holds all the data, take the split out of its name.'
    elif name in ('val', 'test'):
        fix = f'Add one, or take it from train with {name}_share=0.2.'
    else:
        fix = 'Add one, or choose another split.'
    raise DataError(f'{where} has no {name} split, only {some_of(sorted(present))}. {fix}')


def _made_sides(rows: Table, spec: DatasetSpec, index: FileIndex) -> Categorical:
    files = index.digests(spec.folder, rows.column('path'))
    samples = with_boxes(files, rows.column('box')) if 'box' in rows.names else files
    groups = rows.stored('group').renamed(plain_spelling) if 'group' in rows.names else None
    ties = [] if groups is None else [groups.codes]
    if spec.task == 'classification':
        owners, classes = groups, rows.stored('label') if 'label' in rows.names else None
    elif spec.task == 'reid':
        owners, classes = rows.stored('label').renamed(plain_spelling), None
    else:
        owners, classes = rows.stored('song').renamed(plain_spelling), _clip_sources(rows)
        songs = np.zeros(len(owners.texts), np.uint64)
        np.add.at(songs, owners.codes, files)  # two songs may well share a silent stem
        samples = songs[owners.codes]

    needed = len(shares_of(spec.splitting)) + (len(classes.compact().texts) - 1 if classes else 0)
    copies = [np.where(samples == NO_CONTENT, np.arange(len(rows), dtype=np.uint64), samples)]
    unit, place = _units(rows, owners, files, ties + copies)
    if len(place) < needed:
        apart = _units(rows, owners, np.zeros_like(files), ties)
        if len(apart[1]) > len(place):
            unit, place = apart
            warn(
                f'{index.whole(spec.folder)} is nearly all copies, so they cannot be kept on one '
                'side. No score counts a copy of what was trained on.'
            )
    _require_enough(len(place), spec, index.whole(spec.folder))
    if spec.task == 'reid':
        can_match = np.bincount(unit) > 1
        sides = deal(place, spec.splitting, least=LEAST_IDENTITIES, counts=can_match)
    else:
        sides = deal(place, spec.splitting, class_of_unit(unit, classes))
    return Categorical.of(sides.tolist())[unit]


def _clip_sources(rows: Table) -> Categorical | None:
    """Clips of one source each are divided as classes are, so that every source is trained on."""
    songs, sources = rows.stored('song'), rows.stored('source')
    return sources if songs.determines(sources) else None


def _units(
    rows: Table, owners: Categorical | None, files: np.ndarray, ties: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's unit, and each unit's place. With no owners, a file's content places it."""
    if owners is None:
        place, empty = uniform(fold(files, 'split')), np.flatnonzero(files == NO_CONTENT)
        place[empty] = positions(rows.take(empty).column('path'))
        place, unit = np.unique(place, return_inverse=True)
        return unit, place
    owners = owners.compact()
    order = sorted(range(len(owners.texts)), key=owners.texts.__getitem__)
    leaders, unit = np.unique(tied(np.argsort(order)[owners.codes], ties), return_inverse=True)
    return unit, positions([owners.texts[order[leader]] for leader in leaders])


def _require_enough(count: int, spec: DatasetSpec, where: str) -> None:
    sides = [side for side, _ in shares_of(spec.splitting)]
    is_reid = spec.task == 'reid' and not spec.splitting.group_by
    if count < (least := max(len(sides), 2 * LEAST_IDENTITIES * is_reid)):
        units = {'reid': 'identities', 'separation': 'songs'}.get(spec.task, 'images')
        raise DataError(
            f'Cannot divide {where} into {", ".join(sides)}: that needs at least {least} {units} '
            f'that share no copy or group, and it has {count}. Add data, or ask for fewer parts. '
            'If it is read wrongly, set layout= or columns=.'
        )
