"""Account for the annotation files around a folder: each is used, left out, or a question."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence

import numpy as np

from ..annotations.index import FileIndex, as_folder
from ..annotations.readers import read
from ..annotations.readers.list_files import SUFFIX, NotAList
from ..annotations.request import Request
from ..annotations.spec import ADDS_NOTHING, SPEC_FILE
from ..annotations.splitter import splits_in
from ..errors import ConfigError, DataError, MMDataError
from ..storage import paths
from ..storage.stores import open_file
from .choose import Ambiguous, Proposal, choose
from .folders import NO_LABELS
from .list_parts import OTHER_FORMAT, ListFile
from .lists import declared_split, families_among, spec_of_lists, warn_of_doubts
from .split_words import splits_mentioned

_MOST_FILES_IN_A_FOLDER, _MOST_FOLDERS_SEARCHED = 30, 8
_LIST = re.compile(r'(?i)(?!readme|licen[cs]e|.*submission).*\.(csv|tsv|txt|xml)')
_SURE_LIST = re.compile(r'(?i)\.[ct]sv$|label|annot')


class _Reading:
    """A proposal with its rows, and the lists that it reads."""

    def __init__(self, proposal: Proposal, index: FileIndex, lists: Sequence[ListFile] = ()):
        self.proposal, self.index, self.lists = proposal, index, lists
        self.files = [own.part.file for own in lists]
        self.rows = read(proposal.spec, index)
        self.splits = splits_in(self.rows.stored('split'))
        self.is_divided = self.splits != {'train'}
        self.has_labels = 'label' in self.rows.names

    @functools.cached_property
    def images(self) -> list[str]:
        folder = self.proposal.spec.folder
        return [_plain(self.index, folder, path) for path in self.rows.column('path')]

    def explains(self, other: _Reading) -> bool:
        """Whether nothing that the other says is lost when this one is read in its place."""
        row_of = dict(zip(self.images, itertools.count()))
        rows = np.array([row_of.get(image, -1) for image in other.images])
        ours, theirs = self.rows.take(rows[rows >= 0]), other.rows.take(np.flatnonzero(rows >= 0))
        if self.lists and not other.lists and not other.is_divided:
            labels = len(theirs.stored('label').compact().texts)
            if labels < 2 or len(self.splits) > 1:  # such as images/ and masks/, or categories
                return 'train' in self.splits or bool((rows >= 0).all())
            if 'box' in ours.names:
                return bool((rows >= 0).all())
        if other.is_divided and ours.column('split') != theirs.column('split'):
            return False
        if not other.has_labels:
            return other.is_divided or not other.lists[0].part.split or self.is_divided
        if (rows < 0).any() or ({'box', 'is_query', 'camera'} & {*theirs.names}) - {*ours.names}:
            return False
        if 'box' in theirs.names and not np.array_equal(ours.column('box'), theirs.column('box')):
            return False
        label, their_label = ours.stored('label'), theirs.stored('label')
        may_be_coarser = self.proposal.spec.task == 'reid' and bool(other.lists)
        return label.determines(their_label) and (may_be_coarser or their_label.determines(label))


def _plain(index: FileIndex, folder: str, path: str) -> str:
    """One spelling for all the ways in which lists name an image."""
    return paths.absolute(index.whole(paths.join(folder, path)))


def with_lists(
    index: FileIndex, base: str, request: Request, by_folders: list[Proposal]
) -> list[Proposal]:
    """Add the readings by the lists around ``base``, and account for each list in all of them."""
    listed: list[_Reading] = []
    failures: dict[str, MMDataError] = {}
    for own, files in _lists_around(index, base, request) if request.with_label else ():
        try:
            listed.append(_read_lists(index, own, files, request, by_folders))
        except (DataError, ConfigError) as error:
            failures |= dict.fromkeys(files.values(), error)
    readings = [_Reading(own, index) for own in by_folders if listed] + listed
    readings = [
        *filter(None, (_joined(own, listed) for own in readings if not own.lists)),
        *readings,
    ]
    offered = [own for own in readings if own.has_labels]
    for own, other in itertools.product(offered, readings):
        if (
            own is other
            or not (own.lists or other.lists)
            or {*own.files} >= {*other.files} != set()
        ):
            continue
        if not own.explains(other):
            own.proposal.unexplained += other.files or ["the folders' labels"]
        else:
            own.proposal.leave_out(other.files, ADDS_NOTHING if other.has_labels else NO_LABELS)
    proposals = [own.proposal for own in offered] if listed else by_folders
    if not proposals and (failures or listed):
        sure = (error for error in failures.values() if not isinstance(error, NotAList))
        if error := next(sure, listed[0].lists[0].no_labels() if listed else None):
            raise error
    causes = [_account_for(index, file, error, proposals) for file, error in failures.items()]
    if proposals and (cause := next(filter(None, causes), None)):
        try:
            choose(proposals, index.whole(request.folder))
        except Ambiguous as question:
            raise Ambiguous(f'{cause}\n{question}') from None
    complete = [own for own in offered if not own.proposal.unexplained]
    if complete and all(complete[0].explains(other) for other in complete[1:]):
        _leave_out_unlisted(complete[0])
        warn_of_doubts(complete[0].lists)
        return [complete[0].proposal]
    return proposals


def _lists_around(index: FileIndex, base: str, request: Request) -> Iterator[tuple[Request, dict]]:
    """Each list, or set of lists by split, in the folders down to the base and their children."""
    top = as_folder(request.folder)
    for level in itertools.accumulate([top, *re.findall('[^/]+/', base[len(top) :])]):
        of_labels = index.image_folders(level)
        skipped = set(of_labels) if len(of_labels) > _MOST_FOLDERS_SEARCHED else ()
        inside = (f'{level}{name}/' for name in index.folders(level) if name not in skipped)
        files = []
        for folder in (level, *(own for own in inside if not base.startswith(own))):
            names = [
                n for n in index.files(folder) if _LIST.fullmatch(n) or OTHER_FORMAT.fullmatch(n)
            ]
            if len(names) > _MOST_FILES_IN_A_FOLDER:  # one for each image, as captions are
                names = [n for n in names if _SURE_LIST.search(n) or splits_mentioned(n)]
            files += [folder + n for n in names[:_MOST_FILES_IN_A_FOLDER] if n != SPEC_FILE]
        families = {form: own for form, own in families_among(files).items() if len(own) > 1}
        grouped = {file for own in families.values() for file in own.values()}
        families |= {own: {declared_split(own, False): own} for own in files if own not in grouped}
        for form, own in families.items():
            yield dataclasses.replace(request, folder=level, ann_file=form, split='train'), own


def _read_lists(
    index: FileIndex, own: Request, files: dict, request: Request, by_folders: list[Proposal]
) -> _Reading:
    try:
        lists = [
            ListFile(index, own, file, split, must_exist=True) for split, file in files.items()
        ]
    except DataError as error:
        if 'too many fields' not in str(error) or files.keys() - {'val', 'test'} or not by_folders:
            raise
        lists = [
            ListFile(index, dataclasses.replace(own, columns={'label': 1}), file, split)
            for split, file in files.items()
        ]
    arguments: dict = {'ann_file': own.ann_file}
    if (level := own.folder.rstrip('/')) != request.folder.rstrip('/'):
        arguments['data_prefix'] = {'img_path': level}
    has_labels = any(one.has_labels for one in lists)
    spec = spec_of_lists(lists) if has_labels else lists[0].spec(*(one.part for one in lists))
    if len(spec.parts) == 1 and spec.parts[0].split == 'train':  # it is all the data there is
        spec = spec.replace(parts=(dataclasses.replace(spec.parts[0], split=''),))
        arguments['test_share'] = 0.2
    reading = _Reading(Proposal(spec, '', arguments), index, lists)
    labels = reading.rows.stored('label') if has_labels else reading.rows.stored('split')
    reading.proposal.summary = f'{len(labels):,} images, {len(labels.compact().texts):,} labels'
    for one in lists[1:] if has_labels and len(labels.texts) > 1 else ():
        if one.part.split == 'test' and one.has_labels and len(one.rows.stored('label').texts) == 1:
            raise DataError(
                f'{one.texts.path} gives every image one label, as a form to fill in does. Set '
                f'ann_file={lists[0].part.file!r}, test_share=0.2 to do without it, or '
                f'ann_file={own.ann_file!r} to score on it.'
            )
    return reading


def _joined(folders: _Reading, listed: list[_Reading]) -> _Reading | None:
    """Folders of labels, with the list that labels a split which has no such folders."""
    spec, known = folders.proposal.spec, set(folders.rows.stored('label').texts)
    for own in listed:
        its = own.proposal.spec
        if its.folder != spec.folder or not own.has_labels or own.splits & folders.splits:
            continue
        fits = spec.task == 'reid' or known >= set(own.rows.stored('label').texts)
        if fits and set(folders.images).isdisjoint(own.images):
            read_now = tuple(
                as_folder(spec.folder, p.split('/')[0]) for p in own.rows.column('path')
            )
            left_out = {path: why for path, why in spec.left_out.items() if path not in read_now}
            spec = spec.replace(parts=spec.parts + its.parts, left_out=left_out)
            summary = f'the folders with {own.files[0]}'
            return _Reading(Proposal(spec, summary, {'spec': spec.to_dict()}), own.index, own.lists)
    return None


def _account_for(index: FileIndex, file: str, error: Exception, proposals: list[Proposal]) -> str:
    """Leave out a file that gives no reading, or make it a question and say why."""
    name, holds_labels = posixpath.basename(file), not isinstance(error, NotAList)
    divides = splits_mentioned(name) or re.search('(?i)split|partition', name)
    is_sure, reason = divides or _SURE_LIST.search(name), 'it cannot be read as a list of images'
    if OTHER_FORMAT.fullmatch(file):
        with contextlib.closing(open_file(index.whole(file))) as stream:
            is_sure = re.search(SUFFIX.encode() + b'["\']', stream.read(2**16))
        holds_labels = bool(is_sure) or name.lower().endswith(
            ('xlsx', 'xls', 'ods', 'mat', 'parquet')
        )
    is_asked = False
    for proposal in proposals:
        is_divided = len({part.split for part in proposal.spec.parts}) > 1 or any(
            'split' in part.columns for part in proposal.spec.parts
        )
        if (holds_labels and is_sure) or (divides and not is_divided):
            proposal.unexplained.append(file)
            is_asked = True
        else:
            proposal.leave_out([file], reason if holds_labels or divides else ADDS_NOTHING)
    return str(error) * is_asked


def _leave_out_unlisted(reading: _Reading) -> None:
    """Name the images that no list has, or their folder if that goes for all in it."""
    index, spec = reading.index, reading.proposal.spec
    listed = set(reading.images) if reading.lists else ()
    for folder in index.walk(as_folder(spec.folder)) if listed else ():
        names = [name for name in index.images(folder) if _plain(index, folder, name) not in listed]
        is_all = names and len(names) == index.count_images(folder)
        if not folder.startswith(tuple(spec.left_out)):
            unlisted = [folder] if is_all else [folder + name for name in names]
            reading.proposal.leave_out(unlisted, 'in no list') if unlisted else None
