"""The layouts of published sets, as data."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass, field

import numpy as np

from ..annotations.patterns import Pattern
from ..errors import DataError, MissingFileError
from ..storage import paths
from .cells import NotAList
from .labels import camera_number
from .lists import read_list
from .names import MARKET_NAME, fields_in_paths
from .rows import Annotations, Coded, Reading, Request, join, some_of
from .tree import Tree


@dataclass(frozen=True)
class Known:
    """A published layout.

    Attributes:
        root: How the name of its own folder starts, as a regular expression.
        folders: Where each split's images are. ``a|b`` is the first of these that exists.
        lists: Each split's list, if the file names do not say who is shown.
        names: What the file names say.
        unused: Its other folders of images.
        merges_val: Its usual protocol trains on ``val`` too.
    """

    root: str
    folders: dict[str, str]
    lists: dict[str, str] = field(default_factory=dict)
    names: Pattern | None = MARKET_NAME
    unused: tuple[str, ...] = ()
    merges_val: bool = False


_MARKET = dict(train='bounding_box_train', query='query', gallery='bounding_box_test')
_MSMT_TRAIN, _MSMT_TEST = 'mask_train_v2|train', 'mask_test_v2|test'

KNOWN = {
    'Market-1501': Known(
        'Market-1501', _MARKET, unused=('gt_bbox', 'gt_query', 'images', 'pytorch')
    ),
    'DukeMTMC-reID': Known('(?i:DukeMTMC-reID)', _MARKET, unused=('pytorch',)),
    'CUHK03-NP-detected': Known('(?i:cuhk03[-_]?np)/detected', _MARKET),
    'CUHK03-NP-labeled': Known('(?i:cuhk03[-_]?np)/labeled', _MARKET),
    'VeRi-776': Known(
        'VeRi$', dict(train='image_train', query='image_query', gallery='image_test')
    ),
    'MSMT17': Known(
        'MSMT17',
        dict(train=_MSMT_TRAIN, val=_MSMT_TRAIN, query=_MSMT_TEST, gallery=_MSMT_TEST),
        {split: f'list_{split}.txt' for split in ('train', 'val', 'query', 'gallery')},
        Pattern('*_*_{camera:d}*'),
        merges_val=True,
    ),
    'CityFlow-ReID': Known(
        r'AIC\d\d',
        dict(train='image_train'),
        dict(train='train_label.xml'),
        names=None,
        unused=('image_query', 'image_test'),
    ),
}


def is_root_of(name: str, folder: str) -> bool:
    """Whether the folder is named as that set's is, or lies in one that is."""
    return re.search(f'(^|/){KNOWN[name].root}', paths.absolute(folder)) is not None


def known_at(tree: Tree, base: str, wanted: str | None = None) -> str | None:
    """The layout that a folder has. Where several are alike, the folder's name decides."""
    fitting = [name for name in KNOWN if wanted in (None, name) and _fits(KNOWN[name], tree, base)]
    by_root = [name for name in fitting if is_root_of(name, tree.whole(base))]
    return next(iter(by_root or fitting), None)


def _folder_of(known: Known, split: str, tree: Tree, base: str) -> str:
    names, present = known.folders[split].split('|'), tree.children(base)
    return next((name for name in names if name in present), names[-1]) + '/'


def _fits(known: Known, tree: Tree, base: str) -> bool:
    for split in {'train', 'gallery'} & set(known.folders):
        if known.lists and known.lists[split] not in tree.others(base):
            continue
        folder = base + _folder_of(known, split, tree, base)
        names = (name for holder in tree.walk(folder) for name in tree.images(holder))
        if any(known.names is None or known.names.match(name) for name in names):
            return True
    return False


def read_known(name: str, tree: Tree, base: str, request: Request) -> Reading:
    known, whole = KNOWN[name], tree.whole(base)
    problems: dict = {}
    warnings: list[str] = []
    parts = []
    for split in known.folders:
        folder = _folder_of(known, split, tree, base)
        try:
            if known.lists:
                rows = _read_list(known, split, whole, folder, request, warnings)
            else:
                rows = _read_names(name, split, tree, base, folder)
                warnings += tree.note_on_others(base + folder)
        except (DataError, MissingFileError) as error:
            if split != 'val' or not isinstance(error, MissingFileError | NotAList):
                problems[split] = error
            continue
        rows.columns['split'] = Coded.filled(split, len(rows.paths))
        parts.append(rows)
    if not parts:
        raise next(iter(problems.values()))
    used = {folder for names in known.folders.values() for folder in names.split('|')}
    if unread := [name for name in tree.subfolders(base) if name not in {*used, *known.unused}]:
        warnings.append(f'{whole}: {name} has no {some_of(unread)}, so that is not read.')
    how = name if is_root_of(name, whole) else f'the layout of {name}'
    reading = Reading(whole, join(parts), how, {'layout': name}, [], warnings, problems)
    reading.merges_val = known.merges_val
    return reading


def _read_names(name: str, split: str, tree: Tree, base: str, folder: str) -> Annotations:
    listed, pattern = tree.images_below(base + folder, base), KNOWN[name].names
    assert pattern is not None
    if not listed:
        raise MissingFileError(
            f'"{tree.whole(base + folder)}" does not exist or holds no images. The {name} layout '
            f'keeps its {split} images there.'
        )
    matched, fields = fields_in_paths(listed, [pattern])
    if not matched.all():
        raise misnamed(tree.whole(base + listed[np.argmin(matched)]))
    return Annotations.of(listed, fields['label'], fields['camera'].mapped(camera_number, np.int64))


def misnamed(path: str) -> DataError:
    return DataError(
        f'{path}: the other file names start with the identity and the camera, as in '
        '"0002_c1...". Rename or remove the file.'
    )


def _read_list(
    known: Known, split: str, whole: str, folder: str, request: Request, warnings: list[str]
) -> Annotations:
    own = dataclasses.replace(
        request,
        folder=paths.join(whole, folder),
        layout=known.names.text if known.names else None,
    )
    reading = read_list(paths.join(whole, known.lists[split]), own)
    warnings += reading.warnings
    reading.rows.paths = [folder + path for path in reading.rows.paths]
    return reading.rows
