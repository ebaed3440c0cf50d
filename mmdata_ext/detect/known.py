"""The layouts of published sets of identities, as data."""

from __future__ import annotations

import dataclasses
import posixpath
import re
from dataclasses import dataclass

from ..annotations.index import FileIndex
from ..annotations.patterns import Pattern
from ..annotations.spec import DatasetSpec, Part, Splitting
from ..errors import DataError, MissingFileError
from ..storage import paths
from .choose import Proposal

MARKET_NAME = Pattern('{identity:d}_c{camera:d}*')


@dataclass(frozen=True)
class Known:
    """A published layout.

    Attributes:
        root: How the name of its own folder starts, as a regular expression.
        parts: In a part's folder, ``a|b`` is the first of these that exists.
        merge_val: Its usual protocol trains on ``val`` too.
    """

    root: str
    parts: tuple[Part, ...]
    merge_val: bool | None = None

    def is_named(self, folder: str) -> bool:
        """Whether the folder is named as this set's is, or lies in one that is."""
        return re.search(f'(^|/){self.root}', paths.absolute(folder)) is not None


def _named_files(**folders: str) -> tuple[Part, ...]:
    names = (f'**/{MARKET_NAME.text}',)
    return tuple(Part('pattern', '', folder, names, split) for split, folder in folders.items())


def _msmt17(**folders: str) -> tuple[Part, ...]:
    names, columns = ('*_*_{camera:d}*',), {'path': 0, 'label': 1}
    return tuple(
        Part('list', f'list_{split}.txt', f'mask_{folder}_v2|{folder}', names, split, columns)
        for split, folder in folders.items()
    )


_MARKET = _named_files(train='bounding_box_train', query='query', gallery='bounding_box_test')
_CITYFLOW = {'path': 'imageName', 'label': 'vehicleID', 'camera': 'cameraID'}
KNOWN = {
    'Market-1501': Known('Market-1501', _MARKET),
    'DukeMTMC-reID': Known('(?i:DukeMTMC-reID)', _MARKET),
    'CUHK03-NP-detected': Known('(?i:cuhk03[-_]?np)/detected', _MARKET),
    'CUHK03-NP-labeled': Known('(?i:cuhk03[-_]?np)/labeled', _MARKET),
    'VeRi-776': Known(
        'VeRi$', _named_files(train='image_train', query='image_query', gallery='image_test')
    ),
    'MSMT17': Known(
        'MSMT17', _msmt17(train='train', val='train', query='test', gallery='test'), merge_val=True
    ),
    'CityFlow-ReID': Known(
        r'AIC\d\d', (Part('xml', 'train_label.xml', 'image_train', (), 'train', _CITYFLOW),)
    ),
}


def known_at(index: FileIndex, base: str, wanted: str = '') -> str:
    """The layout that a folder has, if any. Where several are alike, the folder's name decides."""
    fitting = [name for name in KNOWN if wanted in ('', name) and _fits(KNOWN[name], index, base)]
    by_name = [name for name in fitting if KNOWN[name].is_named(index.whole(base))]
    return next(iter(by_name or fitting), '')


def _present_parts(known: Known, index: FileIndex, base: str) -> list[Part]:
    found = []
    for part in known.parts:
        folders = [name for name in part.folder.split('|') if name in index.image_folders(base)]
        if folders and (not part.file or part.file in index.files(base)):
            file = part.file and base + part.file
            found.append(dataclasses.replace(part, file=file, folder=folders[0]))
    return found


def _fits(known: Known, index: FileIndex, base: str) -> bool:
    if not any(set(part.folder.split('|')) & {*index.folders(base)} for part in known.parts):
        return False
    return any(
        part.file or any(map(MARKET_NAME.search, index.images_below(f'{base}{part.folder}/')))
        for part in _present_parts(known, index, base)
        if part.split in ('train', 'gallery')
    )


def propose_known(name: str, index: FileIndex, base: str) -> Proposal:
    """The reading of a folder that has that layout. A stray image in a split is an error."""
    known = KNOWN[name]
    parts = _present_parts(known, index, base)
    lacking = [part for part in known.parts if part.split not in {own.split for own in parts}]
    if len(halves := [part for part in lacking if part.split in ('query', 'gallery')]) == 1:
        raise MissingFileError(
            f'"{index.whole(base + (halves[0].file or halves[0].folder))}" does not exist or holds '
            f'no images. The {name} layout keeps its {halves[0].split} images there.'
        )
    for folder in (f'{base}{part.folder}/' for part in parts if not part.file):
        for path in index.images_below(folder):
            if not MARKET_NAME.match(posixpath.basename(path)):
                raise misnamed(index.whole(folder + path))
    share = 0 if len(known.parts) > 1 else None  # a published training set stays whole
    splitting = Splitting(share, share, merge_val=known.merge_val)
    spec = DatasetSpec('reid', tuple(parts), base.rstrip('/'), splitting=splitting)
    proposal, used = Proposal(spec, name, {'layout': name}), {part.folder for part in parts}
    unused = [f'{base}{own}/' for own in index.image_folders(base) if own not in used]
    proposal.leave_out(
        [*unused, *(base + own for own in index.images(base))], f'not used by {name}'
    )
    return proposal


def misnamed(path: str) -> DataError:
    return DataError(
        f'{path}: the other file names start with the identity and the camera, as in '
        '"0002_c1...". Rename or remove the file.'
    )
