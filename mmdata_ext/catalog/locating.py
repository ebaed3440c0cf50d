"""Spell a list's paths as the disk does, with the folders and suffixes that it leaves out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ..codecs.images import is_image_name
from ..detect.split_words import splits_mentioned
from ..storage import paths
from .cells import Cells, all_have_suffixes
from .files import ListedFiles
from .rows import Coded, some_of

_Rows = TypeVar('_Rows', list[str], np.ndarray)


def sample_of(rows: _Rows) -> _Rows:
    return rows[:: max(len(rows) // 8, 1)][:8]


class Locator:
    """Rewrites ``cells.paths``.

    Attributes:
        folders: Where images were found that do not lie where the list says.
        warnings: One if images seem to be missing.
    """

    def __init__(self, cells: Cells, files: ListedFiles) -> None:
        self.cells, self.files, self.listed = cells, files, cells.paths
        self.folders: set[str] = set()
        self.warnings: list[str] = []
        inside, own = (paths.absolute(path) for path in (files.root, paths.parent(cells.path)))
        self._own_folder = paths.join(own, '').removeprefix(paths.join(inside, ''))

    def locate(self, splits: Coded) -> None:
        listed, files = self.listed, self.files
        listed[:] = [path.replace('\\', '/') for path in listed]
        to_check = () if all_have_suffixes(listed) else range(len(listed))
        bare = [row for row in to_check if not is_image_name(listed[row])]
        for code, split in enumerate(splits.texts):
            rows = np.flatnonzero(splits.codes == code)
            sample = [listed[row] for row in sample_of(rows)]
            if not sample or any(paths.is_url(path) or files.is_in_place(path) for path in sample):
                continue
            if 2 * sum(map(files.has, sample)) > len(sample):
                for row in rows.tolist():
                    self._find_elsewhere(row, split)
            else:
                self._note_missing(rows[0])
        for row in [row for row, path in enumerate(listed) if not path.isascii()]:
            listed[row] = files.spelled_as_on_disk(listed[row])
        for row in bare:
            if not is_image_name(listed[row]):
                self._add_suffix(row, is_usual=2 * len(bare) > len(listed))

    def _note_missing(self, row: int) -> None:
        self.warnings = self.warnings or [
            f'{self.cells.path}, line {self.cells.lines[row]}: '
            f'{paths.join(self.files.root, self.listed[row])} does not exist. If the images are '
            'in another folder, set data_prefix=dict(img_path=...).'
        ]

    def _find_elsewhere(self, row: int, split: str) -> None:
        path = self.listed[row]
        found = self.files.elsewhere(path)
        if len(found) > 1:
            below = self._own_folder
            near = [own for own in found if below and own.startswith(below)]
            named = [own for own in found if splits_mentioned(own.rpartition('/')[0]) == [split]]
            found = near or named or found
        if found:
            self.listed[row] = self._only(found, row)
            self.folders.add(found[0].partition('/')[0] if '/' in found[0] else '.')
        else:
            self._note_missing(row)

    def _add_suffix(self, row: int, is_usual: bool) -> None:
        path = self.listed[row]
        if found := [path] if paths.is_url(path) else self.files.with_suffix(path):
            self.listed[row] = self._only(found, row)
        elif not re.search(r'\.[A-Za-z]\w*$' if is_usual else r'[./]', path):
            raise self.cells.error(
                f'no image path: there is no "{path}" with an image suffix in '
                f'{self.files.root or "."}. Correct the row, or data_prefix.',
                row,
            )

    def _only(self, found: Sequence[str], row: int) -> str:
        if len(found) > 1:
            raise self.cells.error(
                f'"{self.listed[row]}" could be {some_of(found)}. Write its whole path, or name '
                'its folder with data_prefix=dict(img_path=...).',
                row,
            )
        return found[0]
