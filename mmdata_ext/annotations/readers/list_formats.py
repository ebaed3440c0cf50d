"""The formats of annotation files. Each is one function that gives columns of text."""

from __future__ import annotations

import contextlib
import gc
import json
import re
from collections.abc import Callable
from typing import Any

import yaml

from ...codecs.images import is_image_name
from ...errors import DataError
from ...storage.row_files import ParquetFile
from ...storage.text import read_lines, read_text
from ..index import FileIndex
from ..spec import Part
from ..split_names import split_named
from .list_coco import coco_table
from .list_files import EXPECTED, NotAList, TextTable, read_separated
from .list_records import MAX_CELLS, table_of, told_apart
from .list_xml import MAX_DEPTH, read_xml
from .stored.parquet import class_names
from .stored.rows import existing_blob

MAX_JSON_BYTES, MAX_YAML_BYTES = 2**30, 2**26
_OUTLINE = re.compile(r'"segmentation": ?\[(?:\s*\[\s*\d[^\]]*\],?)+\s*\]')
_PLAIN_TAG = re.compile(r'tag:yaml.org,2002:(\w+|python/tuple)')


def _from_json(text: str, path: str, line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f', line {line + error.lineno - 1}: not valid JSON: {error.msg}'
    except (RecursionError, ValueError):
        problem = ': it is nested too deep, or a number is too long'
    raise DataError(f'{path}{problem}. Correct it, or fetch it again.')


def _record(value: Any, name: str = 'path') -> dict:
    return value if isinstance(value, dict) else {name: value}


def _table_in(content: Any, path: str) -> TextTable:
    """COCO's form, MMEngine's, a list of records, one for each split, or a record by each path."""
    if not isinstance(content, dict):
        return table_of(content, path)
    if 'images' in content and content.keys() & {'annotations', 'categories'}:
        return coco_table(content, path)
    lists = {key: own for key, own in content.items() if isinstance(own, list)}
    if lists and all(map(split_named, lists)):
        return table_of([{'split': s, **_record(own)} for s in lists for own in lists[s]], path)
    if is_image_name(next(iter(content), '')):
        return table_of([{'path': key, **_record(content[key], 'label')} for key in content], path)
    table = table_of(next(iter(lists.values())) if len(lists) == 1 else None, path)
    metainfo = content.get('metainfo')
    if isinstance(metainfo, dict) and isinstance(classes := metainfo.get('classes'), list):
        names = told_apart(dict(enumerate(classes)))
        table.classes = dict.fromkeys(('gt_label', 'img_label', 'label'), names)
    return table


def _read_json(part: Part, index: FileIndex, folder: str) -> TextTable:
    text = read_text(path := index.whole(part.file), MAX_JSON_BYTES).lstrip('\ufeff')
    # Parsing COCO's outlines would take most of the time and the memory.
    text = _OUTLINE.sub(lambda own: '"segmentation":""' + '\n' * own[0].count('\n'), text)
    return _table_in(_from_json(text, path), path)


def _read_json_lines(part: Part, index: FileIndex, folder: str) -> TextTable:
    lines = enumerate(read_lines(path := index.whole(part.file), MAX_JSON_BYTES), 1)
    records = {number: _from_json(text, path, number) for number, text in lines if text}
    return table_of(list(records.values()), path, lines=list(records), unit='line')


def _read_yaml(part: Part, index: FileIndex, folder: str) -> TextTable:
    """Every value is read as text, so ``no`` and ``007`` stay names, and no object is built."""
    text = read_text(path := index.whole(part.file), MAX_YAML_BYTES)
    try:
        _check_yaml(text, path)
        return _table_in(yaml.load(text, yaml.CBaseLoader), path)
    except yaml.YAMLError as error:
        problem = ' '.join(str(error).replace('"<unicode string>", ', '').split())
        raise DataError(f'{path} is not valid YAML: {problem}. Correct it.') from None


def _check_yaml(text: str, path: str) -> None:
    """Refuse objects, deep nesting, and aliases that stand for far more than the file holds."""
    sizes: dict[str | None, int] = {}
    count, opened = 0, []
    for event in yaml.parse(text, yaml.CBaseLoader):
        size = 1 + len(getattr(event, 'value', ''))
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else size
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = size
        is_object = (tag := getattr(event, 'tag', None)) and not _PLAIN_TAG.fullmatch(tag)
        if is_object or len(opened) > MAX_DEPTH or count > 10 * len(text) + 10**6:
            raise DataError(
                f'{path}: YAML is not read with objects, over '
                f'{MAX_DEPTH} levels, or aliases that make it ten times as long. Save it as JSON.'
            )


def _read_parquet(part: Part, index: FileIndex, folder: str) -> TextTable:
    file = ParquetFile(existing_blob(path := index.whole(part.file)))
    if file.starts[-1] * len(names := file.schema.names) > MAX_CELLS:
        raise DataError(f'{path} has more values than the limit of {MAX_CELLS:,}. Divide it.')
    classes = {name: own for name in names if (own := class_names(file, name))}
    return table_of(file.records(), path, unit='row', classes=classes)


FORMATS: dict[str, Callable[[Part, FileIndex, str], TextTable]] = {
    'list': read_separated,
    'xml': read_xml,
    'json': _read_json,
    'jsonl': _read_json_lines,
    'yaml': _read_yaml,
    'parquet_list': _read_parquet,
}


def read_texts(part: Part, index: FileIndex, folder: str) -> TextTable:
    """Parse a part's file, once. ``folder`` is where its paths start."""
    syntax = [part.options.get(name) for name in ('separator', 'skip', 'header', 'path_first')]
    if (key := (part.file, part.format, folder, str(syntax))) not in index.parsed:
        with contextlib.ExitStack() as stack:
            if gc.isenabled():  # it would walk the records again and again
                stack.callback(gc.enable)
                gc.disable()
            index.parsed[key] = FORMATS[part.format](part, index, index.whole(folder))
    if not len((table := index.parsed[key]).lines):
        raise NotAList(f'{table.path} lists no images. {EXPECTED}')
    return table
