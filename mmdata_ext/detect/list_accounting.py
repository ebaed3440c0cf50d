"""Account for the annotation files around a folder: each is used, left out, or a question."""

from __future__ import annotations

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
from ..annotations.splitter import TEST_SPLITS, splits_in
from ..errors import DataError, MMDataError
from ..storage import paths
from ..storage.stores import open_file
from .choose import Ambiguous, Proposal, choose
from .folders import NO_LABELS
from .list_columns import TooManyFields
from .list_parts import FORMAT_OF_SUFFIX, OTHER_FORMAT, ListFile
from .lists import declared_split, families_among, spec_of_lists, warn_of_doubts
from .split_words import splits_mentioned

_MOST_FILES_IN_A_FOLDER, _MOST_FOLDERS_SEARCHED = 30, 8
_SUFFIXES = '|'.join(['csv', 'tsv', 'txt', 'xlsx', *FORMAT_OF_SUFFIX])
_LIST = re.compile(rf'(?i)(?!readme|licen[cs]e|~\$|.*submission).*\.({_SUFFIXES})')
_SURE_LIST = re.compile(r'(?i)\.([ct]sv|xlsx|jsonl|parquet)$|label|annot')


class _Reading:
    """A proposal with its rows, and the lists that it reads."""

    def __init__(self, proposal: Proposal, index: FileIndex, lists: Sequence[ListFile] = ()):
        self.proposal, self.index, self.lists = proposal, index, lists
        self.files = [own.part.file for own in lists]
        self.rows = read(proposal.spec, index)
        self.splits = splits_in(self.rows.stored('split'))
        self.is_divided = self.splits != {'train'}
        self.has_labels = 'label' in self.rows.names
        self.is_one_of_several = False

    @functools.cached_property
    def images(self) -> list[str]:
        plain = functools.cache(functools.partial(_plain, self.index, self.proposal.spec.folder))
        return list(map(plain, self.rows.column('path')))

    def explains(self, other: _Reading) -> bool:
        """Whether nothing that the other says is lost when this one is read in its place."""
        row_of = dict(zip(self.images, itertools.count()))
        rows = np.array([row_of.get(image, -1) for image in other.images])
        ours, theirs = self.rows.take(rows[rows >= 0]), other.rows.take(np.flatnonzero(rows >= 0))
        has_all = bool((rows >= 0).all())
        if self.lists and not other.lists:
            is_complete = has_all or ('train' in self.splits and len(self.splits) > 1)
            if other.is_one_of_several and other.splits <= self.splits and is_complete:
                return not other.is_divided or ours.column('split') == theirs.column('split')
            if not other.is_divided and len(theirs.stored('label').compact().texts) < 2:
                return 'train' in self.splits or has_all  # such as images/ and masks/
            if not other.is_divided and (len(self.splits) > 1 or 'box' in ours.names):
                return is_complete  # the folders may be categories
        if other.is_divided and ours.column('split') != theirs.column('split'):
            return False
        is_for_training = any(own.part.split == 'train' for own in other.lists[:1])
        if (
            is_for_training
            and not other.is_divided
            and ours.stored('split').is_in(*TEST_SPLITS).any()
        ):
            return False
        if not other.has_labels:
            return other.is_divided or not other.lists[0].part.split or self.is_divided
        if not has_all or ({'box', 'is_query', 'camera'} & {*theirs.names}) - {*ours.names}:
            return False
        if 'box' in theirs.names and not np.array_equal(
            ours.column('box'), theirs.column('box'), equal_nan=True
        ):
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
        except MMDataError as error:
            failures |= dict.fromkeys(files.values(), error)
    folders = [_Reading(own, index) for own in by_folders if listed]
    for reading in folders:
        reading.is_one_of_several = len(folders) > 1
    readings = [*filter(None, (_joined(own, listed) for own in folders)), *folders, *listed]
    offered = [own for own in readings if own.has_labels]
    for ours, other in itertools.product(offered, readings):
        unread = [file for file in other.files if file not in ours.files]
        if not unread and (other.lists or not ours.lists):
            continue
        if ours.explains(other):
            ours.proposal.leave_out(unread, ADDS_NOTHING if other.has_labels else NO_LABELS)
        else:
            names = [*ours.proposal.unexplained, *(unread or ['the names of the folders'])]
            ours.proposal.unexplained = list(dict.fromkeys(names))
    proposals = [own.proposal for own in offered] if listed else by_folders
    causes = [error for file, error in failures.items() if _is_open(index, file, error, proposals)]
    if not proposals and (causes or listed):
        raise causes[0] if causes else listed[0].lists[0].no_labels()
    if causes:
        try:
            choose(proposals, index.whole(request.folder))
        except Ambiguous as question:
            question.args = (f'{causes[0]}\n{question}',)
            raise causes[0] if isinstance(causes[0], Ambiguous) else question from None
    complete = [own for own in offered if not own.proposal.unexplained]
    if complete and all(
        (complete[0].lists or o.lists) and complete[0].explains(o) for o in complete[1:]
    ):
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
        folders = [level]
        for child in (own for own in inside if not base.startswith(own)):
            folders += itertools.islice(index.walk(child), 1 if index.count_images(child) else 20)
        files = []
        for folder in folders:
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
    except TooManyFields:
        if not by_folders or len(files) > 1:
            raise
        # The folders' own labels show whether the second column holds labels.
        second = dataclasses.replace(own, columns={'label': 1})
        lists = [ListFile(index, second, file, split) for split, file in files.items()]
        known = set(read(by_folders[0].spec, index).stored('label').texts)
        if any(text.isdigit() or text not in known for text in lists[0].rows.column('label')):
            raise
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
    reading.proposal.works = len(labels.compact().texts) > 1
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
            image = as_folder(spec.folder) + own.rows.take([0]).column('path')[0]
            left_out = {at: why for at, why in spec.left_out.items() if not image.startswith(at)}
            spec = spec.replace(parts=spec.parts + its.parts, left_out=left_out)
            summary = f'the folders with {own.files[0]}'
            return _Reading(Proposal(spec, summary, {'spec': spec.to_dict()}), own.index, own.lists)
    return None


