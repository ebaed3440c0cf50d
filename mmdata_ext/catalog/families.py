"""Lists that belong together, one for each split: ``Ebay_train.txt`` and ``Ebay_test.txt``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..annotations.split_names import SPLIT_NAMES, split_named
from ..detect.split_words import needs_a_fellow, preference, splits_mentioned, with_split_field
from ..errors import DataError, MissingFileError
from ..storage import paths
from ..storage.stores import is_folder, list_folder
from .files import ListedFiles
from .lists import Unlabelled, read_list, split_of_list
from .rows import Coded, Reading, Request, join, some_of


def families_among(lists: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each form of name, such as ``'{split}.csv'``, the list of each split."""
    families: dict[str, dict[str, str]] = {}
    for path in sorted(lists, key=lambda path: preference(path.rpartition('/')[2])):
        if split := split_of_list(path):
            families.setdefault(_form_of(path), {}).setdefault(split, path)
    return families


def _form_of(path: str) -> str:
    *above, name = path.split('/')
    if above and split_named(above[-1]):
        above[-1] = with_split_field(above[-1])
    return '/'.join([*above, with_split_field(name)])


def family_of(path: str) -> dict[str, str]:
    """The lists that differ from this one only in the split, or that fill in its ``{split}``."""
    form = _form_of(path)
    head = form[: form.rfind('/', 0, form.find('{split}')) + 1]
    if '{split}' not in form or not is_folder(head or '.'):
        return {}
    folders, files = list_folder(head or '.')
    if '/' in form[len(head) :]:
        files = [
            f'{folder}/{name}'
            for folder in filter(split_named, folders)
            for name in list_folder(head + folder)[1]
        ]
    return families_among(head + name for name in files).get(form, {})


def declared_split(path: str) -> str | None:
    """The split that a list is named for. Its folder's name counts only beside another's."""
    split, name = split_of_list(path), path.rpartition('/')[2]
    is_plain = splits_mentioned(name) and not needs_a_fellow(name)
    return split if split and (is_plain or len(family_of(path)) > 1) else None


def read_family(
    members: Mapping[str, str], request: Request, known: ListedFiles | None = None
) -> Reading:
    """A list that cannot be read is an error only for its own split."""
    if not members:
        raise MissingFileError(
            f'No list is like {request.ann_file}, with train, val or test for {{split}}. '
            'Check ann_file and data_root.'
        )
    parts: dict[str, Reading] = {}
    problems: dict[str, DataError] = {}
    members = {split: members[split] for split in SPLIT_NAMES if split in members}
    for split, path in members.items():
        try:
            parts[split] = part = read_list(path, request, known)
        except DataError as error:
            problems[split] = error
            continue
        part.rows.columns.setdefault('split', Coded.filled(split, len(part.rows.paths)))
    if not parts:
        raise next(iter(problems.values()))
    first = next(iter(parts.values()))
    names = [path.removeprefix(paths.join(request.folder, '')) for path in members.values()]
    uses = first.how.partition(' (')
    how = f'the list{"s" * (len(names) > 1)} {some_of(names)}{uses[1]}{uses[2]}'
    reading = Reading(request.folder, join([part.rows for part in parts.values()]), how)
    reading.notes, reading.label_heading = first.notes, first.label_heading
    reading.warnings = [warning for part in parts.values() for warning in part.warnings]
    reading.is_listed = True
    for split, problem in problems.items():
        if isinstance(problem, Unlabelled) and split in ('val', 'test'):
            reading.unlabelled[split] = f'{members[split]} has no labels'
        else:
            reading.problems[split] = problem
    return reading
