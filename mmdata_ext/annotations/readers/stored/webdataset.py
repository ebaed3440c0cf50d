"""WebDataset shards: tar files in which the members that share a name are one sample.

A field is a short text member, such as ``cls``, or a key of a ``json`` member.
"""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ....codecs.images import is_image_name
from ....core.columns import Categorical
from ....core.table import Table
from ....core.threads import map_in_threads
from ....errors import DataError, inform
from ....storage import paths
from ....storage.archive_index import Found, scan_tar
from ....storage.blobs import Blob
from ....storage.caches import cached_index
from ....storage.digests import content_digest
from ....storage.files import digest
from ....storage.sharing import share
from ....storage.stores import is_clutter
from ....storage.tree import Tree
from ...index import FileIndex
from ...spec import Part
from .rows import StoredRows, as_text, existing_blob, matching_files

_INDEX_VERSION = 3
_LARGEST_JSON = 2**20
_LONGEST_VALUE = 1000
_SCANS_AT_ONCE = 4
_PLACE = np.dtype(
    [('part', 'i8'), ('offset', 'i8'), ('size', 'i8'), ('crc', 'i8'), ('digest', 'u8')]
)


def _key_and_suffix(name: str) -> tuple[str, str]:
    folder, slash, base = name.rpartition('/')
    stem, _, suffix = base.partition('.')
    return folder + slash + stem, suffix


def _is_read(name: str, size: int) -> bool:
    return is_image_name(name) or size <= (
        _LARGEST_JSON if name.endswith('json') else _LONGEST_VALUE
    )


def _fields(blob: Blob, name: str, content: bytes) -> Iterator[tuple[str, str]]:
    suffix = _key_and_suffix(name)[1]
    if not suffix.endswith('json'):
        with contextlib.suppress(UnicodeError):  # a pickle or an array
            yield suffix, content.decode().strip()
        return
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f'{blob.path}: {name} is not JSON ({error}).') from error
    for key, field in value.items() if isinstance(value, dict) else [(suffix, value)]:
        if not isinstance(field, dict | list):
            yield key, as_text(field)[:_LONGEST_VALUE]


def _samples(blob: Blob, image: str | None) -> Iterator[tuple[str, tuple, dict[str, str]]]:
    """The name of each sample's image, its place and digest, and the sample's fields."""
    members = (m for m in scan_tar(blob, _is_read) if not any(map(is_clutter, m.name.split('/'))))
    keys = set()
    for key, own in itertools.groupby(members, lambda member: _key_and_suffix(member.name)[0]):
        images: dict[str, Found] = {}
        fields: dict[str, str] = {}
        for member in own:
            suffix = _key_and_suffix(member.name)[1]
            if member.target is not None:
                raise DataError(f'{blob.path}: {member.name} is a link. Store the file itself.')
            if is_image_name(member.name):
                images[suffix] = member
            elif member.content is not None:
                for name, value in _fields(blob, member.name, member.content):
                    fields[f'{suffix}.{name}' if name in fields else name] = value
        is_sample = key in keys or 'cls' in fields  # and no README or the like
        if not images and not (fields and is_sample):
            continue
        if not images or key in keys:
            raise DataError(
                f'{blob.path}: the sample "{key}" comes twice, or has no image beside it. The '
                'files of a sample must follow each other, as "tar --sort=name" leaves them.'
            )
        keys.add(key)
        if image not in images and (image or len(images) > 1):
            choices = ' or '.join(f'columns=dict(image={suffix!r})' for suffix in images)
            raise DataError(
                f'{blob.path}: cannot tell the image of the sample "{key}". Name one that every '
                f'sample has: {choices}.'
            )
        found = images[image] if image else images.popitem()[1]
        yield found.name, (*found.place, content_digest(found.content or b'')), fields


def _index(files: dict[str, Blob], image: str | None, root: str) -> Iterable[memoryview]:
    """The places of the images, and each field under its name with a dot in front."""
    inform(f'Reading {len(files):,} shard(s) in {root} once, to find their samples.')
    scans = map_in_threads(lambda b: list(_samples(b, image)), files.values(), _SCANS_AT_ONCE)
    names: list[str] = []
    tables = []
    for number, (file, samples) in enumerate(zip(files, scans)):
        names += (f'{file}/{name}' for name, _, _ in samples)
        places = np.array([(number, *place) for _, place, _ in samples], _PLACE)
        headings = dict.fromkeys(name for *_, fields in samples for name in fields)
        fields = {f'.{n}': Categorical.of(own[2].get(n, '') for own in samples) for n in headings}
        tables.append(Table({name: places[name] for name in _PLACE.names or ()} | fields))
    joined = Table.concatenate(tables)
    columns = {name: joined.stored(name) for name in joined.names}
    texts = {name: own.texts for name, own in columns.items() if name.startswith('.')}
    return Tree.chunks(names, columns | {name: columns[name].codes for name in texts}, texts)


def read_webdataset(part: Part, root: str, index: FileIndex) -> list[StoredRows]:
    """The rows of each tar, whose paths are ``<tar>/<member>``, through one cached index."""
    index.storage.include(root)
    names, image = matching_files(index, root, part.file, part.format), part.columns.get('path')
    files = {file: existing_blob(paths.join(root, file)) for file in names}
    versions = [(blob.path, blob.size, blob.version) for blob in files.values()]
    name = digest('webdataset', _INDEX_VERSION, root, versions, image)

    def stored() -> Any:
        return cached_index(name, lambda: _index(files, image, root))

    is_remote = index.storage.is_remote
    tree = Tree(share(f'the index {name}', lambda: stored()[:]) if is_remote else stored())
    index.storage.add_shards(root, tree, list(files.values()))
    order = np.lexsort((tree.arrays['offset'], tree.arrays['part']))
    ends = np.cumsum(np.bincount(tree.arrays['part'], minlength=len(files)))
    found = []
    for file, entries in zip(files, np.split(order, ends)):
        fields = {}
        for heading, texts in tree.facts.items():
            used, codes = np.unique(tree.arrays[heading][entries], return_inverse=True)
            fields[heading[1:]] = Categorical(codes, [texts[code] for code in used.tolist()])
        found.append(StoredRows(file, list(map(tree.name, entries.tolist())), fields))
    return found
