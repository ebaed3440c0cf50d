"""Omniglot (Lake, Salakhutdinov and Tenenbaum 2015) as a re-identification task."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..catalog.layouts import Layout
from ..catalog.rows import Annotations, join, select
from ..codecs.images import find_images
from ..download import Downloader, RemoteFile
from ..errors import ConfigError, DataError, check_choice
from ..registry import DATASETS, register
from ..storage.stores import list_folder
from ..transforms import LoadImages
from .reid import ReIDDataset

_URL = 'https://github.com/brendenlake/omniglot/raw/master/python/{}.zip'
_DRAWERS = 20
_FOR_OWN_DATA = ('layout', 'columns', 'group_by', 'fold', 'val_share', 'test_share')
_MD5_AND_CHARACTERS = {
    'images_background': ('68d2efa1b9178cc56df9314c21c6e718', 964),
    'images_evaluation': ('6b91aef0f799c5bb55b94e3f2daec811', 659),
    'images_background_small1': ('e704a628b5459e08445c13499850abc4', 136),
    'images_background_small2': ('b75a71a51d3b13f821f212756fe481fd', 156),
}


@register(DATASETS)
class Omniglot(ReIDDataset):
    """Each character is an identity, and each of its 20 drawers a camera.

    Args:
        data_root: Where the zips, or their unpacked folders, are or will be.
        subset: Which published archive to read.
        exclude: Another archive, whose alphabets are left out.
        orientations: 4 adds the quarter turns of each character as new identities, and 8 their
            mirror images too. ``LoadImages`` turns the pixels.
        query_drawers: Drawers 1 to this are the queries; the rest are the gallery.
        download: Whether missing files may be fetched.
        mirrors: Base URLs or folders that replace the public source.
        skip_integrity_check: Accept other checksums and counts.
        **kwargs: As for :class:`ReIDDataset`. ``split='train'`` is all drawers.
    """

    FILES = {
        name: RemoteFile(
            f'{name}.zip', [_URL.format(name)], f'md5:{md5}', 'extract', max_bytes=2**28
        )
        for name, (md5, _) in _MD5_AND_CHARACTERS.items()
    }
    SUBFOLDERS = ('omniglot-py',)

    def __init__(
        self,
        data_root: str | os.PathLike = '',
        subset: str = 'images_background_small1',
        exclude: str | None = None,
        orientations: int = 1,
        query_drawers: int = 4,
        download: bool = True,
        mirrors: Sequence[str] | None = None,
        skip_integrity_check: bool = False,
        **kwargs: Any,
    ) -> None:
        check_choice('subset', subset, self.FILES)
        if exclude is not None:
            check_choice('exclude', exclude, self.FILES)
        if orientations not in (1, 4, 8):
            raise ConfigError(f'orientations must be 1, 4 or 8, not {orientations!r}.')
        if query_drawers not in range(1, _DRAWERS):
            raise ConfigError(f'query_drawers must be from 1 to 19, not {query_drawers!r}.')
        if kwargs.get('split') == 'val' or kwargs.keys() & _FOR_OWN_DATA:
            raise ConfigError(
                "Omniglot is divided by subset and exclude, so it takes no split='val' and none "
                f'of {", ".join(_FOR_OWN_DATA)}.'
            )
        self.subset, self.exclude = subset, exclude
        self.orientations, self.query_drawers = orientations, query_drawers
        self._downloader = Downloader(
            Path(data_root or ''), self.SUBFOLDERS, mirrors, download, not skip_integrity_check
        )
        super().__init__(data_root=data_root, **kwargs)

    def _alphabets_folder(self, subset: str) -> Path:
        folder = self._downloader.provide([self.FILES[subset]])[0]
        return folder / subset if (folder / subset).is_dir() else folder

    def find_layout(self) -> tuple[Path, Layout]:
        folder = self._alphabets_folder(self.subset)
        paths = find_images(folder)
        expected = _MD5_AND_CHARACTERS[self.subset][1] * _DRAWERS
        if self._downloader.verify and len(paths) != expected:
            raise DataError(
                f'{folder} holds {len(paths)} drawings, not {expected}. Move it away to get it '
                'again, or pass skip_integrity_check=True.'
            )
        left_out = list_folder(self._alphabets_folder(self.exclude))[0] if self.exclude else []
        paths = [path for path in paths if path.partition('/')[0] not in left_out]
        drawers = np.array([_drawer(folder, path) for path in paths], np.int64)
        characters = [path.rpartition('/')[0] for path in paths]
        distinct, identities = np.unique(characters, return_inverse=True)
        names = [
            f'{name} (orientation {turn})' if turn else str(name)
            for name in distinct
            for turn in range(self.orientations)
        ]
        listing = join(
            [
                Annotations(paths, identities * self.orientations + turn, drawers, names)
                for turn in range(self.orientations)
            ]
        )
        is_query = listing.cameras <= self.query_drawers
        return (
            folder,
            lambda split: (
                listing if split == 'train' else select(listing, is_query == (split == 'query'))
            ),
        )

    def columns_of(self, listing: Annotations, *args: Any, **kwargs: Any) -> dict[str, Any]:
        columns = super().columns_of(listing, *args, **kwargs)
        if self.orientations > 1:
            if not any(isinstance(step, LoadImages) for step in self.pipeline.transforms):
                raise ConfigError(
                    'orientations needs LoadImages in the pipeline, to turn the pixels.'
                )
            columns['orientation'] = listing.identities % self.orientations
        return columns


def _drawer(folder: Path, path: str) -> int:
    found = re.fullmatch(r'[^/]+/[^/]+/\d+_(\d{1,9})\.\w+', path)
    if not found:
        raise DataError(f'{folder / path}: expected <alphabet>/<character>/<number>_<drawer>.png.')
    return int(found[1])
