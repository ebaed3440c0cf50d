"""Find the files that a list names: in another folder, or with the suffix that it leaves out."""

from __future__ import annotations

import collections
import functools
import posixpath
import unicodedata
from collections.abc import Callable, Iterable

from ..codecs.images import is_image_name
from ..errors import DataError
from ..storage import paths
from ..storage.stores import is_file, is_folder, list_folder, walk_files


def _stem(name: str) -> str:
    return name.rpartition('.')[0] if is_image_name(name) else name


class _ByName:
    """Paths by the name of their file, with or without its suffix."""

    def __init__(self, files: Iterable[str]) -> None:
        self._paths = collections.defaultdict(list)
        for path in files:
            self._paths[self._key(_stem(path.rpartition('/')[2]))].append(path)

    @staticmethod
    def _key(stem: str) -> str:
        """A spreadsheet drops leading zeros, and macOS stores accents decomposed."""
        return stem.lstrip('0') if stem.isdigit() else unicodedata.normalize('NFC', stem)

    def find(self, name: str) -> list[str]:
        found = self._paths.get(self._key(_stem(name)), [])
        if is_image_name(name):
            whole = unicodedata.normalize('NFC', f'/{name}')
            return [p for p in found if unicodedata.normalize('NFC', f'/{p}').endswith(whole)]
        found = [path for path in found if _stem(path.rpartition('/')[2]) == name] or found
        return list(filter(is_image_name, found)) or found


class ListedFiles:
    """The files below ``root``. It is walked only when a path does not start there.

    Args:
        images: Gives the images below ``root``, where they are known already.
    """

    def __init__(self, root: str, images: Callable[[], Iterable[str]] | None = None) -> None:
        self.root, self._images = root, images
        self._place = paths.absolute(root or '.').rstrip('/')
        self._folders: dict[str, _ByName] = {}

    def _whole(self, path: str) -> str:
        return paths.join(self.root or '.', path)

    @functools.cached_property
    def _everything(self) -> _ByName:
        if self._images:
            return _ByName(self._images())
        files = walk_files(self.root) if self.root and is_folder(self.root) else ()
        return _ByName(filter(is_image_name, files))

    def with_suffix(self, path: str) -> list[str]:
        """The files that a path without an image suffix may mean."""
        folder, _, stem = path.rpartition('/')
        if folder not in self._folders:
            whole = self._whole(folder)
            self._folders[folder] = _ByName(list_folder(whole)[1] if is_folder(whole) else ())
        return [posixpath.join(folder, name) for name in self._folders[folder].find(stem)]

    def spelled_as_on_disk(self, path: str) -> str:
        """A list and the disk may spell one accent in two ways."""
        forms = dict.fromkeys([path, *(unicodedata.normalize(f, path) for f in ('NFC', 'NFD'))])
        if len(forms) == 1 or paths.is_url(path):
            return path
        return next((form for form in forms if is_file(self._whole(form))), path)

    def is_in_place(self, path: str) -> bool:
        try:
            if is_image_name(path):
                return is_file(self._whole(self.spelled_as_on_disk(path)))
            return bool(self.with_suffix(path))
        except DataError:  # a cell need not be a possible path
            return False

    def elsewhere(self, path: str) -> list[str]:
        """The images whose paths end as this does, or that it ends in if it is absolute."""
        folder, _, name = posixpath.normpath(path).rpartition('/')
        is_absolute = path.startswith('/') or path[1:3] == ':/'
        listed = f'/{folder}/'.replace('//', '/')

        def fits(found: str) -> bool:
            own = f'/{found.rpartition("/")[0]}/'.replace('//', '/')
            return (self._place + own).endswith(listed) or (is_absolute and listed.endswith(own))

        return list(filter(fits, self._everything.find(name)))

    def has(self, path: str) -> bool:
        """Whether a cell names a file. One that is a URL is never looked up."""
        path = path.replace('\\', '/')
        if not path or paths.is_url(path):
            return False
        return self.is_in_place(path) or bool(self.elsewhere(path))
