"""Join COCO's images, annotations and categories into a row for each annotation."""

from __future__ import annotations

import posixpath
import re
from typing import Any

import numpy as np

from ...core.columns import Categorical
from ...errors import DataError
from .list_files import TextTable
from .list_records import as_text, checked_records, columns_of, texts_of, told_apart
from .list_values import FALSE

_OF_THE_FORMAT = (
    r'(\w*image_|category_)?id|iscrowd|ignore|bbox|area|segmentation|keypoints|width|height|'
    r'license|\w+_url'
)
_LEFT_OUT = ('iscrowd', 'ignore')
_TRACKS, _NONE = ('track_id', 'instance_id'), ('', '-1')
_FRAMES = ('frame_id', 'frame_index', 'frame')


def coco_table(content: dict, path: str) -> TextTable:
    """Crowds and empty boxes are left out. With no annotations, each image is a row."""
    images, notes, kinds, videos = (
        checked_records(content.get(key) or [], path)
        for key in ('images', 'annotations', 'categories', 'videos')
    )
    notes = notes or [{'image_id': image.get('id')} for image in images]
    boxes = _boxes([note.get('bbox') for note in notes], path)
    flags = (Categorical.of(texts_of([own.get(key, 0) for own in notes])) for key in _LEFT_OUT)
    is_crowd = np.any([own.mapped(lambda text: not FALSE.fullmatch(text)) for own in flags], 0)
    is_empty = (boxes[:, 2:] == 0).any(1) & ~is_crowd
    kept = np.flatnonzero(~(is_crowd | is_empty))
    notes = [notes[at] for at in kept.tolist()]
    table = TextTable(path, [], [], (kept + 1).tolist(), unit='annotation')
    if is_empty.any():
        table.doubts.append(f'left out {is_empty.sum():,} box(es) with no width or no height.')

    rows = _rows_named(table, notes, 'image_id', images)
    columns, of_images = (columns_of(own, path, _OF_THE_FORMAT) for own in (notes, images))
    for name, texts in of_images.items():
        if not any(columns.get(name, ())):
            columns[name] = np.array(texts, object)[rows].tolist()
    if any('category_id' in note for note in notes):
        # Roboflow adds the parent of all categories, often under the name of one.
        has_root = len(kinds) > 1 and kinds[0].get('supercategory') == 'none'
        if has_root and kinds[0].get('name') == kinds[1].get('supercategory'):
            kinds = kinds[all(own.get('category_id') != kinds[0].get('id') for own in notes) :]
        places = _rows_named(table, notes, 'category_id', kinds)
        names = list(told_apart({as_text(k.get('id')): k.get('name') for k in kinds}).values())
        of_kinds = {**columns_of(kinds, path), 'category': names}
        for name in sorted(of_kinds.keys() & {'category', 'supercategory'}):
            columns[name] = np.array(of_kinds[name], object)[places].tolist()
        table.classes, table.uses['label'] = {'category': dict(zip(names, names))}, 'category'
    if not np.isnan(boxes[kept]).all():
        columns['bbox'], table.arrays['bbox'] = [''] * len(kept), boxes[kept]
        table.uses['box'] = 'bbox'
    if 'file_name' in of_images:
        table.uses['path'] = 'file_name'
    if track := next((name for name in _TRACKS if any(columns.get(name, ()))), None):
        attributes = (own.get('attributes') for own in notes)
        rivals = dict.fromkeys(name for own in attributes if isinstance(own, dict) for name in own)
        table.tracks = [track, *rivals]
        if (track == 'track_id' or 'video_id' in columns) and 'file_name' in columns:
            _add_tracks(table, columns, track, videos)
    table.headings, table.texts = list(columns), list(columns.values())
    return table


def _boxes(given: list[Any], path: str) -> np.ndarray:
    try:
        boxes = np.array([box or [np.nan] * 4 for box in given], np.float64)
        return boxes.reshape(len(given), 4)
    except (ValueError, TypeError, OverflowError):
        raise DataError(f'{path}: a bbox is not [left, top, width, height]. Correct it.') from None


def _rows_named(table: TextTable, notes: list[dict], key: str, records: list[dict]) -> np.ndarray:
    """Where the record stands whose id each annotation has under ``key``."""
    row_of = {as_text(record.get('id')): row for row, record in enumerate(records)}
    if len(row_of) < len(records):
        raise DataError(f'{table.path}: two records have one id, so a {key} is unclear. Renumber.')
    ids = Categorical.of(texts_of([note.get(key) for note in notes]))
    rows = ids.mapped(lambda text: row_of.get(text, -1), np.int64)
    if (rows < 0).any():
        text = ids.texts[ids.codes[rows.argmin()]]
        raise table.error(f'no record has its {key}, "{text[:80]}". Add one.', rows.argmin())
    return rows


def _add_tracks(table: TextTable, columns: dict, track: str, videos: list[dict]) -> None:
    """Number the frames, and put its video's name before each track's id, as ids may restart."""
    files, count = Categorical.of(columns['file_name']), len(table.lines)
    sequences = files.renamed(posixpath.dirname).tolist()
    if 'video_id' in columns:
        names = {as_text(v.get('id')): v.get('name') or v.get('file_name') for v in videos}
        names = {at: name for at, name in told_apart(names).items() if name != at}
        whose = dict(zip(columns['video_id'], sequences))
        named = {at: names.get(at) or posixpath.join(folder, at) for at, folder in whose.items()}
        sequences = list(map(named.__getitem__, columns.pop('video_id')))
    ids = columns[f'global_{track}'] = columns[track]
    columns[track] = [f'{s}/{t}' if s and t not in _NONE else t for s, t in zip(sequences, ids)]
    given = next((columns.pop(name) for name in _FRAMES if name in columns), None)
    if given and all(re.fullmatch('[0-9]{1,9}', text) for text in set(given)):
        frames = Categorical.of(given).mapped(int, np.int64)
    else:
        in_order = sorted(files.texts, key=lambda file: (len(file), file))
        frames = files.mapped(dict(zip(in_order, range(count))).__getitem__, np.int64)
    owners = Categorical.of(f if t in _NONE else t for t, f in zip(columns[track], files.tolist()))
    table.arrays |= {'frame': frames, 'sequence': Categorical.of(sequences), 'track': owners}
