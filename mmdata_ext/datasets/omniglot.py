"""Omniglot (Lake, Salakhutdinov and Tenenbaum 2015) as a re-identification task."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..annotations.index import FileIndex
from ..core.columns import Constant, TextColumn
from ..core.table import Table
from ..download import Downloader, RemoteFile
from ..errors import ConfigError, DataError, check_choice
from ..registry import DATASETS, register
from ..storage.stores import list_folder
from ..transforms import LoadImages
from .reid import ReIDDataset

_URL = 'https://github.com/brendenlake/omniglot/raw/master/python/{}.zip'
_DRAWERS = 20
_FOR_OWN_DATA = ('spec', 'layout', 'columns', 'group_by', 'fold', 'val_share', 'test_share')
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

    @property
    def spec(self) -> None:
        """There is none: ``subset`` and ``exclude`` say what it is."""

    def load_table(self) -> Table:
        turned = self.orientations
        if turned > 1 and not any(isinstance(t, LoadImages) for t in self.pipeline.transforms):
            raise ConfigError('orientations needs LoadImages in the pipeline, to turn the pixels.')
        folder, paths = self._drawings()
        characters, identities = np.unique(
            [p.rpartition('/')[0] for p in paths], return_inverse=True
        )
        self._names = [
            f'{name} (orientation {turn})' if turn else str(name)
            for name in characters
            for turn in range(turned)
        ]
        drawers = np.tile([_drawer(folder, path) for path in paths], turned)
        turns = np.repeat(np.arange(turned), len(paths))
        self.side = self.split or ('test' if self.test_mode else 'train')
        is_query = (drawers <= self.query_drawers) | (self.side == 'train')
        queries, gallery = np.flatnonzero(is_query), np.flatnonzero(~is_query)
        rows = dict(query=queries, gallery=gallery).get(self.side, np.append(queries, gallery))
        drawing = rows % len(paths)
        columns = {
            'img_prefix': Constant(self.data_prefix),
            'img_path': TextColumn(map(paths.__getitem__, drawing), str(folder)),
            'gt_label': identities[drawing] * turned + turns[rows],
            'camera': drawers[rows],
            'is_query': is_query[rows],
            'is_gallery': ~is_query[rows] | (self.side == 'train'),
        }
        return Table(columns | ({'orientation': turns[rows]} if turned > 1 else {}))

    def _drawings(self) -> tuple[Path, list[str]]:
        folder = self._alphabets_folder(self.subset)
        paths = FileIndex(str(folder)).images_below()
        expected = _MD5_AND_CHARACTERS[self.subset][1] * _DRAWERS
        if self._downloader.verify and len(paths) != expected:
            raise DataError(
                f'{folder} holds {len(paths)} drawings, not {expected}. Move it away to get it '
                'again, or pass skip_integrity_check=True.'
            )
        left_out = list_folder(self._alphabets_folder(self.exclude))[0] if self.exclude else []
        return folder, [path for path in paths if path.partition('/')[0] not in left_out]


def _drawer(folder: Path, path: str) -> int:
    found = re.fullmatch(r'[^/]+/[^/]+/\d+_(\d{1,9})\.\w+', path)
    if not found:
        raise DataError(f'{folder / path}: expected <alphabet>/<character>/<number>_<drawer>.png.')
    return int(found[1])
