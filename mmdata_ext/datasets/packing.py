"""Pack a ``data_root`` of images into tar shards, which are a ``data_root`` again."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..annotations.index import FileIndex
from ..annotations.labels import number_names
from ..annotations.readers import read
from ..annotations.readers.stored.rows import SUFFIXES
from ..annotations.request import Request, checked_columns
from ..annotations.spec import SPEC_FILE, DatasetSpec, as_texts
from ..codecs.images import MAX_IMAGE_BYTES, is_image_name
from ..codecs.shrinking import JPEG_QUALITY, shrink
from ..core.protocols import Entry
from ..core.table import Table
from ..errors import ConfigError, DataError, MissingFileError, MMDataError, check_count, warn
from ..keys import make_key
from ..opening import find_spec, read_all_splits
from ..opening.pack_tables import table_chunks, table_key
from ..opening.pixel_range import with_pixel_range
from ..storage import paths
from ..storage.caches import format_size
from ..storage.digests import content_digest
from ..storage.files import digest, lock
from ..storage.shard_writing import Content, Contents, Item, Shard, earlier_manifest, write_shards
from ..storage.shards import FORMAT_VERSION, MANIFEST
from ..storage.storage import locate
from ..storage.stores import read_bytes, require_folder, stat_of

STORE_ROWS_FROM = 100_000
"""A smaller pack is read as quickly by its paths, and then logs all that its folder did."""

_LEAST_SHARD, _MOST_SHARD, _USUAL_SHARDS = 1e6, 64e6, 32
_LONGEST_RUN = 32
_BYTES_A_PIXEL = 0.3  # of a shrunk photograph, to plan shards before any is written
_LARGEST_OTHER_FILE = 2**30
_FETCHED_AT_ONCE = 16
_SUFFIXES = {'jpeg': 'jpg', 'jpe': 'jpg', 'jfif': 'jpg'}
_NO_NEED = 'Videos, WebDataset shards, Parquet files and HDF5 arrays are read as they are.'
_NOT_IMAGES, _UNLISTED = 'lists', 'unlisted'


def _read_labels(index: FileIndex, request: Request) -> list[tuple[DatasetSpec, Table]]:
    """The spec and the rows of each task that reads the folder, with the likelier first."""
    readings, problems = [], []
    for task in ('classification', 'reid'):
        try:
            spec = find_spec(index, dataclasses.replace(request, task=task))
            readings.append((with_pixel_range(spec, rows := read(spec, index), index), rows))
        except (ConfigError, DataError) as error:
            problems.append(error)
    if any(spec.parts[0].format in SUFFIXES for spec, _ in readings):
        raise DataError(f'{index.root} is packed already. {_NO_NEED}')
    if not readings and (request.spec or request.ann_file or request.layout or request.columns):
        raise problems[request.task == 'reid']
    if not readings:
        warn(f'{problems[0]}\nIt is packed all the same, but its shards have no labels or splits.')
    return readings[::-1] if readings and 'camera' in readings[-1][1].names else readings


def _within(root: str, folder: str, names: Iterable[str]) -> list[str]:
    """The paths that a spec or a list has below ``folder``, as they are below ``root``."""
    prefix, found = paths.join(root, ''), []
    for name in (paths.join(folder, name) for name in names):
        whole = paths.absolute(paths.join(root, name))
        if paths.is_absolute(name) or not whole.startswith(prefix):
            raise DataError(
                f'A list or the spec of {root} names "{name}", so a dataset would go on reading '
                f'that file and not the pack. Make its paths relative, and keep them below {root}.'
            )
        found.append(whole[len(prefix) :].replace(os.sep, '/'))
    return found


def _by_split(
    root: str, readings: Iterable[tuple[DatasetSpec, Table]], files: Mapping[str, Entry]
) -> dict[str, list[Item]]:
    """Every file once, in the order of the rows."""
    splits: dict[str, list[Item]] = collections.defaultdict(list)
    left = dict.fromkeys(files)
    for spec, rows in readings:
        _within(root, '', (part.file for part in spec.parts if part.file))
        labels = rows.stored('label').compact()
        names = _within(root, spec.folder, rows.column('path'))
        numbers = number_names(labels.texts)[0].tolist()
        for path, code, split in zip(names, labels.codes.tolist(), rows.column('split')):
            if left.pop(path, False) is None:
                splits[split or _UNLISTED].append(Item(path, numbers[code], labels.texts[code]))
        if missing := [path for path in names if path not in files]:
            warn(f'{len(missing):,} listed image(s) are not in {root}, such as {missing[0]}.')
    for path in left:
        splits[_UNLISTED if is_image_name(path) else _NOT_IMAGES].append(Item(path))
    return splits


def _mixed_runs(items: Sequence[Item]) -> list[list[Item]]:
    """Runs of one label, in no order: any few shards then make both P × K and mixed batches."""
    groups = collections.defaultdict(list)
    for item in sorted(items, key=lambda item: make_key(item.path)):
        groups[item.name or item.path.rpartition('/')[0]].append(item)
    runs: list[list[Item]] = []
    for group in groups.values():
        count = math.ceil(len(group) / _LONGEST_RUN)
        runs += (group[first::count] for first in range(count))
    return sorted(runs, key=lambda run: make_key(f'run {run[0].path}'))


def _plan(
    splits: Mapping[str, list[Item]],
    files: Mapping[str, Entry],
    shard_bytes: float | None,
    max_side: int | None,
    scale: Any,
) -> list[Shard]:
    most = _BYTES_A_PIXEL * max_side**2 if max_side else math.inf
    sizes = {path: min(entry.size, most) for path, entry in files.items()}
    usual = min(max(sum(sizes.values()) / _USUAL_SHARDS, _LEAST_SHARD), _MOST_SHARD)
    shards = []
    for split, items in splits.items():
        # Evaluation reads in order, so its shards keep that order.
        runs = _mixed_runs(items) if split in ('train', _UNLISTED) else [[i] for i in items]
        parts: list[list[Item]] = []
        filled = math.inf
        for run in runs:
            size = sum(sizes[item.path] for item in run)
            if filled + size / 2 > (shard_bytes or usual):
                parts.append([])
                filled = 0
            parts[-1] += run
            filled += size
        for number, part in enumerate(parts):
            # Lists are no samples, so "*.tar" must not match them.
            name = f'{split}-{number:06d}.{"bin" if split == _NOT_IMAGES else "tar"}'
            versions = [(*item, *files[item.path]) for item in part] + [scale] * bool(scale)
            shards.append(
                Shard(name, digest(FORMAT_VERSION, max_side, JPEG_QUALITY, versions), part)
            )
    return shards


def _contents(
    index: FileIndex, max_side: int | None, scale: Any, broken: list[str], items: Sequence[Item]
) -> Contents:
    for start in range(0, len(items), _FETCHED_AT_ONCE):
        some = items[start : start + _FETCHED_AT_ONCE]
        wholes = [index.whole(item.path) for item in some]
        for item, path, data in zip(some, wholes, index.storage.fetch(wholes)):
            if data is None:
                data = read_bytes(path, 'file', MAX_IMAGE_BYTES, 'Restore it, and pack again.')
            suffix = path.rpartition('.')[2].lower() if is_image_name(path) else 'bin'
            content = Content(data, _SUFFIXES.get(suffix, suffix))
            if max_side and (item.label is not None or is_image_name(path)):
                try:
                    content = shrink(content, path, max_side, scale)
                except DataError:
                    broken.append(path)
            yield content, content_digest(data)


def _split_tables(
    index: FileIndex, specs: Iterable[DatasetSpec], shards: Sequence[Shard]
) -> dict[tuple[str, ...], Iterator[memoryview]]:
    """Each spec's table with a column ``shard``, under its keys without and with the shares."""
    shard_of = {item.path: at for at, shard in enumerate(shards) for item in shard.items}
    tables: dict[tuple[str, ...], Iterator[memoryview]] = {}
    for spec in specs:
        with contextlib.suppress(MMDataError):  # a dataset of that task says the same
            final, table = read_all_splits(index, Request(spec.task, spec, split='train'))
            names = _within(index.root, spec.folder, table.column('path'))
            table = table.with_columns(shard=np.array([shard_of.get(n, 0) for n in names], 'u4'))
            tables[table_key(spec), table_key(final)] = table_chunks(final, table)
    return tables


