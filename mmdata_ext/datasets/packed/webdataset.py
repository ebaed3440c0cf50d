"""WebDataset shards: tar files in which the members that share a name are one sample."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...catalog.rows import Coded, some_of
from ...codecs.images import is_image_name
from ...core.batch import Batch
from ...core.table import Table
from ...core.threads import map_in_threads
from ...errors import DataError, inform
from ...storage.archive_index import Found, scan_tar
from ...storage.blobs import Blob
from ...storage.caches import cached_index
from ...storage.files import digest
from ...storage.sharing import share
from ...storage.stores import blob_of, is_clutter
from ...storage.tree import Tree
from .source import PackedSource, Part, as_text

_INDEX_VERSION = 1
_LARGEST_ANNOTATION = 2**20
_LONGEST_VALUE = 1000
_TEXTS = (
    'cls',
    'cls2',
    'class',
    'label',
    'id',
    'index',
    'txt',
    'text',
    'identity',
    'pid',
    'camera',
)
_SCANS_AT_ONCE = 4


class _Sample(NamedTuple):
    """Members by what follows the first dot of their names, and the fields of the texts."""

    key: str
    images: dict[str, Found]
    fields: dict[str, str]


class _Choice(NamedTuple):
    """With no ``image``, a sample has only one, of any suffix."""

    image: str | None
    label: str | None
    camera: str | None


def _key_and_suffix(name: str) -> tuple[str, str]:
    folder, slash, base = name.rpartition('/')
    stem, _, suffix = base.partition('.')
    return folder + slash + stem, suffix


class WebDatasetShards(PackedSource):
    """A field is a small text member, such as ``cls``, or a key of a ``json`` member."""

    LAYOUT, TITLE, SUFFIXES = 'webdataset', 'WebDataset shards', ('.tar',)

    def _samples(self, blob: Blob) -> Iterator[_Sample]:
        texts = {*_TEXTS, *self.request.columns.values()}

        def is_text(name: str, size: int) -> bool:
            suffix = _key_and_suffix(name)[1]
            is_small = size <= _LARGEST_ANNOTATION and not is_image_name(name)
            return is_small and (suffix in texts or suffix.endswith('json'))

        members = (
            member
            for member in scan_tar(blob, is_text)
            if not any(map(is_clutter, member.name.split('/')))
        )
        for key, own in itertools.groupby(members, lambda m: _key_and_suffix(m.name)[0]):
            sample = _Sample(key, {}, {})
            for member in own:
                suffix = _key_and_suffix(member.name)[1]
                if member.target is not None:
                    raise DataError(f'{blob.path}: {member.name} is a link. Store the file itself.')
                if is_image_name(member.name):
                    sample.images[suffix] = member
                elif member.content is not None:
                    for name, value in _fields(blob, member, suffix):
                        taken = name in sample.fields
                        sample.fields[f'{suffix}.{name}' if taken else name] = value
            if sample.images:
                yield sample
            elif sample.fields and not key.rpartition('/')[2].startswith('__'):
                raise DataError(
                    f'{blob.path}: the sample "{key}" has no image beside it. The files of a '
                    'sample must follow each other, as "tar --sort=name" leaves them.'
                )

    def _choose(self, blobs: list[Blob]) -> _Choice:
        """By the first sample of the training shards, since test shards may lack labels."""
        for blob in sorted(blobs, key=lambda blob: 'train' not in blob.path[len(self.root) :]):
            with contextlib.closing(self._samples(blob)) as samples:  # type: ignore[type-var]
                for key, images, fields in samples:
                    where = f'{blob.path}, sample "{key}"'
                    if not fields and self.request.with_label:
                        raise DataError(
                            f'{where} has no label, such as a .cls or .json file of its name. If '
                            'the tar is an archive of folders, give it alone as data_root.'
                        )
                    is_plain = len(images) == 1 and 'path' not in self.request.columns
                    return _Choice(
                        None if is_plain else self.choose('image', list(images), where),
                        self.choose('label', list(fields), where),
                        self.choose('camera', list(fields), where),
                    )
        raise DataError(f'The tar files in {self.root} hold no images.')

    def _scan(self, blob: Blob, choice: _Choice) -> list[tuple[Found, str, str]]:
        rows, keys = [], set()
        for key, images, fields in self._samples(blob):
            if key in keys:
                raise DataError(f'{blob.path} holds the sample "{key}" twice. Write it again.')
            keys.add(key)
            if choice.image not in images and (choice.image or len(images) > 1):
                raise DataError(
                    f'{blob.path}: the sample "{key}" has the images {some_of(images)}. Name one '
                    'that every sample has, with columns=dict(image=...).'
                )
            image = images[choice.image] if choice.image else next(iter(images.values()))
            label, camera = (fields.get(name or '', '') for name in choice[1:])
            rows.append((image, label, camera))
        return rows

    def _index(self, blobs: list[Blob]) -> Iterable[memoryview]:
        inform(f'Reading {len(blobs):,} shard(s) in {self.root} once, to find their samples.')
        choice = self._choose(blobs)
        names: list[str] = []
        labels: list[str] = []
        cameras: list[str] = []
        places = []
        scans = map_in_threads(lambda blob: self._scan(blob, choice), blobs, _SCANS_AT_ONCE)
        for part, (file, rows) in enumerate(zip(self.files, scans)):
            names += (f'{file}/{image.name}' for image, _, _ in rows)
            places.append(
                np.array([(part, *row[0].place) for row in rows], np.int64).reshape(-1, 4)
            )
            labels += (row[1] for row in rows)
            cameras += (row[2] for row in rows)
        columns = dict(zip(('part', 'offset', 'size', 'crc'), np.concatenate(places).T))
        label, camera = Coded.of(labels), Coded.of(cameras)
        columns |= {'label': label.codes, 'camera': camera.codes}
        return Tree.chunks(names, columns, {'labels': label.texts, 'cameras': camera.texts})

    def read_parts(self) -> Iterator[Part]:
        blobs, request = [blob_of(self.whole(name)) for name in self.files], self.request
        files = [(blob.path, blob.size, blob.version) for blob in blobs]
        asked = sorted(request.columns.items()), request.of_identities, request.with_label
        name = digest('webdataset', _INDEX_VERSION, self.root, files, asked)

        def index() -> Any:
            return cached_index(name, lambda: self._index(blobs))

        is_remote = self.storage.is_remote
        tree = Tree(share(f'the index {name}', lambda: index()[:]) if is_remote else index())
        self.storage.add_shards(self.root, tree, blobs)
        arrays, facts = tree.arrays, tree.facts
        order = np.lexsort((arrays['offset'], arrays['part']))
        counts = np.bincount(arrays['part'], minlength=len(blobs))
        for file, entries in zip(self.files, np.split(order, np.cumsum(counts))):
            yield Part(
                file,
                list(map(tree.name, entries.tolist())),
                Coded(arrays['label'][entries], facts['labels']),
                Coded(arrays['camera'][entries], facts['cameras']),
            )

    def attach_bytes(self, batch: Batch) -> None:
        self.storage.attach_bytes(batch)

    def expect_rows(self, table: Table, rows: np.ndarray, window: int | None = None) -> None:
        self.storage.expect_rows(table, rows, window)

    def shards_of(self, table: Table) -> np.ndarray | None:
        return self.storage.shards_of(table)


def _fields(blob: Blob, member: Found, suffix: str) -> Iterator[tuple[str, str]]:
    content = member.content or b''
    if not suffix.endswith('json'):
        yield suffix, as_text(content[:_LONGEST_VALUE])
        return
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f'{blob.path}: {member.name} is not JSON ({error}).') from error
    for name, field in value.items() if isinstance(value, dict) else [(suffix, value)]:
        if not isinstance(field, dict | list):
            yield name, as_text(field)[:_LONGEST_VALUE]
