"""Write the part that reads one list: its syntax, its columns, and where its images are."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import posixpath
import re

from ..annotations.index import FileIndex, as_folder
from ..annotations.labels import PLACEHOLDERS, heading_key
from ..annotations.readers import read
from ..annotations.readers.list_files import EXPECTED, NotAList, unquoted
from ..annotations.readers.list_formats import read_texts
from ..annotations.readers.list_paths import images_meant, listed_paths
from ..annotations.readers.patterns import fields_in_paths
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec, Part
from ..annotations.split_names import split_named, splits_mentioned
from ..core.table import Table
from ..errors import DataError, some_of
from ..storage import paths
from ..storage.stores import is_file
from .choose import Proposal, choose
from .headings import MAY_DIVIDE
from .known import MARKET_NAME
from .list_boxes import check_boxes
from .list_columns import ColumnUses, split_meanings
from .list_syntax import find_syntax

OTHER_FORMAT = re.compile(r'(?i).*\.(xls|ods|mat|pkl|pickle)')
FORMAT_OF_SUFFIX = {
    **{name: name for name in ('xml', 'json', 'jsonl', 'yaml')},
    **{'ndjson': 'jsonl', 'yml': 'yaml', 'parquet': 'parquet_list'},
}
_MARKET_NAME = re.compile(r'(?:.*/)?-?\d+_c\d[^/]*')


class ListFile:
    """One list, as it is taken to be. Its paths start from ``request.folder``.

    Attributes:
        free: The places of the columns that have no use.
        doubts: What the user should be warned of, if this list is used.
    """

    def __init__(
        self, index: FileIndex, request: Request, file: str, split: str, must_exist: bool = False
    ) -> None:
        self.index, self.request, self.folder = index, request, as_folder(request.folder)
        if other := OTHER_FORMAT.fullmatch(file):
            raise NotAList(f'{index.whole(file)}: {other[1].upper()} is not read. Save it as CSV.')
        format = FORMAT_OF_SUFFIX.get(file.rpartition('.')[2].lower(), 'list')
        self.part = Part(format, file, split=split)
        if format == 'list':
            self._change(options=find_syntax(index, file, self._exists, request.columns))
        self.texts = read_texts(self.part, index, self.folder)
        fields = (field for own in self.texts.texts[:100] for field in _some(own))
        if must_exist and not any(map(self._exists, fields)):
            raise NotAList(
                f'{self.texts.path} lists images that cannot be found. Set ann_file, and their '
                'folder as data_prefix=dict(img_path=...).'
            )
        uses = ColumnUses(self.texts, request, self._exists)
        self.free, self.doubts = uses.free, [*self.texts.doubts, *uses.doubts]
        self._change(columns=uses.columns, patterns=request.layout)
        if request.columns.get('label') is not None:
            self._change(options={**self.part.options, 'verbatim': True})
        self._find_images(self.texts.texts[uses.path_at])
        self._explain_splits()
        if not request.layout:
            self._find_patterns()
        is_alone = must_exist and '{split}' not in request.ann_file
        if request.splitting.is_asked_for or is_alone or (request.split and not split):
            self._refuse_unread_division()
        self._check_boxes()
        self._refuse_training_rows()

    def _change(self, **changes: object) -> None:
        self.part = dataclasses.replace(self.part, **changes)  # type: ignore[arg-type]

    def spec(self, *parts: Part) -> DatasetSpec:
        request = self.request
        default = PLACEHOLDERS if request.of_identities else ()
        nobody = default if request.placeholders is None else request.placeholders
        folder = request.folder.rstrip('/') or request.folder
        return DatasetSpec(request.task, parts or (self.part,), folder, placeholders=nobody)

    @functools.cached_property
    def rows(self) -> Table:
        return read(self.spec(), self.index)

    @property
    def has_labels(self) -> bool:
        if self.part.patterns and 'label' in fields_in_paths([], self.part.patterns)[1]:
            return True
        at = self.part.columns.get('label')
        if at is None or isinstance(at, list):
            return at is not None
        return self.texts.column(self.texts.position(at)).texts != ['']

    def no_labels(self) -> DataError:
        table, names = self.texts, filter(None, (self.texts.headings[at] for at in self.free[:8]))
        offers = [f'columns=dict({self.request.label}={name!r})' for name in names]
        hint = f'If a column holds it, set {" or ".join(offers)}.' if offers else EXPECTED
        return table.error(f'no label after "{self.sample[0]}". {hint}')

    @property
    def classes(self) -> list[str]:
        """The names that the file itself gives the classes, in their order."""
        name = self.part.columns.get('label')
        heading = self.texts.headings[self.texts.position(name)] if isinstance(name, str) else ''
        names = self.texts.classes.get(heading, {}).values()
        return [own for own in names if own not in self.spec().placeholders]

    def _is_in_place(self, path: str) -> bool:
        with contextlib.suppress(DataError):  # a field need not be a possible path
            return len(path) < 1024 and is_file(self.index.whole(paths.join(self.folder, path)))
        return False

    def _exists(self, field: str) -> bool:
        if not (path := field.replace('\\', '/')) or paths.is_url(path):
            return False
        is_named = '.' in path and not path.lower().endswith(('.txt', '.md', '.csv', '.wav'))
        return bool(is_named and self._is_in_place(path)) or bool(
            images_meant(self.index, self.folder, path)
        )

    def _find_images(self, listed: list[str]) -> None:
        """Say where the paths start, or that the images must be searched for."""
        self.sample = _some(listed)
        lost = [p for p in self.sample if not paths.is_url(p) and not self._is_in_place(p)]
        found = [path for path in lost if images_meant(self.index, self.folder, path)]
        own = as_folder(posixpath.dirname(self.part.file))
        if found:
            is_near = own.startswith(self.folder) and not paths.is_absolute(own)
            if is_near and all(images_meant(self.index, own, path) for path in found):
                self._change(folder=own[len(self.folder) :].rstrip('/'))
            self._change(options={**self.part.options, 'search': True})
        elif lost == self.sample:
            self.doubts.append(
                f'{self.index.whole(paths.join(self.folder, lost[0]))} does not exist. If the '
                'images are in another folder, set data_prefix=dict(img_path=...).'
            )

    def _explain_splits(self) -> None:
        if (name := self.part.columns.get('split')) is None:
            return
        column = self.texts.column(self.texts.position(name))
        meanings = split_meanings(column.texts)
        if not any(meanings.values()):
            raise self.texts.error(
                f'the split is {some_of(column.texts)}, which does not say what it is for. Write '
                'train, val, test, query or gallery, or set columns=dict(split=None).'
            )
        if others := {text: split for text, split in meanings.items() if not split_named(text)}:
            self._change(options={**self.part.options, 'splits': others})
        if unused := [text for text, split in meanings.items() if not split]:
            count = column.is_in(*unused).sum()
            self.doubts.append(f'left out {count:,} row(s) whose split is {some_of(unused)}.')

    def _find_patterns(self) -> None:
        """Take from the paths what no column gives: the label, the camera and the split."""
        request, columns = self.request, self.part.columns
        # Version 0.2 took neither cameras nor splits from them, and its runs must resume.
        adds = follows_rule_2(request)
        needs_label = request.with_label and columns.get('label') is None and not self.texts.uses
        is_divided = self.part.split or any(use.startswith(('split', 'is_')) for use in columns)
        may_divide = adds and not is_divided and bool(request.split or not request.ann_file)
        is_market = request.of_identities and all(map(_MARKET_NAME.fullmatch, self.sample))
        needs_camera = adds and is_market and 'camera' not in columns
        if not (needs_label or needs_camera or may_divide):
            return
        listed = self.sample
        if self.part.options.get('search'):
            no_labels = dataclasses.replace(self.part, columns={**columns, 'label': None})
            listed = read(self.spec(no_labels), self.index).column('path')
            folder = as_folder(self.part.folder)
            listed = [path.removeprefix(folder) for path in listed]
        elif needs_label or needs_camera or _splits_of(listed):
            at = self.texts.position(columns['path'])
            listed = listed_paths(self.texts, at, self.index, self.folder)
        name = '*'
        if (needs_label or needs_camera) and is_market and all(map(_MARKET_NAME.fullmatch, listed)):
            name = MARKET_NAME.text if needs_label else '*_c{camera:d}*'
        elif needs_label and self._has_label_folders(listed):
            name = f'{{{request.label}}}/*'
        above = '{split}/**/' * (may_divide and len(_splits_of(listed)) > 1)
        if above or name != '*':
            self._change(patterns=(above + name,))

    def _has_label_folders(self, listed: list[str]) -> bool:
        folders = {posixpath.dirname(path) for path in listed}
        names, label = set(map(posixpath.basename, folders)), self.request.label
        if len(names) < 2 or '' in names or any(map(split_named, names)):
            return False
        places = {tuple(n for n in folder.split('/') if not split_named(n)) for folder in folders}
        if len(places) > len(names) and label == 'label':
            common = as_folder(posixpath.commonprefix(list(folders)).rpartition('/')[0])
            layouts = {'{label}/*': len(names), f'{common}{{label:path}}/*': len(folders)}
            file = self.request.ann_file or self.part.file
            offers = [({'ann_file': file, 'layout': own}, n) for own, n in layouts.items()]
            choose(
                [Proposal(self.spec(), f'{n} classes', own) for own, n in offers], self.texts.path
            )
        return True

    def _refuse_training_rows(self) -> None:
        """A list that is plainly named for evaluation is trained on only if ``columns`` says so."""
        part, name = self.part, self.part.columns.get('split')
        stem = posixpath.basename(part.file).rpartition('.')[0]
        divides = part.columns.keys() & {'split', 'is_train', 'is_val', 'is_test'}
        is_open = divides and part.split != 'train' and 'split' not in self.request.columns
        if is_open and part.split and split_named(stem) and 'train' in self.rows.column('split'):
            raise self.texts.error(
                f'the list is named for {part.split}, but it has rows for train. Rename it, or set '
                f'columns=dict(split=None){f" or columns=dict(split={name!r})" * bool(name)}.'
            )

    def _refuse_unread_division(self) -> None:
        """Before a split is made, ask about a column that seems to hold the data's own."""
        part, request = self.part, self.request
        is_divided = any(use.startswith(('split', 'is_')) for use in part.columns)
        is_said = request.splitting.group_by or '{split}' in ''.join(part.patterns)
        for at in self.free if follows_rule_2(request) and not (is_divided or is_said) else ():
            name, texts = self.texts.headings[at], self.texts.column(at).texts
            is_named = MAY_DIVIDE.fullmatch(heading_key(name)) or splits_mentioned(name)
            may_group = name and len(texts) > 2  # for train, val and test
            if 1 < len(texts) <= 10 and (is_named or any(map(split_named, texts))):
                raise self.texts.error(
                    f'the column "{name}" divides the rows into {some_of(texts)}, which does not '
                    'say what each is for. Write train, val or test there. Or make a new split: '
                    f'{f"group_by={name!r} keeps each part on one side, and " * bool(may_group)}'
                    'columns=dict(split=None) passes over the column.'
                )

    def _check_boxes(self) -> None:
        name = self.part.columns.get('box') or self.part.columns.get('corners')
        is_guess = name and not self.request.columns.keys() & {'box', 'corners'}
        if is_guess and self.has_labels and 'box' in self.rows.names:
            check_boxes(self.rows, self.index, self.folder, self.texts.path, name)


def _some(texts: list[str]) -> list[str]:
    return [
        own.replace('\\', '/') for own in unquoted([*texts[:: len(texts) // 16 + 1], texts[-1]])
    ]


def follows_rule_2(request: Request) -> bool:
    return request.spec is None or DatasetSpec.load(request.spec).splitting.rule > 1


def _splits_of(listed: list[str]) -> set[str | None]:
    """The splits whose folders the images lie in, if all lie in one."""
    folders = {path.rpartition('/')[0] for path in listed}
    splits = {next(filter(None, map(split_named, own.split('/'))), None) for own in folders}
    return set() if None in splits else splits