def _files_of(index: FileIndex) -> dict[str, Entry]:
    files = {}
    for name in index.files_below():
        if (entry := stat_of(path := index.whole(name))) is None:
            raise MissingFileError(f'{path} is a link that leads nowhere. Mend or remove it.')
        if not entry.is_folder and (is_image_name(name) or entry.size <= _LARGEST_OTHER_FILE):
            files[name] = entry
        else:
            warn(f'Left out {path}, which is an archive or too large to be a list.')
    if not any(map(is_image_name, files)):
        raise DataError(f'{index.root} holds no image files and no songs. {_NO_NEED}')
    return files


def _require_same_set(out: Path, index: FileIndex, source: str) -> None:
    """Refuse to replace a finished pack, unless no image is lost or it is this folder's own."""
    if not (manifest := earlier_manifest(out)) or manifest.get('unfinished'):
        return
    is_same = is_from_here = manifest.get('source') == source
    with contextlib.suppress(DataError):  # of a damaged pack, only its source can tell
        old, new = (own.digests('', own.images_below()) for own in (FileIndex(str(out)), index))
        is_same = np.isin(old, new).any() if is_from_here else np.isin(old, new).all()
    if not is_same:
        raise ConfigError(
            f'--out {out} already holds a pack of other images than {index.root}, which would be '
            'lost. Choose another folder, or remove that one first.'
        )


