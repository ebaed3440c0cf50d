"""One listing of a folder, from which every question about its layout is answered."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator

from ..codecs.images import is_image_name
from ..storage import paths
from ..storage.stores import walk_files


class Tree:
    """The files below ``root``. A folder is named from there, as ``''`` or ``'a/b/'``."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._images: dict[str, list[str]] = {}
        self._others: dict[str, list[str]] = {}
        self._children: dict[str, dict[str, None]] = collections.defaultdict(dict)
        self._counts: collections.Counter[str] = collections.Counter()
        cut = (path.rpartition('/') for path in walk_files(root))
        for folder, files in itertools.groupby(cut, key=lambda parts: parts[0] + parts[1]):
            names = [parts[2] for parts in files]
            self._images[folder] = images = list(filter(is_image_name, names))
            if len(images) < len(names):
                self._others[folder] = list(itertools.filterfalse(is_image_name, names))
            above = ''
            for name in folder.split('/'):
                self._counts[above] += len(images)
                if name:
                    self._children[above][name] = None
                    above += f'{name}/'

    def whole(self, folder: str) -> str:
        return paths.join(self.root, folder.rstrip('/')) if folder else self.root

    def images(self, folder: str) -> list[str]:
        """The images directly in it."""
        return self._images.get(folder, [])

    def others(self, folder: str) -> list[str]:
        """The other files directly in it."""
        return self._others.get(folder, [])

    def count(self, folder: str) -> int:
        """The images in and below it."""
        return self._counts[folder]

    def children(self, folder: str) -> list[str]:
        return list(self._children.get(folder, ()))

    def subfolders(self, folder: str) -> list[str]:
        """The children that hold images."""
        return [name for name in self.children(folder) if self._counts[f'{folder}{name}/']]

    def walk(self, folder: str) -> Iterator[str]:
        """It and all folders below it, in the order of the listing."""
        yield folder
        for name in self.children(folder):
            yield from self.walk(f'{folder}{name}/')

    def images_below(self, folder: str, start: str = '') -> list[str]:
        """Their paths from the folder ``start``."""
        return [
            holder[len(start) :] + name
            for holder in self.walk(folder)
            for name in self.images(holder)
        ]

    def note_on_others(self, folder: str) -> list[str]:
        """A warning if there are files below it that are not images."""
        others = [holder + name for holder in self.walk(folder) for name in self.others(holder)]
        return [
            f'{self.whole(folder)}: left out {len(others):,} file(s) that are not images, such as '
            f'{first[len(folder) :]}.'
            for first in others[:1]
        ]