def _is_open(index: FileIndex, file: str, error: Exception, proposals: list[Proposal]) -> bool:
    """Leave out a file that gives no reading, unless it may hold labels or splits that matter."""
    name, names_images = posixpath.basename(file), not isinstance(error, NotAList)
    divides = bool(splits_mentioned(name) or re.search('(?i)split|partition', name))
    matters = names_images and (divides or not proposals or bool(_SURE_LIST.search(name)))
    if OTHER_FORMAT.fullmatch(file) or file.lower().endswith(('.json', '.yaml', '.yml')):
        with open_file(index.whole(file)) as stream:
            start = stream.read(2**16)
        matters |= re.search(SUFFIX.encode() + b'["\']', start) is not None
        names_images = b'\0' in start  # for all we know, if it is not text
    reason = 'it is not read as a list of images' if names_images or divides else ADDS_NOTHING
    for proposal in proposals:
        parts = proposal.spec.parts
        is_divided = len({part.split for part in parts}) > 1 or 'split' in parts[0].columns
        if matters or (divides and not is_divided):
            proposal.unexplained.append(file)
        else:
            proposal.leave_out([file], reason)
    is_sure = matters or divides or bool(_SURE_LIST.search(name))
    return any(file in own.unexplained for own in proposals) if proposals else is_sure


def _leave_out_unlisted(reading: _Reading) -> None:
    """Name the images that no list has, or their folder if that goes for all in it."""
    index, spec = reading.index, reading.proposal.spec
    listed = set(reading.images) if reading.lists else ()
    unlisted: list[str] = []
    for folder in index.walk(as_folder(spec.folder)) if listed else ():
        names = [name for name in index.images(folder) if _plain(index, folder, name) not in listed]
        is_all = names and len(names) == index.count_images(folder)
        if not folder.startswith(tuple(spec.left_out)):
            unlisted += [folder] if is_all else [folder + name for name in names]
    reading.proposal.leave_out(unlisted, 'in no list')
