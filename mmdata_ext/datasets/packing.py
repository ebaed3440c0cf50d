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

from ..catalog.labels import number_names
from ..catalog.rows import Annotations, Reading, Request
from ..codecs.images import MAX_IMAGE_BYTES, is_image_name
from ..codecs.shrinking import JPEG_QUALITY, shrink
from ..core.protocols import Entry
from ..errors import ConfigError, DataError, MissingFileError, MMDataError, check_count, warn
from ..keys import make_key
from ..storage import paths
from ..storage.caches import format_size
from ..storage.files import digest
from ..storage.shard_writing import Content, Item, Shard, write_shards
from ..storage.shards import FORMAT_VERSION
from ..storage.storage import Storage, locate
from ..storage.stores import read_bytes, require_folder, stat_of, walk_files
from . import ClassificationDataset, ImageFilesDataset, ReIDDataset
from .packed import stored_rows
from .packed.recognising import FORMATS

STORE_ROWS_FROM = 100_000
"""A smaller pack is read as quickly by its paths, and then logs all that its folder did."""

_LEAST_SHARD, _MOST_SHARD, _USUAL_SHARDS = 1e6, 64e6, 32
_LONGEST_RUN = 32
_BYTES_A_PIXEL = 0.3  # of a shrunk photograph, to plan shards before any is written
_LARGEST_OTHER_FILE = 2**30
_FETCHED_AT_ONCE = 16
_SUFFIXES = {'jpeg': 'jpg', 'jpe': 'jpg', 'jfif': 'jpg'}
_NO_NEED = 'WebDataset shards, Parquet files and HDF5 arrays are read as they are.'
_NOT_IMAGES, _UNLISTED = 'lists', 'unlisted'

_Readings = dict[type[ImageFilesDataset], Reading]


def _read_labels(root: str, arguments: Mapping[str, Any]) -> _Readings:
    """What each dataset makes of the folder, with the likelier first."""
    readings: _Readings = {}
    problems = []
    for kind in (ClassificationDataset, ReIDDataset):
        dataset = kind(data_root=root, lazy_init=True, **arguments)
        try:
            readings[kind] = dataset.find_reading(dataset.catalog_request())
        except (ConfigError, DataError) as error:
            problems.append(error)
    if any(reading.arguments.get('layout') in tuple(FORMATS) for reading in readings.values()):
        raise DataError(f'{root} is packed already. {_NO_NEED}')
    if not readings and any(arguments.values()):
        raise problems[-1]
    if not readings:
        warn(f'{problems[0]}\nIt is packed all the same, but its shards have no labels or splits.')
    if (reading := readings.get(ReIDDataset)) and (reading.rows.cameras >= 0).any():
        return {ReIDDataset: reading} | readings
    return readings


def _within(root: str, folder: str, names: Iterable[str]) -> list[str]:
    """Listed paths as they are below ``root``."""
    prefix, found = paths.join(root, ''), []
    for name in names:
        whole = paths.absolute(paths.join(folder, name))
        if paths.is_absolute(name) or not whole.startswith(prefix):
            raise DataError(
                f'A list in {root} names "{name}", so a dataset would go on reading that file and '
                f'not the pack. Make its paths relative, and keep the images below {root}.'
            )
        found.append(whole[len(prefix) :].replace(os.sep, '/'))
    return found


def _by_split(root: str, reading: Reading | None, files: Mapping[str, Entry]) -> dict[str, list]:
    """Every file once, in the order of the rows."""
    splits: dict[str, list[Item]] = collections.defaultdict(list)
    left = dict.fromkeys(files)
    if reading is not None:
        rows = reading.rows
        labels = rows.labels.compact()
        numbers = number_names(labels.texts)[0].tolist()
        sides = rows.columns['split'].tolist() if 'split' in rows.columns else None
        missing = []
        for row, path in enumerate(_within(root, reading.folder, rows.paths)):
            if path in left:
                del left[path]
                code = labels.codes[row]
                item = Item(path, numbers[code], labels.texts[code])
                splits[(sides[row] or _UNLISTED) if sides else 'train'].append(item)
            elif path not in files:
                missing.append(path)
        if missing:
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
            versions = [(*item, *files[item.path]) for item in part]
            shards.append(
                Shard(name, digest(FORMAT_VERSION, max_side, JPEG_QUALITY, versions), part)
            )
    return shards


def _contents(
    storage: Storage, root: str, max_side: int | None, broken: list[str], items: Sequence[Item]
) -> Iterator[Content]:
    for start in range(0, len(items), _FETCHED_AT_ONCE):
        some = items[start : start + _FETCHED_AT_ONCE]
        wholes = [paths.join(root, item.path) for item in some]
        for item, path, data in zip(some, wholes, storage.fetch(wholes)):
            if data is None:
                data = read_bytes(path, 'file', MAX_IMAGE_BYTES, 'Restore it, and pack again.')
            suffix = path.rpartition('.')[2].lower() if is_image_name(path) else 'bin'
            content = Content(data, _SUFFIXES.get(suffix, suffix))
            if max_side and (item.label is not None or is_image_name(path)):
                try:
                    content = shrink(content, path, max_side)
                except DataError:
                    broken.append(path)
            yield content


