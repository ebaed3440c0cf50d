"""Read XML: CVAT's tracks and images, or any elements whose attributes name an image."""

from __future__ import annotations

import math
import posixpath
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ...codecs.images import is_image_name
from ...codecs.video import is_video_name
from ...errors import DataError, some_of
from ...storage import paths
from ...storage.text import read_text
from ..index import FileIndex, as_folder
from ..spec import Part
from .list_coco import coco_table
from .list_files import TextTable
from .list_records import table_of

MAX_XML_BYTES, MAX_DEPTH = 2**28, 32


def read_xml(part: Part, index: FileIndex, folder: str) -> TextTable:
    """Other XML than CVAT's has a row for each element, as in VeRi-776 and CityFlow."""
    root, lines = _parsed(path := index.whole(part.file))
    if root.findall('track[@label]') or root.findall('image/*[@label]'):
        return _cvat_table(root, lines, path, _frames(root, part, index, folder))
    items = [own for own in root.iter() if any(map(is_image_name, own.attrib.values()))]
    numbers = [lines[own] for own in items]
    return table_of([own.attrib for own in items], path, lines=numbers, unit='line')


def _parsed(path: str) -> tuple[Element, dict[Element, int]]:
    """The tree, and each element's line."""
    parser, tree, lines, depth = expat.ParserCreate(), TreeBuilder(), {}, 0

    def refuse(problem: str) -> None:
        raise DataError(f'{path}, line {parser.CurrentLineNumber}: {problem}. Save it as CSV.')

    def enter(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_DEPTH:
            refuse(f'elements are nested more than {MAX_DEPTH} deep')
        lines[tree.start(tag, attributes)] = parser.CurrentLineNumber

    def leave(tag: str) -> None:
        nonlocal depth
        depth -= 1
        tree.end(tag)

    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    parser.CharacterDataHandler = tree.data
    parser.EntityDeclHandler = lambda *_: refuse('XML that declares entities is not read')
    try:
        parser.Parse(read_text(path, MAX_XML_BYTES).lstrip('\ufeff \r\n'), True)
    except expat.ExpatError as error:
        raise DataError(f'{path} is not valid XML: {error}. Fetch it again.') from None
    return tree.close(), lines


def _frames(root: Element, part: Part, index: FileIndex, folder: str) -> dict[str, str] | str:
    """The image of each frame's number, or else the video, as paths from ``folder``."""
    if root.find('track') is None:
        return {}
    own, whole = paths.absolute(index.whole(posixpath.dirname(part.file))), paths.absolute(folder)
    start = as_folder(own[len(whole) + 1 :]) if own.startswith(f'{whole}/') else ''
    files = [start + name for name in index.files_below(as_folder(whole, start))]
    images = sorted(filter(is_image_name, files), key=lambda name: (len(name), name))
    stems = {posixpath.splitext(name)[0].rpartition('/')[2]: name for name in images}
    named = {s[6:].lstrip('0') or '0': n for s, n in stems.items() if s.startswith('frame_')}
    if str(len(images)) == root.findtext('meta/*/size') and '0' not in named:
        return {str(at): name for at, name in enumerate(images)}
    if named and len(stems) == len(images):
        return named
    if len(videos := list(filter(is_video_name, files))) == 1:
        return videos[0]
    raise DataError(
        f'{index.whole(part.file)} has tracks, but {paths.join(folder, start)} has neither their '
        'frames, as frame_000000.png and so on, nor one video. Export it with its images, or '
        'name their folder with data_prefix=dict(img_path=...).'
    )


def _cvat_table(root: Element, lines: dict, path: str, frames: dict[str, str] | str) -> TextTable:
    """Restate the boxes and tags as COCO's annotations. Those marked outside are left out."""
    images: dict[str, dict[str, Any]] = {}
    notes, numbers, others = [], [], set()
    task = root.findtext('meta/task/name') or ''
    for owner, shape in ((o, s) for o in root if o.tag in ('track', 'image') for s in o):
        said, where = owner.attrib | shape.attrib, f'{path}, line {lines[shape]}'
        if shape.tag not in ('box', 'tag'):
            others.add(shape.tag)
            continue
        if said.get('outside') == '1':
            continue
        note: dict[str, Any] = {'category_id': said.get('label'), 'occluded': said.get('occluded')}
        note['attributes'] = {own.get('name', ''): own.text for own in shape.iter('attribute')}
        image: dict[str, Any] = {'file_name': said.get('name'), 'subset': said.get('subset')}
        try:
            note['bbox'] = _upright(said) if shape.tag == 'box' else None
            if owner.tag == 'track':
                frame, note['track_id'] = int(said['frame']), said['id']
                file = frames if isinstance(frames, str) else frames.get(str(frame))
                video = said.get('task_id', task)
                image |= {'file_name': file, 'frame': frame + 1, 'video_id': video}
        except (KeyError, ValueError) as error:
            raise DataError(
                f'{where}: cannot read the {shape.tag} ({error}). Correct it.'
            ) from None
        if not image['file_name']:
            raise DataError(f'{where}: its image is missing. Export it with its images.')
        note['image_id'] = key = str(list(image.values()))
        images.setdefault(key, {'id': key, **image})
        notes.append(note)
        numbers.append(lines[shape])
    names = dict.fromkeys(filter(None, (note['category_id'] for note in notes)))
    kinds = [{'id': name, 'name': name} for name in sorted(names)]
    table = coco_table(dict(images=[*images.values()], annotations=notes, categories=kinds), path)
    table.lines, table.unit = [numbers[at - 1] for at in table.lines], 'line'
    if others:
        table.doubts.append(f'only boxes and tags are read, not {some_of(sorted(others))}.')
    return table


def _upright(box: dict[str, str]) -> list[float]:
    """Left, top, width and height of what encloses the box, which may be turned."""
    left, top, right, bottom = (float(box[edge]) for edge in ('xtl', 'ytl', 'xbr', 'ybr'))
    turn, width, height = math.radians(float(box.get('rotation', 0))), right - left, bottom - top
    cos, sin = abs(math.cos(turn)), abs(math.sin(turn))
    wide, high = width * cos + height * sin, width * sin + height * cos
    return [left - (wide - width) / 2, top - (high - height) / 2, wide, high]
