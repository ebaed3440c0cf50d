"""Pictures of what a model found."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from os.path import basename
from typing import NamedTuple

import numpy as np

from ..codecs.images import read_image
from ..core.threads import map_in_threads
from ..errors import DataError, MissingFileError, warn
from ..storage.files import StrPath
from ..visualization import Row, Tile, contact_sheet, save_picture
from ..visualization.sheets import TILE_SIDE, thumbnail, wrapped
from .gallery import Identification
from .matches import Match
from .photos import folder_name

MAX_DRAWN_QUERIES, MAX_DRAWN_MATCHES = 50, 20
MAX_DRAWN_CLUSTERS, MAX_DRAWN_MEMBERS = 100, 12
MAX_DRAWN_IDENTIFICATIONS, _IDENTIFICATIONS_ACROSS = 200, 8


class _Shown(NamedTuple):
    file: str
    caption: str
    is_faint: bool = False


def draw_matches(results: dict[str, list[Match]], path: StrPath) -> None:
    """Save a picture with one row a query: the query, then its matches."""
    rows = []
    for query, found in list(results.items())[:MAX_DRAWN_QUERIES]:
        scored = [(m.path, f'{m.rank}: {m.similarity:.3f} {m.file_state}') for m in found]
        files = [(query, 'Query'), *scored[:MAX_DRAWN_MATCHES]]
        rows.append(('', [_Shown(f, f'{t}\n{folder_name(f)}/\n{basename(f)}') for f, t in files]))
    title = f'Matches of {_part(len(rows), len(results))} queries, with their cosines'
    _draw(rows, title, path, 'search')


def draw_identifications(results: Sequence[Identification], path: StrPath) -> None:
    """Save a picture of each photograph above its match. A stranger's nearest is drawn faint."""

    def answer(found: Identification) -> _Shown:
        caption = f'{found.name or "someone new"}\n{found.similarity:.2f} {found.file_state}'
        return _Shown(found.nearest_path, caption, found.name is None)

    shown, rows = results[:MAX_DRAWN_IDENTIFICATIONS], []
    for part in wrapped(shown, _IDENTIFICATIONS_ACROSS):
        rows.append(('Photo', [_Shown(found.path, basename(found.path)) for found in part]))
        rows.append(('Nearest\nenrolled', list(map(answer, part))))
    _draw(rows, f'Who is in {_part(len(shown), len(results))} photographs?', path, 'identify')


def draw_clusters(paths: Sequence[str], clusters: Sequence[int], path: StrPath) -> None:
    """Save a contact sheet with a row for each cluster. Photographs that are alone share rows."""
    members = collections.defaultdict(list)
    for number, file in sorted(zip(clusters, paths)):
        members[number].append(_Shown(file, basename(file)))
    groups = {number: own for number, own in members.items() if len(own) > 1}
    rows = [
        (f'Cluster {n}\n{len(own)} photos', own[:MAX_DRAWN_MEMBERS]) for n, own in groups.items()
    ]
    alone = [own[0] for own in members.values() if len(own) == 1]
    rows += [('Each alone', list(line)) for line in wrapped(alone, MAX_DRAWN_MEMBERS)]
    shown = rows[:MAX_DRAWN_CLUSTERS]
    title = f'{len(paths):,} photographs in {len(members):,} clusters'
    _draw(shown, f'{title}: {_part(len(shown), len(rows))} rows', path, 'cluster')


def _part(shown: int, total: int) -> str:
    return f'the first {shown} of ' * (shown < total) + f'{total:,}'


def _draw(rows: list[tuple[str, list[_Shown]]], title: str, path: StrPath, command: str) -> None:
    gone = []

    def tile(shown: _Shown) -> Tile:
        try:
            image = thumbnail(read_image(shown.file, at_least=(TILE_SIDE, TILE_SIDE))[..., ::-1])
        except (DataError, MissingFileError):
            gone.append(shown.file)
            image = np.full((TILE_SIDE, TILE_SIDE // 2), 200, np.uint8)
        return Tile(170 + image // 3 if shown.is_faint else image, shown.caption)

    drawn = [Row(label, list(map_in_threads(tile, line))) for label, line in rows]
    if gone:
        warn(f'{len(gone)} image(s) can no longer be read and are drawn grey, such as {min(gone)}.')
    save_picture(contact_sheet(drawn, title, side=None), path, command)
