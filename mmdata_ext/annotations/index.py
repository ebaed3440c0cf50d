"""One listing of a dataset's files, from which every question about them is answered."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..codecs.images import is_image_name
from ..storage import paths
from ..storage.digests import file_digests
from ..storage.storage import Storage
from ..storage.stores import is_folder, list_folder, walk_folders


def as_folder(*names: str) -> str:
    """Join names into a folder as the index takes it: ``''``, or with a closing slash."""
    return paths.join('', *names, '')


class FileIndex:
    """The files below ``root``. Each folder is listed once, when it is first asked about.

    Paths start from ``root`` unless they are absolute. A folder is ``''`` or like ``'a/b/'``.

    Args:
        places: Other files and folders that will be read, which may lie elsewhere.

    Attributes:
        parsed: What readers have made of annotation files, so that each is parsed once.
    """

    def __init__(
        self, root: str, places: Sequence[str] = (), backend_args: Mapping[str, Any] | None = None
    ) -> None:
        self.root = root
        wholes = [self.whole(place) for place in places if place and '{split}' not in place]
        self.storage = Storage([root, *wholes], backend_args)
        self.parsed: dict[Any, Any] = {}
        self._listings: dict[str, tuple[list[str], list[str]]] = {}
        self._images: dict[str, list[str]] = {}
        self._counts: dict[str, int] = {}
        self._walked: set[str] = set()

    def whole(self, path: str) -> str:
        """A file's or folder's path as it is opened."""
        whole = paths.join(self.root, path.rstrip('/')) if path else self.root or '.'
        # The root may be a file, or a pattern of files, which no system can go up from.
        is_above_file = path.endswith('..') and not os.path.isdir(self.root)
        return paths.absolute(whole) if is_above_file else whole

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self._listings:
            whole = self.whole(folder)
            self._listings[folder] = list_folder(whole) if is_folder(whole) else ([], [])
        return self._listings[folder]

    def folders(self, folder: str) -> list[str]:
        """The names of the folders directly in it."""
        return self._listing(folder)[0]

    def files(self, folder: str) -> list[str]:
        """The names of the files directly in it."""
        return self._listing(folder)[1]

    def images(self, folder: str) -> list[str]:
        """The names of the images directly in it."""
        if folder not in self._images:
            self._images[folder] = list(filter(is_image_name, self.files(folder)))
        return self._images[folder]

    def walk(self, folder: str = '') -> Iterator[str]:
        """It, and all the folders below it."""
        if folder not in self._walked and is_folder(self.whole(folder)):
            for below, folders, files in walk_folders(self.whole(folder)):
                self._listings[folder + below] = folders, files
                self._walked.add(folder + below)
        yield folder
        for name in self.folders(folder):
            yield from self.walk(f'{folder}{name}/')

    def files_below(self, folder: str = '') -> list[str]:
        """The paths of all its files, from the folder."""
        return [at[len(folder) :] + name for at in self.walk(folder) for name in self.files(at)]

    def images_below(self, folder: str = '') -> list[str]:
        """The paths of all its images, from the folder."""
        return [at[len(folder) :] + name for at in self.walk(folder) for name in self.images(at)]

    def count_images(self, folder: str) -> int:
        """The number of images in and below it."""
        if folder not in self._counts:
            self._counts[folder] = sum(len(self.images(at)) for at in self.walk(folder))
        return self._counts[folder]

    def image_folders(self, folder: str) -> list[str]:
        """The names of the folders directly in it that hold images, at any depth."""
        return [name for name in self.folders(folder) if self.count_images(f'{folder}{name}/')]

    def digests(self, folder: str, names: Sequence[str]) -> np.ndarray:
        """The digest of each file's content, by its path from the folder."""
        start = self.whole(folder)
        return file_digests([paths.join(start, name) for name in names], self.storage)
