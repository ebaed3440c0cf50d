"""Find the files that a list names: in another folder, or with the suffix that it leaves out."""

from __future__ import annotations

import functools
import posixpath
import unicodedata
from collections.abc import Sequence

from ..errors import DataError
from ..io import paths
from ..io.images import is_image_name
from ..io.stores import is_file, is_folder, list_folder
from .patterns import splits_mentioned

_MOST_FOLDERS_TRIED = 64


class ListedFiles:
    """The files below ``root``.

    Args:
        near: The list's own folder, relative to ``root``, if the images may lie in a subfolder.
    """

    def __init__(self, root: str, near: str | None = None) -> None:
        self.root, self._near = root, near
        self._by_stem: dict[str, dict[str, list[str]]] = {}

    def _whole(self, path: str) -> str:
        return paths.join(self.root or '.', path)

    @functools.cached_property
    def _folders(self) -> list[str]:
        """Where the paths may start, two levels down at most."""
        if self._near is None:
            return ['']
        found = list(dict.fromkeys(['', self._near]))
        level = found if self.root and is_folder(self.root) else []
        for _ in range(2):
            level = [
                posixpath.join(folder, name)
                for folder in level
                for name in list_folder(self._whole(folder))[0][:_MOST_FOLDERS_TRIED]
            ]
            found += level
            if len(found) > _MOST_FOLDERS_TRIED:
                break
        return list(dict.fromkeys(found))[: 2 * _MOST_FOLDERS_TRIED]

    def with_suffix(self, path: str) -> list[str]:
        """The files that a path without an image suffix may mean."""
        folder, _, stem = path.rpartition('/')
        if folder not in self._by_stem:
            index = self._by_stem[folder] = {}
            whole = self._whole(folder)
            for name in list_folder(whole)[1] if is_folder(whole) else ():
                own = name.rpartition('.')[0] if is_image_name(name) else name
                index.setdefault(own, []).append(name)
                if own.isdigit():  # a spreadsheet drops leading zeros
                    index.setdefault('/' + own.lstrip('0'), []).append(name)
        index = self._by_stem[folder]
        names = index.get(stem) or (index.get('/' + stem.lstrip('0'), []) if stem.isdigit() else [])
        images = [name for name in names if is_image_name(name)]
        return [posixpath.join(folder, name) for name in images or names]

    def spelled_as_on_disk(self, path: str) -> str:
        """macOS stores accents decomposed, so a list and the disk may spell one name two ways."""
        forms = dict.fromkeys([path, *(unicodedata.normalize(f, path) for f in ('NFC', 'NFD'))])
        if len(forms) == 1 or paths.is_url(path):
            return path
        return next((form for form in forms if is_file(self._whole(form))), path)

    def _holds(self, folder: str, path: str) -> bool:
        path = posixpath.join(folder, path.replace('\\', '/'))
        try:
            if is_image_name(path):
                return is_file(self._whole(self.spelled_as_on_disk(path)))
            return bool(self.with_suffix(path))
        except DataError:  # a cell need not be a possible path
            return False

    def has(self, path: str) -> bool:
        """Whether a cell names a file. One that is a URL is never looked up."""
        if not path or paths.is_url(path):
            return False
        return self._holds('', path) or any(self._holds(f, path) for f in self._folders[1:])

    def starts_of(self, sample: Sequence[str], split: str | None) -> list[str]:
        """The folders that these paths start from: none if they are missing, or several."""
        if any(paths.is_url(path) or self._holds('', path) for path in sample):
            return ['']
        counts = {f: sum(self._holds(f, path) for path in sample) for f in self._folders[1:]}
        most = max(counts.values(), default=0)
        found = [folder for folder, count in counts.items() if count == most > len(sample) / 2]
        own = [folder for folder in found if folder == self._near != '']
        return own or [folder for folder in found if splits_mentioned(folder) == [split]] or found
