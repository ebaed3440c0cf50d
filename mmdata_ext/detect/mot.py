"""Find lists in MOTChallenge's format, and the frames or the video that each belongs to."""

from __future__ import annotations

import collections
import contextlib
import posixpath
import re
from typing import Any

import numpy as np

from ..annotations.index import FileIndex, as_folder
from ..annotations.readers import mot
from ..annotations.request import Request
from ..annotations.spec import ADDS_NOTHING, DatasetSpec, Part
from ..annotations.split_names import split_named
from ..codecs.images import read_image
from ..codecs.video import is_video_name, read_frames
from ..errors import DataError, inform
from ..storage import paths
from ..storage.stores import open_file
from ..storage.text import read_text
from .choose import Proposal, choose
from .folders import NO_LABELS
from .levels import WRAPPER

MIN_VISIBILITY = 0.3

_FIRST_LOOKED_AT = 20
_FRAMES = re.compile(rf'(?i)img\d*|frames|{WRAPPER.pattern}')
_BOX_FORMS = {'corners': 'right and bottom edges', 'box': 'widths and heights'}
_DETECTOR = re.compile(r'-(DPM|FRCNN|SDP)$')  # MOT17 holds each sequence once for each of these


def describe_mot(index: FileIndex, request: Request) -> DatasetSpec | None:
    """The spec of tracks in that format. None for other data."""
    top = as_folder(request.folder)
    texts = [request.ann_file] if request.ann_file else [top + p for p in index.files_below(top)]
    texts = [file for file in texts if file.lower().endswith(('.txt', '.csv', '.tsv'))]
    texts.sort(key=lambda file: (not _is_truth(file), file.count('/')))
    if not any(_is_mot(index, file) for file in texts[:_FIRST_LOOKED_AT]):
        return None
    videos = [top + path for path in index.files_below(top) if is_video_name(path)]
    videos += [request.folder] * is_video_name(request.folder)
    folders = (own for own in index.walk(top) if mot.numbered_frames(index, own))
    sources = {own: _name_of(index, own) for own in (*folders, *videos)}
    lists: dict[str, list[str]] = {}
    left_out: dict[str, str] = {}
    for file in (file for file in texts if _is_mot(index, file)):
        found = [top] if request.ann_file and top in sources else _sources_of(file, sources)
        if not (videos or _is_truth(file) or request.ann_file or len(found) == 1):
            continue  # any table of numbers, beside folders of labels
        if file.endswith('det/det.txt') and not request.ann_file:
            left_out[file] = ADDS_NOTHING
        elif not found:
            raise DataError(f'{index.whole(file)} has no video or numbered frames. Add them.')
        else:
            lists.setdefault(_one_of(index, request, [file], found)[1], []).append(file)
    if not lists and left_out:
        raise DataError(f'{index.whole(min(left_out))} has no tracks. Run a tracker on it first.')
    parts: dict[str, Part] = {}
    for source, files in sorted(lists.items()):
        truth = list(filter(_is_truth, files))
        file, name = _one_of(index, request, truth or files, [source])[0], sources[source]
        left_out |= dict.fromkeys({*files} - {file}, 'the ground truth is read instead')
        if _DETECTOR.search(name) and _DETECTOR.sub('', name) in parts:
            left_out |= dict.fromkeys((file, source), ADDS_NOTHING)
        else:
            name = source.rstrip('/') if name in parts else _DETECTOR.sub('', name)
            parts[name] = _part(index, request, file, source, name)
    spec = DatasetSpec(request.task, tuple(parts.values()), left_out=left_out)
    return _accounted(spec, index, request, [*sources], [*lists]) if parts else None


def _is_truth(file: str) -> bool:
    return posixpath.basename(file) == 'gt.txt'


def _is_mot(index: FileIndex, file: str) -> bool:
    with contextlib.suppress(OSError), open_file(index.whole(file)) as stream:
        lines = re.sub(rb'[^\t\n\r -~]', b'', stream.read(2048)).decode().splitlines()
        first = next((row for row in map(mot.numbers_in, lines) if row != []), None)
        return file.endswith('gt/gt.txt') or bool(first and min(first[4:6]) > 0 and first[4] != 1)
    return False


def _name_of(index: FileIndex, source: str) -> str:
    """A video's name, or a folder's, or for one like ``img1`` that of the folder above."""
    *_, above, name = paths.absolute(index.whole(source)).split('/')
    name = posixpath.splitext(name)[0] if is_video_name(source) else name
    return above if above and _is_in_sequence(index, source, name) else name


def _is_in_sequence(index: FileIndex, source: str, name: str) -> bool:
    beside = index.files(as_folder(posixpath.dirname(source[:-1]))) if source.endswith('/') else ()
    return bool(_FRAMES.fullmatch(name)) or 'seqinfo.ini' in beside


