"""Write the spec of a ``layout`` of patterns, and of a folder that is one split among others."""

from __future__ import annotations

import collections
import contextlib
import dataclasses

from ..annotations.classes import classes_among
from ..annotations.index import FileIndex, as_folder
from ..annotations.patterns import Pattern
from ..annotations.readers import is_placeholder, read
from ..annotations.readers.patterns import fields_in_paths
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec, Part, Splitting
from ..errors import ConfigError, DataError
from ..storage import paths
from ..storage.stores import list_folder
from .choose import Proposal, choose
from .folders import propose_folders
from .split_words import folders_of_splits, splits_mentioned


def spec_of_patterns(index: FileIndex, request: Request) -> DatasetSpec:
    """Apply the patterns below any folders that unzipping has added."""
    start = as_folder(request.folder)
    if request.with_label and 'label' not in fields_in_paths([], request.layout)[1]:
        raise ConfigError(f'layout needs the field {{{request.label}}}: {request.layout}.')
    while True:
        spec = _anchored(index, request, start)
        table, inside = read(spec, index), index.image_folders(start)
        has_one_label = 'label' in table.names and len(table.stored('label').texts) == 1
        if not has_one_label or len(inside) != 1 or index.images(f'{start}{inside[0]}/'):
            return spec
        start += f'{inside[0]}/'


def _anchored(index: FileIndex, request: Request, start: str) -> DatasetSpec:
    """Start the patterns at the folder below which they fit the most images."""
    patterns = [Pattern(text) for text in request.layout if not text.startswith('!')]
    images = index.images_below(start)
    hits = (pattern.search(path) for pattern in patterns for path in images)
    bases = collections.Counter(hit[0] for hit in hits if hit)
    best = max(bases, key=lambda base: (bases[base], -len(base)), default='')
    spec = DatasetSpec(request.task, (Part('pattern', patterns=request.layout),))
    rivals = [base for base in bases if not (base.startswith(best) or best.startswith(base))]
    if rivals:
        roots = (index.whole(start + base) for base in sorted([best, *rivals])[:4])
        everywhere = {'layout': [f'**/{pattern.text}' for pattern in patterns]}
        alone = [Proposal(spec, 'the images there', {'data_root': root}) for root in roots]
        choose([*alone, Proposal(spec, 'all of them', everywhere)], index.whole(start))
    return spec.replace(folder=(start + best).rstrip('/'))


def beside_other_splits(spec: DatasetSpec, index: FileIndex, request: Request) -> DatasetSpec:
    """For classes in a folder such as ``val``: take its split, and the classes of the others."""
    whole = index.whole(request.folder)
    above, name = paths.parent(whole), paths.absolute(whole).rpartition('/')[2]
    if request.task != 'classification' or spec.is_listed or not splits_mentioned(name):
        return spec
    folders = {own[0]: split for split, own in folders_of_splits(list_folder(above)[0]).items()}
    table = read(spec, index)
    if name not in folders or len(folders) < 2 or table.stored('split').texts != ['train']:
        return spec
    if request.folder or request.split == folders[name] != 'train':
        parts = tuple(dataclasses.replace(part, split=folders[name]) for part in spec.parts)
        spec = spec.replace(parts=parts, splitting=Splitting(0, 0))
    if not request.with_label:
        return spec
    tables = [table]
    for other in folders.keys() - {name}:
        own = dataclasses.replace(request, folder=paths.join(above, other))
        with contextlib.suppress(DataError):  # named when that split is read
            if request.layout:
                tables.append(read(spec_of_patterns(index, own), index))
            elif proposals := propose_folders(index, as_folder(own.folder), own):
                tables.append(read(choose(proposals, own.folder), index))
    nobody = spec.replace(placeholders=request.placeholders or ())
    labels = (own.stored('label')[~is_placeholder(own, nobody)].compact() for own in tables)
    return spec.replace(
        classes=tuple(classes_among([t for own in labels for t in own.texts], False))
    )
