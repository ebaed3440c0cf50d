"""From a dataset's arguments to its spec, and from the spec to the rows of all its splits."""

from __future__ import annotations

import dataclasses
import re

import numpy as np

from ..annotations.index import FileIndex, as_folder
from ..annotations.labels import PLACEHOLDERS, heading_key, spelled_alike, typed_alike
from ..annotations.readers import is_placeholder, read
from ..annotations.request import Request
from ..annotations.spec import ADDS_NOTHING, SPEC_FILE, DatasetSpec, Splitting
from ..annotations.split_names import SPLIT_NAMES
from ..annotations.splitter import split, splits_in, with_shares
from ..annotations.tracks import with_tracks
from ..core.columns import Categorical
from ..core.table import Table
from ..errors import ConfigError, DataError, inform, some_of, warn
from ..storage.paths import absolute
from ..storage.shards import Shards
from ..storage.stores import is_file
from .pack_tables import stored_table
from .pixel_range import with_pixel_range
from .video_crops import with_video_crops


def find_spec(index: FileIndex, request: Request) -> DatasetSpec:
    """The spec that is given; else what the arguments say; else the saved one; else a guess."""
    given = DatasetSpec(request.task) if request.spec is None else DatasetSpec.load(request.spec)
    is_described = request.ann_file or request.layout or request.columns or request.folder
    may_be_saved = request.with_label and not (is_described or given.parts)
    saved = saved_spec(index, request.task) if may_be_saved else None
    if given.parts:
        spec = given
        if not agrees(spec, request):
            raise ConfigError(
                'spec says how the data is read, and ann_file, layout or columns says otherwise. '
                'Leave out one of them.'
            )
    elif saved and (request.spec is None or saved.task == given.task):
        spec = saved
    else:
        from ..detect import describe  # late: data with a spec needs none of it

        spec = describe(index, request)
        spec = spec.replace(placeholders=PLACEHOLDERS if request.of_identities else ())
    if spec.task != request.task:
        raise ConfigError(
            f'The spec of {index.whole("")} is for {spec.task}, not {request.task}. Write another '
            f'with "mmdata check DIR --task {request.task} --save".'
        )
    if request.placeholders is not None:
        spec = spec.replace(placeholders=request.placeholders)
    splitting = spec.splitting.overridden_by(given.splitting).overridden_by(request.splitting)
    steps = (own.frame_step for own in (request, given, spec) if own.frame_step is not None)
    scale = given.pixel_range or spec.pixel_range
    return spec.replace(splitting=splitting, frame_step=next(steps, None), pixel_range=scale)


def saved_spec(index: FileIndex, task: str) -> DatasetSpec | None:
    """The spec that lies with the data, or else the one that a pack has of its source."""
    path, pack = index.whole(SPEC_FILE), _pack_at(index)
    if pack and (added := pack.beside_shards(SPEC_FILE)):
        return DatasetSpec.parse(added, path)
    if index.root and is_file(path):
        return DatasetSpec.load(path)
    return DatasetSpec.load(pack.specs[task]) if pack and task in pack.specs else None


def _pack_at(index: FileIndex) -> Shards | None:
    pack = index.storage.shards
    return pack if pack and pack.root == absolute(index.whole('')) else None


def agrees(spec: DatasetSpec, request: Request) -> bool:
    """Whether a spec holds all that ``ann_file``, ``layout`` and ``columns`` say."""
    form = re.escape(request.ann_file).replace(r'\{split\}', '.+')
    stated = {(key, heading_key(str(name))) for key, name in request.columns.items() if name}
    return any(
        (not form or re.fullmatch(form, part.file))
        and (not request.layout or request.layout_name or {*request.layout} <= {*part.patterns})
        and stated <= {(key, heading_key(str(name))) for key, name in part.columns.items()}
        for part in spec.parts
    )


def read_all_splits(index: FileIndex, request: Request) -> tuple[DatasetSpec, Table]:
    """The spec with its shares written in, and the rows with their ``split``. Logs what it read."""
    spec = find_spec(index, request)
    if (pack := _pack_at(index)) and (stored := stored_table(pack, spec)):
        undivided = stored[1].with_columns(split=stored[1].stored('given_split'))
        if not _is_wanted_whole(spec, undivided, request):
            inform(f'{pack.root}: read as it was for packing; {describe_rows(stored[1], spec)}.')
            return stored
    listed = read(spec, index)
    is_nobody = is_placeholder(listed, spec)
    if is_nobody.all():
        raise DataError(f'Every label in {index.whole(spec.folder)} is one of the placeholders.')
    table = listed.take(np.flatnonzero(~is_nobody)) if is_nobody.any() else listed
    spec, table = with_tracks(_with_one_spelling(table, spec, index), spec)
    spec, table = with_pixel_range(spec, table, index), with_video_crops(table, spec, index)
    is_whole = _is_wanted_whole(spec, table, request)
    if is_whole and request.split not in (None, 'train'):
        parts = (dataclasses.replace(part, split=request.split) for part in spec.parts)
        spec = spec.replace(parts=tuple(parts))
        table = table.with_columns(split=Categorical.filled(str(request.split), len(table)))
    spec = with_shares(spec, table, is_whole)
    table = split(table, spec, index)
    notes = _made_splits(spec.splitting, table)
    if (spec.frame_step or 1) > 1:
        notes.append(f'one frame in {spec.frame_step} is read (frame_step=1 reads all)')
    if spec.pixel_range:
        notes.append('{:g} is black and {:g} white (pixel_range)'.format(*spec.pixel_range))
    if is_nobody.any():
        names = some_of(listed.stored('label')[is_nobody].compact().texts)
        notes.append(
            f'{is_nobody.sum():,} image(s) of {names} left out as placeholders '
            '(placeholders=[] keeps them)'
        )
    summary = '; '.join([describe_spec(spec), describe_rows(table, spec), *notes])
    inform(f'{index.whole(spec.folder)}: read as {summary}.')
    _warn_of_what_is_unread(index, spec, listed)
    if spec.splitting.group_by and spec.task != 'reid':
        _warn_of_shared_groups(index, table)
    return spec, table