def _stored_rows(
    root: str, readings: _Readings, arguments: Mapping[str, Any], shards: Sequence[Shard]
) -> dict[str, Iterator[memoryview]]:
    shard_of = {item.path: at for at, shard in enumerate(shards) for item in shard.items}
    stored = {}
    for kind, reading in readings.items():

        class Known(kind):  # type: ignore[valid-type,misc]
            def find_reading(self, request: Request, reading: Reading = reading) -> Reading:
                rows = dataclasses.replace(reading.rows, columns=dict(reading.rows.columns))
                return dataclasses.replace(reading, rows=rows)

        for split in ('train', 'val', 'test', *('query', 'gallery') * kind.OF_IDENTITIES):
            with contextlib.suppress(MMDataError):  # asking for that split says the same
                dataset = Known(data_root=root, split=split, lazy_init=True, **arguments)
                folder, listing = dataset.read_split()
                key = stored_rows.key_of(dataset.catalog_request(), split, root)
                stored[key] = _chunks(root, folder, listing, shard_of)
    return stored


def _chunks(
    root: str, folder: str, listing: Annotations, shard_of: Mapping[str, int]
) -> Iterator[memoryview]:
    numbers = [shard_of.get(path, 0) for path in _within(root, folder, listing.paths)]
    below = paths.absolute(folder).removeprefix(root).strip('/')
    return stored_rows.chunks_of(listing, below, np.array(numbers, np.uint32))


def _files_of(root: str) -> dict[str, Entry]:
    files = {}
    for name in walk_files(root):
        if (entry := stat_of(path := paths.join(root, name))) is None:
            raise MissingFileError(f'{path} is a link that leads nowhere. Mend or remove it.')
        if not entry.is_folder and (is_image_name(name) or entry.size <= _LARGEST_OTHER_FILE):
            files[name] = entry
        else:
            warn(f'Left out {path}, which is an archive or too large to be a list.')
    return files


def pack_images(
    folder: str,
    out: str | Path | None,
    max_side: int | None = None,
    shard_size: float | None = None,
    layout: str | None = None,
    ann_file: str | None = None,
) -> str:
    """Write all splits of ``folder`` and its lists into ``out``, and return a line that says so.

    A run that was killed, or whose shards were damaged, goes on where it stopped.

    Args:
        max_side: Shrink images with a longer side than this.
        shard_size: In megabytes. By default 1/32 of the set, from 1 to 64.
        layout: As for a dataset, where the folder is not recognised without it.
        ann_file: Likewise.
    """
    root = paths.absolute(locate(folder))
    storage = Storage([root])
    require_folder(root, 'Give the folder to pack.')
    if max_side is not None:
        check_count('--max-side', max_side)
    if shard_size is not None and not 0 < shard_size < math.inf:
        raise ConfigError(f'--shard-size must be a positive number of megabytes, not {shard_size}.')
    if max_side and storage.shards and storage.shards.max_side:
        raise ConfigError(f'{root} was shrunk already. Pack the original images instead.')
    files = _files_of(root)
    if not any(map(is_image_name, files)):
        raise DataError(f'{root} holds no image files and no songs. {_NO_NEED}')
    if out is None:
        raise ConfigError('Packing images needs --out, the folder for the shards.')
    if Path(paths.canonical(out)).is_relative_to(paths.canonical(root)):
        raise ConfigError(
            f'--out lies in {root}, which would hold each image twice. Choose another.'
        )
    arguments = {'layout': layout, 'ann_file': ann_file}
    readings = _read_labels(root, arguments)
    splits = _by_split(root, next(iter(readings.values()), None), files)
    shards = _plan(splits, files, shard_size and shard_size * 1e6, max_side)
    is_large = len(files) >= STORE_ROWS_FROM
    stored = _stored_rows(root, readings, arguments, shards) if is_large else {}
    broken: list[str] = []
    read = functools.partial(_contents, storage, root, max_side, broken)
    kept = write_shards(Path(out), shards, read, stored, max_side)
    if broken:
        warn(f'{len(broken):,} broken image(s) are stored as they are, such as {broken[0]}.')
    counts = [f'{split} {len(items):,}' for split, items in splits.items() if split != _NOT_IMAGES]
    size = sum(Path(out, shard.name).stat().st_size for shard in shards)
    return (
        f'Packed in {out}: {len(shards):,} shard(s), {format_size(size)}; images: '
        f'{", ".join(counts)}' + f'; {kept:,} shard(s) were there already' * bool(kept)
    )