def pack_images(
    folder: str,
    out: str | Path | None,
    max_side: int | None = None,
    shard_size: float | None = None,
    layout: str | Sequence[str] | None = None,
    ann_file: str | None = None,
    columns: Mapping[str, Any] | None = None,
    spec: Any = None,
) -> str:
    """Write ``folder`` with its lists and its spec into ``out``, and return a line that says so.

    A run that was killed, or whose shards were damaged, goes on where it stopped.

    Args:
        max_side: Shrink images with a longer side than this.
        shard_size: In megabytes. By default 1/32 of the set, from 1 to 64.
        layout: As for a dataset, and so are ``ann_file``, ``columns`` and ``spec``.
    """
    index = FileIndex(root := paths.absolute(locate(folder)))
    require_folder(root, 'Give the folder to pack.')
    if max_side is not None:
        check_count('--max-side', max_side)
    if shard_size is not None and not 0 < shard_size < math.inf:
        raise ConfigError(f'--shard-size must be a positive number of megabytes, not {shard_size}.')
    if index.storage.shards and index.storage.shards.max_side:
        raise ConfigError(f'{root} was shrunk already. Pack the original images instead.')
    files = _files_of(index)
    if out is None:
        raise ConfigError('Packing images needs --out, the folder for the shards.')
    if Path(paths.canonical(out := Path(out))).is_relative_to(paths.canonical(root)):
        raise ConfigError(
            f'--out lies in {root}, which would hold each image twice. Choose another.'
        )
    if files.pop(SPEC_FILE, None) and not (spec or ann_file or layout or columns):
        spec = index.whole(SPEC_FILE)  # the manifest holds it, or what outranks it
    spec = None if spec is None else DatasetSpec.load(spec)
    task, listed = spec.task if spec else 'reid', (ann_file or '').removeprefix(f'{root}/')
    request = Request(task, spec, '', listed, as_texts('layout', layout), checked_columns(columns))
    readings = _read_labels(index, request)
    splits = _by_split(root, [own for own in readings[:1] if 'label' in own[1].names], files)
    specs = [own for own, _ in readings]
    scale = specs[0].pixel_range if specs and max_side else None
    shards = _plan(splits, files, shard_size and shard_size * 1e6, max_side, scale)
    facts: dict[str, Any] = {'source': digest(paths.canonical(root)), 'max_side': max_side}
    facts['specs'] = {own.task: own.to_dict() for own in specs}
    broken: list[str] = []
    out.mkdir(parents=True, exist_ok=True)
    earlier_manifest(out)  # somebody else's folder does not even get a lock
    with lock(out / MANIFEST):
        _require_same_set(out, index, facts['source'])
        tables = _split_tables(index, specs, shards) if len(files) >= STORE_ROWS_FROM else {}
        contents = functools.partial(_contents, index, max_side, scale, broken)
        kept = write_shards(out, shards, contents, facts, tables)
    if broken:
        warn(f'{len(broken):,} broken image(s) are stored as they are, such as {broken[0]}.')
    counts = [f'{split} {len(items):,}' for split, items in splits.items() if split != _NOT_IMAGES]
    size = sum(Path(out, shard.name).stat().st_size for shard in shards)
    return (
        f'Packed in {out}: {len(shards):,} shard(s), {format_size(size)}; images: '
        f'{", ".join(counts)}' + f'; {kept:,} shard(s) were there already' * bool(kept)
    )
