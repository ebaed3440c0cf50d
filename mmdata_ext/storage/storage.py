"""What a dataset needs of the places that its files lie in."""

from __future__ import annotations

import contextlib
import functools
import os
import weakref
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from ..core.batch import Batch
from ..core.table import Table
from ..core.threads import map_in_threads
from ..errors import ConfigError, DataError, MMDataError, check_choice
from .blobs import Blob, LocalStore, changed
from .byte_cache import FETCH_THREADS, byte_cache
from .connections import Access
from .containers import Container, Member
from .files import StrPath
from .image_columns import ImageColumns
from .paths import absolute, is_url
from .remote import Listing, RemoteStore, remote_store
from .shards import Shards
from .sharing import share
from .stores import (
    MAX_IMAGE_BYTES,
    Pin,
    blob_of,
    descend,
    find_holder,
    forget_opened,
    take_credentials,
)
from .tree import Tree
from .windows import Window

_OF_MMENGINE = ('backend', 'path_mapping', 'enable_mc')


def _options_of(backend_args: Mapping[str, Any] | None) -> dict[str, Any]:
    """fsspec's options among ``backend_args``."""
    if not isinstance(backend_args, Mapping | None):
        raise ConfigError('backend_args must be a dict, such as dict(anon=True).')
    given = backend_args or {}
    backend = given.get('backend', 'local')
    check_choice('backend in backend_args', backend, ('local', 'disk', 'http', 'petrel', 's3'))
    if given.get('conf_path'):
        raise ConfigError(
            'backend_args: conf_path is not read. Give the endpoint as endpoint_url, and the keys '
            'in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.'
        )
    return {name: _plain(value) for name, value in given.items() if name not in _OF_MMENGINE}


def _plain(value: Any) -> Any:
    return {k: _plain(v) for k, v in value.items()} if isinstance(value, Mapping) else value


def locate(path: StrPath | None, backend_args: Mapping[str, Any] | None = None) -> str:
    """Where a dataset reads ``path``: after MMEngine's ``path_mapping``, and with no password."""
    path = os.fspath(path or '')
    _options_of(backend_args)
    for old, new in ((backend_args or {}).get('path_mapping') or {}).items():
        # MMEngine maps whole file paths, which always go on past a folder's slash.
        if path and old in path + '/':
            path = (path if old in path else path + '/').replace(old, new, 1)
            break
    return take_credentials(path)


def _list(store: RemoteStore, place: str) -> bytes:
    """The place that was listed, which may be an archive around ``place``, and its files."""
    root, files = place, store.list_all(place)
    if not files and (holder := find_holder(store, place)) and holder[0] != place:
        root, files = holder[0], store.list_all(holder[0])
    return os.fsencode(root) + b'\0' + files


