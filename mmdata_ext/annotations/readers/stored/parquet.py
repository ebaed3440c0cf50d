"""Parquet files with a column of encoded images, as Hugging Face ``datasets`` writes them."""

from __future__ import annotations

import contextlib
import json
import posixpath
from typing import Any

from ....core.threads import map_in_threads
from ....errors import DataError, import_extra, suggest
from ....storage import paths
from ....storage.byte_cache import LARGE_FETCHES
from ....storage.image_columns import ParquetColumn
from ....storage.row_files import ParquetFile
from ....storage.stores import is_file
from ...index import FileIndex
from ...spec import Part
from ..list_records import told_apart
from .rows import StoredRows, as_texts, existing_blob, matching_files


def image_headings(file: ParquetFile) -> list[str]:
    """The columns of bytes. It is an error if there are none."""
    if headings := [field.name for field in file.schema if _holds_bytes(field.type)]:
        return headings
    raise DataError(
        f'{file.file.path} holds no images. If it lists image files, give it as ann_file, and '
        'their folder as data_root.'
    )


def _holds_bytes(kind: Any) -> bool:
    types = import_extra('pyarrow', 'parquet').types
    if types.is_struct(kind):
        names = {field.name: field.type for field in kind}
        return names.keys() == {'bytes', 'path'} or (
            'bytes' in names and _holds_bytes(names['bytes'])
        )
    return types.is_binary(kind) or types.is_large_binary(kind)


def class_names(file: ParquetFile, heading: str) -> dict[str, str]:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        feature = json.loads(file.schema.metadata[b'huggingface'])['info']['features'][heading]
        return told_apart(dict(enumerate(feature['names'])))
    return {}


def read_parquet(part: Part, root: str, index: FileIndex) -> list[StoredRows]:
    """The rows of each file, whose paths are ``<file>/<column>/<row>``, or a cell's own."""
    image, types = str(part.columns.get('path')), import_extra('pyarrow', 'parquet').types

    def read(name: str) -> tuple[ParquetColumn, StoredRows]:
        file = ParquetFile(existing_blob(paths.join(root, name)))
        if image not in (images := image_headings(file)):
            raise DataError(f'{file.file.path} has no images "{image}". {suggest(image, images)}')
        fields = {}
        for field in file.schema:
            is_nested = getattr(field.type, 'storage_type', field.type).num_fields
            if not is_nested and field.name not in images:
                values = file.column(field.name)
                values = values.cast('string') if types.is_temporal(field.type) else values
                fields[field.name] = as_texts(values.to_pylist())
        rows = [f'{name}/{image}/{row}' for row in range(file.starts[-1])]
        for row, path in file.linked_files(image).items():
            near = paths.join(posixpath.dirname(name), path)
            rows[row] = near if is_file(paths.join(root, near)) else path
        classes = {heading: class_names(file, heading) for heading in fields}
        return ParquetColumn(file, image), StoredRows(name, rows, fields, classes)

    names = matching_files(index, root, part.file, part.format)
    files = list(map_in_threads(read, names, LARGE_FETCHES if index.storage.is_remote else 1))
    for column, _ in files:
        index.storage.columns.add(column)
    return [rows for _, rows in files]
