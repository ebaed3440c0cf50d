"""Spell a list's paths as the disk does, with the folders and suffixes that it leaves out."""

from __future__ import annotations

import collections
import posixpath
import unicodedata

from ...codecs.images import is_image_name
from ...core.columns import Categorical
from ...errors import some_of
from ...storage import paths
from ...storage.stores import is_file
from ..index import FileIndex
from ..split_names import SPLIT_OF, words_of
from .list_files import EXPECTED, TextTable, unquoted


def _stem(path: str) -> str:
    return path.rpartition('.')[0] if is_image_name(path) else path


def _key(path: str) -> list[str]:
    """A spreadsheet drops leading zeros, and macOS stores accents decomposed."""
    *folders, name = unicodedata.normalize('NFC', _stem(path)).split('/')
    return [*folders, name.lstrip('0') if name.isdigit() else name]


def images_meant(index: FileIndex, folder: str, path: str) -> list[str]:
    """The images below a folder whose paths end as this one does, or that it ends in."""
    if (folder, 'endings') not in index.parsed:
        endings = index.parsed[folder, 'endings'] = collections.defaultdict(list)
        for image in index.images_below(folder) if index.root or folder else ():
            names = _key(image)
            for at in range(len(names)):
                endings['/'.join(names[at:])].append(image)
    names = _key(posixpath.normpath(path))
    for at in range(max(len(names) - 32, 0), len(names)):
        images = index.parsed[folder, 'endings'].get('/'.join(names[at:]), ())
        whole = [image for image in images if image.count('/') == len(names) - at - 1]
        if found := whole or (list(images) if at == 0 else []):
            break
    name = unicodedata.normalize('NFC', posixpath.basename(path))
    spelled = {image: unicodedata.normalize('NFC', posixpath.basename(image)) for image in found}
    exact = [image for image, own in spelled.items() if name in (own, _stem(own))]
    return exact if exact or is_image_name(path) else found


def listed_paths(table: TextTable, at: int, index: FileIndex, folder: str) -> list[str]:
    """The paths as they are listed, with forward slashes and the disk's form of each accent."""
    listed = list(map(str.strip, table.texts[at]))
    if "'" in (joined := ''.join(listed)) or '\\' in joined:
        listed = [path.replace('\\', '/') for path in unquoted(listed)]
    for row in [] if joined.isascii() else range(len(listed)):
        forms = dict.fromkeys(unicodedata.normalize(form, listed[row]) for form in ('NFC', 'NFD'))
        if len(forms) > 1 and not paths.is_url(listed[row]):
            on_disk = (own for own in (listed[row], *forms) if is_file(index.whole(folder + own)))
            listed[row] = next(on_disk, listed[row])
    return listed


def search_paths(
    table: TextTable, listed: list[str], splits: Categorical, index: FileIndex, folder: str
) -> list[str]:
    """Find the one image that each path means. Of several, a split's own folder holds it."""
    located: dict[tuple[str, str], str] = {}
    for row, (path, split) in enumerate(keys := list(zip(listed, splits.tolist()))):
        if (path, split) in located:
            continue
        found = [] if paths.is_url(path) else images_meant(index, folder, path)
        if len(found) > 1:
            found = [image for image in found if split in _splits_above(image)] or found
        if len(found) > 1:
            raise table.error(
                f'"{path}" could be {some_of(found)}. Write its whole path, or name its folder '
                'with data_prefix=dict(img_path=...).',
                row,
            )
        if not (found or is_image_name(path) or paths.is_url(path)):
            raise table.error(
                f'no image path: there is no "{path[:80]}" with an image suffix in '
                f'{index.whole(folder)}. Correct the row, or data_prefix.',
                row,
            )
        located[path, split] = found[0] if found else path
    return list(map(located.__getitem__, keys))


def _splits_above(image: str) -> set[str | None]:
    return {SPLIT_OF.get(word) for word in words_of(posixpath.dirname(image))}


def require_paths(table: TextTable, listed: list[str]) -> None:
    """Refuse a row that names no file, as a total or a note does."""
    for row in [row for row, path in enumerate(listed) if '.' not in path and '/' not in path]:
        raise table.error(
            f'no image path in "{listed[row][:80]}". {EXPECTED} Comments start with #.', row
        )