class Storage:
    """Opens a dataset's folders, archives and buckets. It travels with the dataset to workers.

    A bucket is listed once, by rank 0, and its paths are answered from that listing for as long as
    this object lives.

    Args:
        places: ``data_root``, ``ann_file`` and the like, from :func:`locate`. Empty ones are
            passed over.
        backend_args: MMEngine's, or the options of the fsspec file system.
    """

    def __init__(
        self, places: Iterable[StrPath | None], backend_args: Mapping[str, Any] | None = None
    ) -> None:
        options = _options_of(backend_args)
        self._places: dict[str, RemoteStore | None] = {}
        self._joined: list[tuple[str, Tree, list[tuple[str, str]]]] = []
        self.columns = ImageColumns()
        forget_opened()
        self._add_places({absolute(take_credentials(place)) for place in places if place}, options)

    def include(self, folder: str) -> None:
        """Open an absolute folder instead of the places inside it, unless it is open."""
        if not any(f'{folder}/'.startswith(f'{known}/') for known in self._places):
            kept = (place for place in self._places if not place.startswith(f'{folder}/'))
            self._places = {place: self._places[place] for place in kept}
            self._add_places({folder}, {})

    def _add_places(self, places: set[str], options: dict[str, Any]) -> None:
        for place in sorted(places, key=len):
            if not is_url(place):
                self._places[place] = None
            elif not any(f'{place}/'.startswith(f'{known}/') for known in self._places):
                known = remote_store(place).connection.access
                access = Access(options or known.options, known.login, known.queries)
                store = remote_store(place, access)
                listed = share(f'the listing of {place}', functools.partial(_list, store, place))
                root, _, files = listed.partition(b'\0')
                top = os.fsdecode(root)
                self._places[top] = Listing(store.connection, top, Tree(files)) if files else store
        self._connect()

    def __getstate__(self) -> dict[str, Any]:
        return {'_places': self._places, '_joined': self._joined, 'columns': self.columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def __deepcopy__(self, memo: dict) -> Storage:
        return self

    def _connect(self) -> None:
        self._pins: list[Pin] = []
        self._holders: list[tuple[str, Container | Listing]] = []
        self._announced: MutableMapping[Table, int] = weakref.WeakKeyDictionary()
        for place, remote in self._places.items():
            if remote:  # a worker learns the access from this, for paths outside the places
                remote_store(place, remote.connection.access)
            try:
                store, top = descend(remote or LocalStore(), place)
            except MMDataError:
                raise
            except (OSError, ValueError) as error:
                raise DataError(f'Cannot open {place}: {error}.') from error
            if remote:
                self._pins.append(Pin([top or place], store))
            if isinstance(store, Container | Listing):
                self._holders.append((os.path.join(top or place, ''), store))
        self._windows = {s: Window(s) for _, s in self._holders if isinstance(s, Container)}
        self.is_remote = bool(self._pins)
        self._sharded: list[Container] = [self.shards] if self.shards else []
        for root, tree, files in self._joined:
            blobs = [blob_of(path) for path, _ in files]
            for blob, (path, version) in zip(blobs, files):
                if blob.version != version:
                    raise DataError(f'{changed(path).strerror}.')
            self._hold_shards(Container(root, tree, blobs))

    def add_shards(self, root: str, tree: Tree, blobs: Sequence[Blob]) -> None:
        """Read the tar files below ``root`` through one index of them all."""
        self._joined.append((root, tree, [(blob.path, blob.version) for blob in blobs]))
        self._hold_shards(Container(root, tree, blobs))

    def _hold_shards(self, shards: Container) -> None:
        self._sharded.append(shards)
        self._windows[shards] = Window(shards)
        self._holders.insert(0, (os.path.join(shards.root, ''), shards))
        if shards.is_remote:
            self._pins.append(Pin([part.path for part in shards.parts], shards))

    @property
    def shards(self) -> Shards | None:
        """The folder of shards among the places, if there is one."""
        return next((store for _, store in self._holders if isinstance(store, Shards)), None)

    def _known_blob(self, path: str) -> Blob | None:
        """The file, if an index or a listing has it. This never waits for a network."""
        for whole in (path, None):  # nearly every path is tidy already
            whole = whole or absolute(path)
            for prefix, store in self._holders:
                if whole.startswith(prefix) and (blob := store.known_blob(whole)):
                    return blob if blob.size <= MAX_IMAGE_BYTES else None
        return None

    def fetch(self, paths: Sequence[str]) -> list[bytes | None]:
        """The files' bytes, fetched together. None where reading the path says what is wrong."""
        blobs = list(map(self._known_blob, paths))
        contents: list[bytes | None] = [None] * len(paths)
        for at, blob in enumerate(blobs):
            with contextlib.suppress(OSError):
                contents[at] = blob.peek(0, blob.size) if blob else None
        for column, rows in self.columns.rows_at(paths).items():
            for at, data in zip(rows, column.take(list(rows.values()))):
                contents[at] = data

        def wait_for(at: int) -> bytes | None:
            try:
                blob = blobs[at] or blob_of(paths[at])
                return blob.read(0, blob.size) if blob.size <= MAX_IMAGE_BYTES else None
            except OSError:
                return None

        absent = [at for at, data in enumerate(contents) if data is None and is_url(paths[at])]
        for at, fetched in zip(absent, map_in_threads(wait_for, absent, FETCH_THREADS)):
            contents[at] = fetched
        return contents

    def attach_bytes(self, batch: Batch) -> None:
        """Give a batch whose ``img_path`` are not loose files their content, as ``img_bytes``."""
        paths = batch['img_path']
        if self._holders or self.columns or self.is_remote or (len(paths) and is_url(paths[0])):
            batch['img_bytes'] = self.fetch(paths)

    def expect_rows(self, table: Table, rows: np.ndarray, window: int | None = None) -> None:
        """Start to fetch these rows' images, and return at once.

        ``window`` is the number of shards that the sampler keeps to, if it does.
        """
        if self.columns:
            self.columns.expect(table.gather(rows)['img_path'], window)
        if self.columns or not self.is_remote or self._is_cached(table, len(rows)):
            return
        for blob in map(self._known_blob, table.gather(rows)['img_path']):
            if isinstance(blob, Member):
                blob.expect(0, blob.size, self._windows[blob.container].admits(blob, window))
            elif blob is not None:
                blob.expect(0, blob.size)

    def _is_cached(self, table: Table, count: int) -> bool:
        """After an epoch's worth of rows, the blocks of a set that fits the cache are all there."""
        before = self._announced.get(table, 0)
        self._announced[table] = before + count
        fits = bool(self._windows) and all(store.fits_cache() for store in self._windows)
        return fits and before >= len(table)

    def rows_ahead(self) -> int | None:
        """How many images can be fetched ahead, and still be in the cache when they are read."""
        if self.columns:
            return self.columns.rows_ahead()
        sizes = [store.size / max(len(store.tree), 1) for store in self._windows if store.is_remote]
        listings = (store for store in self._places.values() if isinstance(store, Listing))
        sizes = sizes or [listing.tree.arrays['size'].mean() for listing in listings]
        return byte_cache().items_ahead(max(sizes)) if sizes else None

    def scaled_boxes(self, table: Table, boxes: np.ndarray) -> np.ndarray:
        """Boxes of the original images, in pixels of those that packing shrank."""
        if (shards := self.shards) is None or not shards.max_side:
            return boxes
        entries = (shards.tree.find(shards.name_of(path)) for path in table.column('img_path'))
        scales = shards.tree.arrays['scale'][[entry or 0 for entry in entries]]
        return boxes * np.tile(scales, 2)

    def shards_of(self, table: Table) -> np.ndarray | None:
        """The number of the shard that holds each row's image. None if there are no shards."""
        if not self._sharded:
            return self.columns.shards_of(table.column('img_path')) if self.columns else None
        starts = np.cumsum([0, *(len(shards.parts) for shards in self._sharded)]).tolist()
        first = dict(zip(self._sharded, starts))
        numbers = (
            first.get(blob.container, 0) + blob.part_number if isinstance(blob, Member) else 0
            for blob in map(self._known_blob, table.column('img_path'))
        )
        return np.fromiter(numbers, np.min_scalar_type(starts[-1]), len(table))

    def recorded_digests(self, paths: Sequence[str]) -> np.ndarray:
        """The digests that an index of shards has for the files, and 0 for the others."""
        digests = np.zeros(len(paths), np.uint64)
        for shards in self._sharded:
            if (recorded := shards.tree.numbers.get('digest')) is not None:
                for at, path in enumerate(map(absolute, paths)):
                    if path.startswith(f'{shards.root}/'):
                        entry = shards.tree.find(path[len(shards.root) + 1 :])
                        digests[at] = digests[at] if entry is None else recorded[entry]
        return digests