def _sources_of(file: str, sources: dict[str, str]) -> list[str]:
    """Those that are named as the list is, or else the nearest."""
    folder, stem = posixpath.dirname(file), posixpath.splitext(posixpath.basename(file))[0]
    # A sequence that has lost its frames must not take another's.
    within = file.removesuffix('gt/gt.txt') if file.endswith('gt/gt.txt') else ''
    near = [own for own in sources if own.startswith(within)]
    near = [own for own in near if sources[own] == stem] or near
    while folder.strip('/') and not any(own.startswith(f'{folder}/') for own in near):
        folder = posixpath.dirname(folder)
    near = [own for own in near if own.startswith(as_folder(folder))] or near
    return [own for own in near if own == as_folder(folder, 'img1')] or near


def _one_of(
    index: FileIndex, request: Request, files: list[str], sources: list[str]
) -> tuple[str, str]:
    """The only list with its only source, or else a question."""
    proposals = [
        Proposal(
            DatasetSpec(request.task),
            'those tracks on those frames',
            {'ann_file': file, 'data_prefix': {'img_path': source.rstrip('/')}},
        )
        for file in files
        for source in sources
    ]
    choose(proposals, index.whole(''))
    return files[0], sources[0]


def _part(index: FileIndex, request: Request, file: str, source: str, name: str) -> Part:
    rows, where = mot.read_numbers(index, file), index.whole(source)
    if is_video_name(source):
        [first] = read_frames(where, [0])
    else:
        first = read_image(paths.join(where, min(mot.numbered_frames(index, source).values())))
    size, starts, ends = first.shape[1::-1], rows[:, 2:4], rows[:, 4:6]
    may_be_corners = (
        not (request.columns or _is_truth(file)) and ((starts < ends) & (ends - 1 <= size)).all()
    )
    if may_be_corners and 4 * (starts + ends - 1 > size).any(1).sum() > len(rows):
        ways = ((text, {'columns': {form: [2, 3, 4, 5]}}) for form, text in _BOX_FORMS.items())
        choose([Proposal(DatasetSpec(request.task), *way) for way in ways], index.whole(file))
    first_frame = int(rows[:, mot.FRAME].min(initial=1))
    options: dict[str, Any] = {'sequence': name, 'size': list(size), 'first_frame': first_frame}
    classes = np.unique(rows[:, mot.CLASS])
    # In a tracker's output, these columns hold a detector's class, or a place in the world.
    if (rows[:, mot.WIDTH] == 9).all() and np.isin(rows[:, mot.FLAG], (0, 1)).all():
        options['min_visibility'] = MIN_VISIBILITY
        if 'labels.txt' in index.files(folder := as_folder(posixpath.dirname(file))):
            names = read_text(index.whole(f'{folder}labels.txt')).strip().splitlines()
            options['classes'] = {str(at): own.strip() for at, own in enumerate(names, 1)}
        elif 1 in classes and 0 not in classes and request.of_identities:
            options['classes'] = {'1': 'pedestrian'}
    split = next(filter(None, map(split_named, source.split('/')[:-1])), '')
    return Part('mot', file, source.rstrip('/'), (), split, request.columns, options)


def _accounted(
    spec: DatasetSpec, index: FileIndex, request: Request, sources: list[str], listed: list[str]
) -> DatasetSpec:
    """Name the boxes and the frames that are not read. Other folders of images are a question."""
    counts: collections.Counter[str] = collections.Counter()
    classes: set[float] = set()
    for part in spec.parts:
        rows = mot.read_numbers(index, part.file)
        is_read = np.ones(len(rows), bool)
        for reason, is_out in mot.boxes_and_omissions(part, index)[1].items():
            counts[reason] += int((is_out & is_read).sum())
            is_read &= ~is_out
        classes |= {*rows[is_read & (rows[:, mot.WIDTH] <= 10), mot.CLASS].tolist()}
    omitted = ', '.join(f'{count:,} {reason}' for reason, count in counts.items() if count)
    where = index.whole(spec.parts[0].file) + ' and the other lists' * (len(spec.parts) > 1)
    if not classes:
        raise DataError(f'{where}: no box is left to read ({omitted or "there are none"}).')
    if not request.of_identities and (len(classes) < 2 or any(own % 1 for own in classes)):
        raise DataError(f'{where}: the tracks have no classes. Read them with ReIDDataset.')
    if omitted:
        inform(f'{where}: left out boxes: {omitted}.')
    proposal = Proposal(spec, 'the tracks alone', {})
    for place in (*index.walk(as_folder(request.folder)), *filter(is_video_name, sources)):
        is_sequence = place in sources and _is_in_sequence(
            index, place, posixpath.basename(place[:-1])
        )
        if request.ann_file or place in listed:
            continue
        if is_sequence or is_video_name(place):
            proposal.leave_out([place], NO_LABELS)
        elif any(own.startswith(place) for own in listed):
            proposal.leave_out((place + name for name in index.images(place)), 'it is no frame')
        elif index.images(place):
            proposal.unexplained.append(place)
    proposal.arguments = {'spec': proposal.spec.to_dict()}
    return choose([proposal], index.whole(request.folder))
