"""Find the files that a pattern names, and hold what one of them says of its images."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ....core.columns import Categorical
from ....errors import MissingFileError
from ....storage import paths
from ....storage.blobs import Blob
from ....storage.row_files import HDF5_SUFFIXES, PARQUET_SUFFIXES
from ....storage.stores import blob_of, require_folder
from ...index import FileIndex, as_folder

SUFFIXES = {'webdataset': ('.tar',), 'parquet': PARQUET_SUFFIXES, 'hdf5': HDF5_SUFFIXES}

_RANGE = re.compile(r'\{(\d+)\.\.(\d+)\}')
FILE_PATTERN = re.compile(rf'[^/]*(\*|{_RANGE.pattern}).*')
"""Finds the end of a path, from the first name that stands for several."""


class StoredRows(NamedTuple):
    """The images of one file.

    Attributes:
        fields: Its columns of single values, by their headings.
        classes: For a column of numbers, the name of each number, where the file has them.
    """

    file: str
    paths: list[str]
    fields: Mapping[str, Categorical]
    classes: Mapping[str, Mapping[str, str]] = {}

    def column(self, heading: str) -> Categorical:
        """A field, which is empty if the file lacks it."""
        return self.fields.get(heading) or Categorical.filled('', len(self.paths)).compact()


def as_text(value: Any) -> str:
    """A number or bytes as the text that a list would hold. A missing value is empty."""
    if isinstance(value, bytes):
        return value.decode(errors='replace').strip()
    if value is None or value != value:
        return ''
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if is_whole else value).strip()


def as_texts(values: Iterable[Any]) -> Categorical:
    return Categorical.of(values).renamed(as_text)


def existing_blob(path: str) -> Blob:
    try:
        return blob_of(path)
    except FileNotFoundError:
        raise MissingFileError(f'{path} does not exist. Check data_root and the spec.') from None


def matching_files(index: FileIndex, root: str, pattern: str, format: str = '') -> list[str]:
    """The files below ``root`` that a name or a pattern stands for, of one format if given."""
    if not FILE_PATTERN.search(pattern):
        return [pattern]
    index.storage.include(root)
    require_folder(root)
    names = index.files_below(as_folder(root))
    known = dict.fromkeys(n for n in names if n.lower().endswith(SUFFIXES.get(format, '')))
    found: list[str] = []
    for wanted in _expand(pattern):
        own = fnmatch.filter(known, wanted) if '*' in wanted else {wanted} & known.keys()
        if not own:
            kind = f' in the {format} format' * bool(format)
            raise MissingFileError(
                f'There is no {paths.join(root, wanted)}{kind}. Check data_root and layout.'
            )
        found += own
    return list(dict.fromkeys(found))


def _expand(pattern: str) -> Iterator[str]:
    """Write out WebDataset's ranges, such as ``{000..012}``."""
    if (found := _RANGE.search(pattern)) is None:
        yield pattern
        return
    for number in range(int(found[1]), int(found[2]) + 1):
        start = f'{pattern[: found.start()]}{number:0{len(found[1])}d}'
        yield from (start + rest for rest in _expand(pattern[found.end() :]))
