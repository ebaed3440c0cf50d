"""Describe ``ann_file``: one list, or one for each split."""

from __future__ import annotations

import contextlib
import dataclasses
import posixpath
from collections.abc import Iterable

from ..annotations.classes import classes_among
from ..annotations.index import FileIndex, as_folder
from ..annotations.readers import is_placeholder
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec, Splitting
from ..annotations.split_names import SPLIT_NAMES, split_named
from ..errors import MissingFileError, MMDataError, warn
from ..storage.stores import is_file
from ..storage.text import read_text
from .folders import NO_LABELS
from .list_parts import ListFile, follows_rule_2
from .split_words import needs_a_fellow, preference, splits_mentioned, with_split_field

_CLASS_FILES = ('classes.txt', 'class_names.txt', 'classnames.txt')


def describe_ann_file(index: FileIndex, request: Request) -> DatasetSpec:
    """The spec of ``ann_file``, with the meaning of each column written in."""
    file, family = request.ann_file, _family_of(index, request.ann_file)
    if '{split}' in file and not is_file(index.whole(file)):
        if not family:
            raise MissingFileError(
                f'No list is like {index.whole(file)}, with train, val or test for {{split}}. '
                'Check ann_file and data_root.'
            )
        lists = [ListFile(index, request, own, split) for split, own in family.items()]
        spec = spec_of_lists(lists)
    else:
        split = declared_split(file, has_fellows=len(family) > 1)
        spec = spec_of_lists(lists := [ListFile(index, request, file, split)])
        if split and lists[0].part.columns.get('split') is None:
            spec = spec.replace(splitting=Splitting(0, 0))
        is_named = spec.classes and not lists[0].classes  # by a file of names
        if request.task == 'classification' and request.with_label and split and not is_named:
            spec = spec.replace(classes=_classes_with(lists[0], family))
    warn_of_doubts(lists)
    return spec


def spec_of_lists(lists: list[ListFile]) -> DatasetSpec:
    """Join the lists of several splits. A val or test list may lack labels, and is left out."""
    unlabelled = [own for own in lists if own.request.with_label and not own.has_labels]
    for own in unlabelled:
        if own.part.split not in ('val', 'test') or unlabelled == lists:
            raise own.no_labels()
    used = [own for own in lists if own not in unlabelled]
    return (spec := lists[0].spec(*(own.part for own in used))).replace(
        left_out={own.part.file: NO_LABELS for own in unlabelled},
        classes=_own_classes(used) or _names_of_numbers(used)
        if spec.task == 'classification'
        else (),
    )


def warn_of_doubts(lists: Iterable[ListFile]) -> None:
    for own in lists:
        for doubt in own.doubts:
            warn(f'{own.texts.path}: {doubt}')


def declared_split(file: str, has_fellows: bool) -> str:
    """The split that a list is named for. Its folder's name counts only beside another's."""
    folder, name = posixpath.split(file)
    if mentioned := splits_mentioned(name.rpartition('.')[0] or name):
        return mentioned[0] * (len(mentioned) == 1 and (has_fellows or not needs_a_fellow(name)))
    return (split_named(posixpath.basename(folder)) or '') * has_fellows


def families_among(files: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each form of name, such as ``'{split}.csv'``, the list of each split."""
    families: dict[str, dict[str, str]] = {}
    for file in sorted(files, key=lambda file: preference(posixpath.basename(file))):
        if split := declared_split(file, has_fellows=True):
            families.setdefault(_form_of(file), {}).setdefault(split, file)
    return {form: {s: own[s] for s in SPLIT_NAMES if s in own} for form, own in families.items()}


def _form_of(file: str) -> str:
    *above, name = file.split('/')
    if above and split_named(above[-1]):
        above[-1] = with_split_field(above[-1])
    return '/'.join([*above, with_split_field(name)])


def _family_of(index: FileIndex, file: str) -> dict[str, str]:
    """The lists that differ from this one only in the split, or that fill in its ``{split}``."""
    if '{split}' not in (form := _form_of(file)):
        return {}
    folders = [head := form[: form.rfind('/', 0, form.find('{split}')) + 1]]
    if '/' in form[len(head) :]:
        folders = [f'{head}{name}/' for name in filter(split_named, index.folders(head))]
    return families_among(own + name for own in folders for name in index.files(own)).get(form, {})


def _labels_of(own: ListFile) -> list[str]:
    return own.rows.stored('label')[~is_placeholder(own.rows, own.spec())].compact().texts


def _own_classes(lists: Iterable[ListFile]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for own in lists for name in own.classes))


def _classes_with(own: ListFile, family: dict[str, str]) -> tuple[str, ...]:
    """The classes of a list and of the other splits' lists beside it, if there are any."""
    lists = dict.fromkeys(family.values(), own) or {'': own}
    for split, file in family.items():
        for folder in dict.fromkeys((own.request.folder, '')) if file != own.part.file else ():
            with contextlib.suppress(MMDataError):  # named when that split is read
                other = ListFile(
                    own.index, dataclasses.replace(own.request, folder=folder), file, split
                )
                if other.has_labels and (own.classes or _labels_of(other)):
                    lists[file] = other
                break
    if own.classes or all(one is own for one in lists.values()):
        return _own_classes([*lists.values(), own])
    names = [name for one in (*lists.values(), own) for name in _labels_of(one)]
    return tuple(classes_among(names, True))


def _names_of_numbers(lists: list[ListFile]) -> tuple[str, ...]:
    """The lines of a file of class names, if the labels count them from the first to the last."""
    index, request = lists[0].index, lists[0].request
    folders = as_folder(posixpath.dirname(lists[0].part.file)), ''
    for file in (folder + name for folder in folders for name in _CLASS_FILES):
        if request.with_label and follows_rule_2(request) and is_file(index.whole(file)):
            lines = read_text(index.whole(file)).strip('\ufeff\r\n ').splitlines()
            numbers = [str(number) for number in range(len(lines))]
            labels = {label for own in lists for label in _labels_of(own)}
            if lines and {'0', numbers[-1]} <= labels <= set(numbers):
                return tuple(map(str.strip, lines))
    return ()
