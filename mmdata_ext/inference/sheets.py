"""Pictures of what a model found."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from os.path import basename
from typing import NamedTuple

import cv2
import numpy as np

from ..codecs.images import read_image
from ..core.threads import map_in_threads
from ..errors import DataError, MissingFileError, warn
from ..storage.files import StrPath
from ..visualization import Row, Tile, contact_sheet, save_picture
from ..visualization.sheets import PAGE_SIDE, TILE_SIDE, thumbnail, wrapped
from .identifying import Identification
from .matches import Match
from .photos import folder_name

MAX_DRAWN_QUERIES, MAX_DRAWN_MATCHES = 50, 20
MAX_DRAWN_CLUSTERS, MAX_DRAWN_MEMBERS = 100, 12
MAX_DRAWN_IDENTIFICATIONS, _IDENTIFICATIONS_ACROSS = 200, 8


class _Shown(NamedTuple):
    file: str
    caption: str
    is_faint: bool = False
    points: np.ndarray | None = None  # K×2×2: where each is in the query, and in this file


def _query(file: str, caption: str, points: np.ndarray | None) -> _Shown:
    """With the points of its first match."""
    return _Shown(file, caption, points=None if points is None else points[:, [0, 0]])


def draw_matches(results: dict[str, list[Match]], path: StrPath) -> None:
    """Save a picture with one row a query: the query, then its matches."""

    def place(file: str) -> str:
        return f'{folder_name(file)}/\n{basename(file)}'

    rows = []
    for query, found in list(results.items())[:MAX_DRAWN_QUERIES]:
        line = [_query(query, f'Query\n{place(query)}', found[0].points if found else None)]
        for match in found[:MAX_DRAWN_MATCHES]:
            caption = f'{match.rank}: {match.similarity:.3f} {match.file_state}'
            line.append(_Shown(match.path, f'{caption}\n{place(match.path)}', False, match.points))
        rows.append(('', line))
    title = f'Matches of {_part(len(rows), len(results))} queries, with their similarities'
    _draw(rows, title, path, 'search')


def draw_identifications(results: Sequence[Identification], path: StrPath) -> None:
    """Save a picture of each photograph above its candidates. A stranger's only one is faint."""

    def query(found: Identification) -> _Shown:
        return _query(found.path, basename(found.path), found.candidates[0].points)

    def answer(found: Identification, at: int) -> _Shown:
        own, state = found.candidates[at], found.file_state * (at == 0)
        name = (
            f'{own.name}?' if at else found.name or 'someone new' + f', or {own.name}?' * has_more
        )
        caption = f'{name}\n{own.similarity:.2f} {state}'
        return _Shown(own.path, caption, not (found.name or has_more), own.points)

    count = min(len(results[0].candidates), MAX_DRAWN_MATCHES)
    shown, rows, has_more = results[: 2 * MAX_DRAWN_IDENTIFICATIONS // (count + 1)], [], count > 1
    for part in wrapped(shown, _IDENTIFICATIONS_ACROSS):
        rows.append(('Photo', list(map(query, part))))
        for at in range(count):
            label = f'Candidate {at + 1}' if at else 'Nearest\nenrolled'
            rows.append((label, [answer(found, at) for found in part]))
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


def _draw_points(image: np.ndarray, points: np.ndarray) -> None:
    """A point's colour follows its place in the query, so that pairs have the same."""
    hues = (points[:, 0] @ (330, 60) % 180).astype(np.uint8)
    colours = cv2.cvtColor(
        np.dstack([hues, *np.full((2, len(hues)), 255, 'u1')]), cv2.COLOR_HSV2RGB
    )
    for place, colour in zip((points[:, 1] * image.shape[1::-1]).astype(int), colours[0]):
        cv2.circle(image, place.tolist(), 1, colour.tolist(), -1)


def _draw(rows: list[tuple[str, list[_Shown]]], title: str, path: StrPath, command: str) -> None:
    gone = []

    def tile(shown: _Shown) -> Tile:
        side = TILE_SIDE if shown.points is None else PAGE_SIDE
        try:
            image = thumbnail(read_image(shown.file, at_least=(side, side))[..., ::-1], side)
        except (DataError, MissingFileError):
            gone.append(shown.file)
            image = np.full((TILE_SIDE, TILE_SIDE // 2), 200, np.uint8)
        image = 170 + image // 3 if shown.is_faint else image.copy()
        if shown.points is not None and len(shown.points):
            _draw_points(image, shown.points)
        return Tile(image, shown.caption)

    drawn = [Row(label, list(map_in_threads(tile, line))) for label, line in rows]
    if gone:
        warn(f'{len(gone)} image(s) can no longer be read and are drawn grey, such as {min(gone)}.')
    save_picture(contact_sheet(drawn, title, side=None), path, command)
