"""Tell whether a ``data_root`` holds WebDataset shards, Parquet files or HDF5 arrays."""

from __future__ import annotations

import fnmatch
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...catalog.rows import Request
from ...codecs.images import is_image_name
from ...errors import ConfigError, DataError, MissingFileError
from ...storage import paths
from ...storage.storage import Storage
from ...storage.stores import ARCHIVES, require_folder, stat_of, walk_files
from .hdf5 import HDF5Images
from .parquet import ParquetImages
from .source import PackedSource
from .webdataset import WebDatasetShards

FORMATS: dict[str, type[PackedSource]] = {
    kind.LAYOUT: kind for kind in (WebDatasetShards, ParquetImages, HDF5Images)
}

_MOST_FIGURES = 20
"""A folder of numbered shards may also hold this many pictures, as for its README."""
_MOST_IN_A_RANGE = 1_000_000
_NUMBERED = re.compile(r'\d{3}\.\w+$')
_RANGE = re.compile(r'\{(\d+)\.\.(\d+)\}')
_PATTERN = re.compile(rf'[^/]*(\*|{_RANGE.pattern}).*')


def _format_of(name: str) -> type[PackedSource] | None:
    return next((kind for kind in FORMATS.values() if name.lower().endswith(kind.SUFFIXES)), None)


def _expand(pattern: str) -> Iterator[str]:
    """WebDataset's ranges, such as ``{000..012}``."""
    if (found := _RANGE.search(pattern)) is None:
        yield pattern
        return
    numbers = range(int(found[1]), int(found[2]) + 1)
    for number, rest in ((n, r) for n in numbers for r in _expand(pattern[found.end() :])):
        yield f'{pattern[: found.start()]}{number:0{len(found[1])}d}{rest}'


def _matching(root: str, pattern: str) -> list[str]:
    require_folder(root)
    names = list(walk_files(root))
    found: list[str] = []
    known = set(names)
    for wanted in itertools.islice(_expand(pattern), _MOST_IN_A_RANGE):
        own = fnmatch.filter(names, wanted) if '*' in wanted else {wanted} & known
        if not own:
            raise MissingFileError(f'There is no {paths.join(root, wanted)}. Check data_root.')
        found += own
    return list(dict.fromkeys(found))


def _in_place_of_images(folder: str) -> list[str]:
    """The files of a folder that holds no images of its own. It stops at the first few."""
    files, images = [], 0
    for name in walk_files(folder):
        images += is_image_name(name)
        if images > _MOST_FIGURES:
            return []
        if _format_of(name):
            files.append(name)
    return files if not images or any(map(_NUMBERED.search, files)) else []


def _has_class_members(tar: str) -> bool:
    first = list(itertools.islice(walk_files(tar), 10))
    labelled = {name.partition('.')[0] for name in first if name.endswith('.cls')}
    return any(is_image_name(name) and name.partition('.')[0] in labelled for name in first)


def open_packed(
    request: Request, storage: Storage, backend_args: Mapping[str, Any] | None = None
) -> PackedSource | None:
    """The source for ``request.folder``, on which ``storage`` is open. None for image files."""
    asked = FORMATS.get(request.layout) if isinstance(request.layout, str) else None
    if asked and request.ann_file:
        raise ConfigError(f'layout={request.layout!r} takes no ann_file: the labels are inside.')
    if not asked and (request.ann_file or request.layout or storage.shards):
        return None
    root = paths.absolute(request.folder)
    entry = stat_of(root)
    if entry is None and (pattern := _PATTERN.search(root)):
        root = paths.absolute(root[: pattern.start()])
        storage = Storage([root], backend_args)
        files = _matching(root, pattern[0])
    elif entry and (kind := _format_of(root)) and (not entry.is_folder or root.endswith(ARCHIVES)):
        if kind is WebDatasetShards and not asked and not _has_class_members(root):
            return None
        root, files = paths.parent(root), [root[len(paths.parent(root)) :].lstrip('/\\')]
        storage = Storage([root], backend_args) if kind is WebDatasetShards else storage
    elif asked:
        require_folder(root)
        files = list(walk_files(root))
    elif not (entry and entry.is_folder and (files := _in_place_of_images(root))):
        return None
    kinds = [asked] if asked else list(filter(None, dict.fromkeys(map(_format_of, files))))
    if len(kinds) > 1:
        choices = ' or '.join(f'layout={kind.LAYOUT!r} for the {kind.TITLE}' for kind in kinds)
        raise DataError(f'{root} holds data of several formats. Say which to read: {choices}.')
    if not (files := [name for name in files if _format_of(name) in kinds]):
        wanted = asked.TITLE if asked else 'tar, Parquet or HDF5 files'
        raise DataError(f'{request.folder} holds no {wanted}. Check data_root and layout.')
    return kinds[0](storage, root, files, request)