def _is_wanted_whole(spec: DatasetSpec, table: Table, request: Request) -> bool:
    """Whether data with no splits is all one, as in mmdet and mmpretrain when none is named."""
    asked = spec.splitting
    if asked.is_asked_for or splits_in(table.stored('split')) != {'train'}:
        return False
    if any(part.split for part in spec.parts) or (asked.group_by and spec.task != 'classification'):
        return False
    if not request.of_identities:
        return request.split is None
    is_one_side = request.split in (None, 'query', 'gallery') or asked.rule == 1
    return bool(request.ann_file) and is_one_side


def describe_spec(spec: DatasetSpec) -> str:
    """Say in a phrase where the rows come from."""
    first = spec.parts[0]
    if not first.file:
        forms = (as_folder(part.folder) + text for part in spec.parts for text in part.patterns)
        return f'paths like {some_of(forms, 4)}'
    names = {'label': 'identity'} if spec.task == 'reid' else {}
    uses = (
        f'{names.get(key, key)} from {"column " * isinstance(name, int)}{name!r}'
        for key, name in first.columns.items()
        if name is not None
    )
    return f'{some_of((part.file for part in spec.parts), 4)} ({", ".join(uses) or first.format})'


def count_by_split(table: Table) -> dict[str, int]:
    """The number of images, or of songs, in each split that has any."""
    sides = table.stored('split')
    units = table.stored('song').codes if 'song' in table.names else None
    masks = {name: sides.is_in(name) for name in SPLIT_NAMES if name in splits_in(sides)}
    return {
        name: int(mask.sum()) if units is None else len(np.unique(units[mask]))
        for name, mask in masks.items()
    }


def describe_rows(table: Table, spec: DatasetSpec) -> str:
    """Count the rows of each split, and the labels and cameras."""
    counts = [f'{name} {count:,}' for name, count in count_by_split(table).items()]
    label = 'identities' if spec.task == 'reid' else 'classes'
    for name, plural in (('label', label), ('camera', 'cameras')):
        if name in table.names:
            counts.append(f'{len(table.stored(name).compact().texts):,} {plural}')
    return f'{"songs" if "song" in table.names else "images"}: {", ".join(counts)}'


def _made_splits(splitting: Splitting, table: Table) -> list[str]:
    made = sorted(splits_in(table.stored('split')) - splits_in(table.stored('given_split')))
    notes = [f'it has no {" or ".join(made)}, so that is taken from train'] * bool(made)
    if splitting.fold:
        notes.append(f'fold {splitting.fold[0]} of 0 to {splitting.fold[1] - 1} is val')
    if splitting.merge_val:
        notes.append('train includes its val (merge_val=False keeps that out)')
    return notes


def _warn_of_what_is_unread(index: FileIndex, spec: DatasetSpec, listed: Table) -> None:
    """Name what the spec leaves out, and images that it does not know of, as newer ones may be."""
    by_reason: dict[str, list[str]] = {}
    for path, reason in spec.left_out.items():
        if reason != ADDS_NOTHING:
            by_reason.setdefault(reason, []).append(path or '.')
    for reason, names in by_reason.items():
        warn(f'{index.whole("")}: left out {some_of(names)}: {reason}.')
    if all(part.format == 'pattern' for part in spec.parts):
        folder, taken = as_folder(spec.folder), set(listed.stored('path').texts)
        others = (folder + path for path in index.images_below(folder) if path not in taken)
        if unread := [path for path in others if not path.startswith(tuple(spec.left_out))]:
            warn(
                f'{index.whole("")}: left out {len(unread):,} image(s) that are not like the '
                f'layout, such as {unread[0]}.'
            )


def _with_one_spelling(table: Table, spec: DatasetSpec, index: FileIndex) -> Table:
    """Give each identity its commonest spelling. Runs of version 0.2 keep them apart."""
    if spec.task != 'reid' or 'label' not in table.names:
        return table
    labels, where = table.stored('label').compact(), index.whole('')
    alike = spelled_alike(labels.texts)
    words = typed_alike(name for own in alike for name in own) if spec.splitting.rule > 1 else []
    if others := sorted({*map(tuple, alike)} - {*map(tuple, words)}):
        warn(f'{where}: these spellings are kept apart: {"; ".join(map(some_of, others[:5]))}.')
    if not words:
        return table
    warn(f'{where}: these spellings are one identity: {"; ".join(map(some_of, words[:5]))}.')
    counts = dict(zip(labels.texts, np.bincount(labels.codes).tolist()))
    usual = {name: max(own, key=counts.__getitem__) for own in words for name in own}
    return table.with_columns(label=labels.renamed(lambda name: usual.get(name, name)))


def _warn_of_shared_groups(index: FileIndex, table: Table) -> None:
    groups, trains = table.stored('group'), table.stored('split').is_in('train')
    if (shared := np.intersect1d(groups.codes[trains], groups.codes[~trains])).size:
        warn(
            f"{index.whole('')}: the data's own split has {len(shared):,} group(s) in both "
            f'training and evaluation: {some_of(groups.texts[code] for code in shared)}. '
            "A run's scores leave those out."
        )
