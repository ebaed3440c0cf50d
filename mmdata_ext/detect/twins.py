"""Find images that only accompany others of nearly the same name, as masks and depth maps do."""

from __future__ import annotations

import collections
import contextlib
import re

import numpy as np

from ..annotations.index import FileIndex
from ..codecs.images import read_image
from ..errors import MMDataError

_FOLDERS_SEEN, _NAMES_SEEN, _PAIRS_OPENED = 40, 400, 3
_WORD_AT_END = re.compile(r'(?P<rest>.+)(?P<mark>[ _.-][^\W\d_]+)')
_WORD_AT_START = re.compile(r'(?P<mark>[^\W\d_]+[ _.-])(?P<rest>.+)')


def twin_patterns(index: FileIndex, base: str) -> tuple[str, ...]:
    """The patterns that leave them out, if there are any."""
    folders = list(filter(index.images, index.walk(base)))
    pairs, seen = collections.defaultdict(list), 0
    for folder in folders[:: len(folders) // _FOLDERS_SEEN + 1]:
        names = index.images(folder)
        by_rest = collections.defaultdict(list)
        for name in names[: 50 * _NAMES_SEEN]:
            for rest, form in _forms(name):
                by_rest[rest].append((name, form))
        for name in names[: 50 * _NAMES_SEEN : min(len(names) // _NAMES_SEEN + 1, 49)]:
            seen += 1
            for rest, form in _forms(name):
                twins = (own for own in by_rest[rest][:4] if own[0] != name)
                if twin := min(twins, key=lambda own: not _is_bare(own[1]), default=None):
                    is_added = _is_bare(twin[1]) and not _is_bare(form)
                    pairs[form].append((folder + name, folder + twin[0], is_added))
    common = (form for form, own in pairs.items() if len(own) >= max(seen / 10, 2))
    forms = [form for form in common if _accompany(index, pairs[form][:_PAIRS_OPENED])]
    marked = [form for form in forms if not _is_bare(form)]
    # A further mask of one image is numbered, as in "a_mask_1.png".
    further = [f'{form.rpartition(".")[0]}_*' for form in marked if form[0] == '*']
    return tuple(f'!**/{form}' for form in (*(marked or forms), *further))


def _forms(name: str) -> list[tuple[str, str]]:
    """A name's stem, whole and without its first or last word, each with a pattern for the rest."""
    stem, _, suffix = name.rpartition('.')
    forms = [(stem, f'*.{suffix}')]
    for word, form in ((_WORD_AT_END, '*{}.{}'), (_WORD_AT_START, '{}*.{}')):
        if found := word.fullmatch(stem):
            forms.append((found['rest'], form.format(found['mark'], suffix)))
    return forms


def _is_bare(form: str) -> bool:
    return form.rpartition('.')[0] == '*'


def _accompany(index: FileIndex, pairs: list[tuple[str, str, bool]]) -> bool:
    """Whether each first image is a mask of the second, or adds a word to it and is no copy."""
    with contextlib.suppress(MMDataError):  # named when it is loaded
        for *files, is_added in pairs:
            ours, theirs = (read_image(index.whole(file), gray=True) for file in files)
            is_mask = _is_flat(ours) and not _is_flat(theirs)
            if not (is_mask or (is_added and not np.array_equal(ours, theirs))):
                return False
        return True
    return False


def _is_flat(pixels: np.ndarray) -> bool:
    """Whether a few values are nearly all that it has."""
    return np.sort(np.unique(pixels, return_counts=True)[1])[-8:].sum() > 0.9 * pixels.size
