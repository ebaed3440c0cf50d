"""The folder that ``mmdata pack`` writes for images, read as the folder that it was made from.

``MANIFEST`` has the format's version, the source's specs, the tar shards with their sizes, and the
index: a :class:`Tree` of the original paths. docs/storage.md describes the format.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.threads import map_in_threads
from ..errors import DataError
from .blobs import Blob, BlobStore
from .byte_cache import FETCH_THREADS
from .columns import read_columns
from .connections import AccessDenied
from .containers import Container
from .paths import join
from .tree import Tree

MANIFEST = 'mmdata-shards.json'
FORMAT_VERSION = 2

_REPAIR = 'Copy it again, or run the same "mmdata pack" again, which rewrites only what is missing.'


class Shards(Container):
    """Opening checks that every shard is there and whole, so that all ranks fail at the start.

    Attributes:
        specs: How its source was read, as a spec's dict for each task. Version 1 has none.
    """

    def __init__(self, store: BlobStore, root: str) -> None:
        self._store, self.root = store, root
        manifest = self._read_manifest()
        try:
            files = [manifest['index'], *manifest['shards']]
            threads = FETCH_THREADS if store.is_remote else 1
            index, *parts = map_in_threads(self._whole, files, threads)
            self.max_side, self.specs = manifest['max_side'], dict(manifest.get('specs', {}))
            self._tables = dict(manifest.get('tables', {}))
            tree = Tree(index.mapped())
        except DataError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f'The index in {root} is damaged ({error}). {_REPAIR}') from error
        super().__init__(root, tree, parts)

    def _read_manifest(self) -> dict[str, Any]:
        path = join(self.root, MANIFEST)
        try:
            manifest = json.loads(self._store.read(path))
            version = int(manifest['version'])
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f'{path} is damaged ({error}). {_REPAIR}') from error
        if version > FORMAT_VERSION:
            raise DataError(
                f'{self.root} has shards of format {version}, but this mmdata_ext reads up to '
                f'{FORMAT_VERSION}. Upgrade it.'
            )
        if manifest.get('unfinished'):
            raise DataError(
                f'Packing into {self.root} has not finished. Run the same "mmdata pack" again, '
                'which goes on where it stopped.'
            )
        return manifest

    def _whole(self, file: Mapping[str, Any]) -> Blob:
        path = join(self.root, file['name'])
        if '/' in file['name']:
            raise ValueError(f'it names {file["name"]}, which lies elsewhere')
        try:
            blob = self._store.blob(path)
        except FileNotFoundError:
            raise DataError(f'{path} is missing. {_REPAIR}') from None
        if blob.size != file['size']:
            state = 'cut short' if blob.size < file['size'] else 'not the file that was packed'
            raise DataError(
                f'{path} is {state}: it has {blob.size:,} bytes, not {file["size"]:,}. {_REPAIR}'
            )
        return blob

    def beside_shards(self, name: str) -> bytes | None:
        """A file that was put into the pack's folder afterwards, if there is one."""
        with contextlib.suppress(AccessDenied):
            if self._store.stat(path := join(self.root, name)):
                return self._store.read(path)
        return None

    def table(self, key: str) -> tuple[dict[str, np.ndarray], Any] | None:
        """The arrays and facts that packing stored under ``key``, if it did."""
        if (file := self._tables.get(key)) is None:
            return None
        blob = self._whole(file)
        try:
            return read_columns(blob.mapped())
        except ValueError as error:
            raise DataError(f'{blob.path} is damaged ({error}). {_REPAIR}') from error
