"""Recognise files that hold images with their labels: Parquet, HDF5 and WebDataset."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import posixpath
import re

from ..annotations.index import FileIndex, as_folder
from ..annotations.readers.stored import lacks_label, name_form, splits_of, stored_rows
from ..annotations.readers.stored.parquet import image_headings
from ..annotations.readers.stored.rows import FILE_PATTERN, SUFFIXES, existing_blob, matching_files
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec, Part, Splitting
from ..codecs.images import is_image_name
from ..errors import ConfigError, DataError, MMDataError, some_of
from ..storage import paths
from ..storage.row_files import ParquetFile
from ..storage.stores import stat_of, walk_files
from .choose import Proposal, choose
from .folders import NO_LABELS
from .stored_arrays import hdf5_parts
from .stored_columns import choose_heading, split_heading, split_in_name

_MOST_FIGURES = 20
"""A folder of numbered shards may also hold this many pictures, as for its README."""
_NUMBERED = re.compile(r'\d{3}\.\w+$')


def describe_stored(index: FileIndex, request: Request) -> DatasetSpec | None:
    """None if the data is in none of these formats."""
    asked = request.layout_name if request.layout_name in SUFFIXES else ''
    if asked and request.ann_file:
        raise ConfigError(f'layout={asked!r} takes no ann_file: the labels are inside.')
    if not asked and (request.ann_file or request.layout or index.storage.shards):
        return None
    whole = paths.absolute(index.whole(request.folder))
    if not (pattern := _file_pattern(index, request, whole, bool(asked))):
        return None
    levels = ['..'] * (pattern.count('/') + 1) * whole.endswith(f'/{pattern}')
    folder = paths.join(request.folder, *levels)
    folder = paths.absolute(folder) if paths.is_url(folder) else posixpath.normpath(folder)
    spec = DatasetSpec(request.task, folder='' if folder == '.' else folder)
    root = paths.absolute(index.whole(spec.folder))
    files = matching_files(index, root, pattern, asked)
    formats = [asked] if asked else sorted(set(map(_format_of, files)) - {''})
    if not formats:
        raise DataError(f'{whole} holds no tar, Parquet or HDF5 files. Check data_root.')
    choose([Proposal(spec, f'the {own} files', {'layout': own}) for own in formats], root)
    files = [name for name in files if formats == [_format_of(name)]] or files
    if formats == ['hdf5']:
        parts = hdf5_parts(root, files, request)
    else:
        parts = [_part_of_files(formats[0], root, pattern, files, request)]
    return _with_columns(spec, parts, index, request)


def _format_of(name: str) -> str:
    return next((own for own, ends in SUFFIXES.items() if name.lower().endswith(ends)), '')


def _file_pattern(index: FileIndex, request: Request, whole: str, is_asked: bool) -> str:
    """What picks the files: the end of the path, or ``*`` in a folder. Empty for image files."""
    if (entry := stat_of(whole)) is None:
        return found[0] if (found := FILE_PATTERN.search(whole)) else '*' * is_asked
    if (own := _format_of(whole)) == 'webdataset' and not is_asked:
        first = list(itertools.islice(walk_files(whole), 10))
        labelled = {name.partition('.')[0] for name in first if name.endswith('.cls')}
        if not any(is_image_name(n) and n.partition('.')[0] in labelled for n in first):
            return ''  # an archive of folders
    if own == 'webdataset' or (own and not entry.is_folder):
        return posixpath.basename(whole)
    if is_asked:
        return '*'
    images = index.count_images(as_folder(request.folder))
    files = filter(_format_of, index.files_below(as_folder(request.folder)))
    shard = next((name for name in files if not images or _NUMBERED.search(name)), '')
    if images > _MOST_FIGURES and _format_of(shard) == 'parquet':
        with contextlib.suppress(MMDataError):  # named when it is read as a list
            file = ParquetFile(existing_blob(paths.join(whole, shard)))
            return '*' * bool(file.linked_files(image_headings(file)[0]))
    return '*' * bool(shard and images <= _MOST_FIGURES)


def _part_of_files(
    format: str, root: str, pattern: str, files: list[str], request: Request
) -> Part:
    """One part for all tar or Parquet files, with the splits that their names give."""
    splits = {name_form(name): split_in_name(name) for name in files}
    image = request.columns.get('path')
    if format == 'parquet':
        folders = collections.defaultdict(set)
        for name in files:
            folders[split_in_name(name)].add(posixpath.dirname(name))
        for split, own in folders.items():
            if split and len(own) > 1:
                raise DataError(
                    f'{root} has a {split} split in each of {some_of(sorted(own))}, which are '
                    'probably variants of one set. Give one of them as data_root.'
                )
        first = paths.join(root, files[0])
        headings = image_headings(ParquetFile(existing_blob(first)))
        image = choose_heading('path', headings, request, first)
    split = split_in_name(files[0]) if len(set(splits.values())) == 1 else ''
    return Part(format, pattern, '', (), split, {'path': image}, {'splits': splits})


def _with_columns(
    spec: DatasetSpec, parts: list[Part], index: FileIndex, request: Request
) -> DatasetSpec:
    """Write in what each column holds, and leave out the splits whose labels are withheld."""
    where = index.whole(spec.folder)
    each = [(p, rows) for p in parts for rows in stored_rows(p, spec.folder, index) if rows.paths]
    if not (files := [rows for _, rows in each]):
        raise DataError(f'The {parts[0].format} files in {where} hold no images.')
    first = min(files, key=lambda rows: split_in_name(rows.file) != 'train')
    headings = [name for name, column in first.fields.items() if column.texts != ['']]
    columns = dict(request.columns, split=split_heading(files, request, where))
    for key in ('label', 'camera'):
        columns[key] = choose_heading(key, headings, request, paths.join(where, first.file))
    parts = [dataclasses.replace(part, columns={**columns, **part.columns}) for part in parts]
    if (label := columns['label']) is None:
        return spec.replace(parts=tuple(parts))
    holders, labelled = collections.defaultdict(list), {'train'}
    for part, rows in each:
        splits = splits_of(rows, part)
        labelled.update(splits[~lacks_label(rows.column(label), '')].compact().texts)
        for split in splits.texts:
            holders[split].append(rows.file)
    if (withheld := sorted(holders.keys() - labelled)) and holders.keys() & labelled:
        parts = [dataclasses.replace(p, options={**p.options, 'without': withheld}) for p in parts]
        left_out = {f'the {s} split in {file}': NO_LABELS for s in withheld for file in holders[s]}
        spec = spec.replace(left_out=left_out, splitting=Splitting(0, 0))
    return spec.replace(parts=tuple(parts), classes=tuple(first.classes.get(label, {}).values()))
