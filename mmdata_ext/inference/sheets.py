"""Pictures of what a model found."""

from __future__ import annotations

import collections
import os
from collections.abc import Sequence

import numpy as np

from ..codecs.images import read_image
from ..core.threads import map_in_threads
from ..errors import DataError, MissingFileError, warn
from ..storage.files import StrPath
from ..visualization import Row, Tile, contact_sheet, save_picture
from ..visualization.sheets import TILE_SIDE, thumbnail
from .gallery import Identification
from .matches import Match
from .photos import folder_name

MAX_DRAWN_QUERIES, MAX_DRAWN_MATCHES = 50, 20
MAX_DRAWN_CLUSTERS, MAX_DRAWN_MEMBERS = 100, 12
MAX_DRAWN_IDENTIFICATIONS, _IDENTIFICATIONS_ACROSS = 200, 8


def draw_matches(results: dict[str, list[Match]], path: StrPath) -> None:
    """Save a picture with one row a query: the query, then its matches."""
    shown = {q: found[:MAX_DRAWN_MATCHES] for q, found in list(results.items())[:MAX_DRAWN_QUERIES]}
    images = _thumbnails([*shown, *(match.path for found in shown.values() for match in found)])

    def tile(file: str, caption: str) -> Tile:
        return Tile(images[file], f'{caption}\n{folder_name(file)}/\n{os.path.basename(file)}')

    rows = []
    for query, found in shown.items():
        tiles = [
            tile(m.path, f'{m.rank}: {m.similarity:.3f} {m.file_state}'.strip()) for m in found
        ]
        rows.append(Row('', [tile(query, 'Query'), *tiles]))
    title = 'Matches, with their cosine similarity' + _part(len(rows), len(results), 'queries')
    save_picture(contact_sheet(rows, title, side=None), path)


def draw_identifications(results: Sequence[Identification], path: StrPath) -> None:
    """Save a picture of each photograph above its match. A stranger's nearest is drawn faint."""
    shown = results[:MAX_DRAWN_IDENTIFICATIONS]
    images = _thumbnails([file for found in shown for file in (found.path, found.nearest_path)])

    def answer(found: Identification) -> Tile:
        image, score = images[found.nearest_path], f'{found.similarity:.2f} {found.file_state}'
        if found.name is None:
            return Tile(170 + image // 3, f'someone new\n{score.strip()}')
        return Tile(image, f'{found.name}\n{score.strip()}')

    rows = []
    for start in range(0, len(shown), _IDENTIFICATIONS_ACROSS):
        part = shown[start : start + _IDENTIFICATIONS_ACROSS]
        rows.append(Row('Photo', [Tile(images[f.path], os.path.basename(f.path)) for f in part]))
        rows.append(Row('Nearest\nenrolled', [answer(found) for found in part]))
    title = 'Who is this?' + _part(len(shown), len(results), 'photographs')
    save_picture(contact_sheet(rows, title, side=None), path)


def draw_clusters(
    paths: Sequence[str], clusters: Sequence[int] | np.ndarray, path: StrPath
) -> None:
    """Save a contact sheet with a row for each cluster. Photographs that are alone share rows."""
    members = collections.defaultdict(list)
    for file, number in zip(paths, np.asarray(clusters).tolist()):
        members[number].append(file)
    groups = [(n, files) for n, files in sorted(members.items()) if len(files) > 1]
    alone = [files[0] for files in members.values() if len(files) == 1]
    lines = [
        (f'Cluster {n}\n{len(files)} photos', files[:MAX_DRAWN_MEMBERS]) for n, files in groups
    ]
    for start in range(0, len(alone), MAX_DRAWN_MEMBERS):
        lines.append(('Each alone', alone[start : start + MAX_DRAWN_MEMBERS]))
    shown = lines[:MAX_DRAWN_CLUSTERS]
    images = _thumbnails([file for _, files in shown for file in files])
    rows = [
        Row(label, [Tile(images[file], os.path.basename(file)) for file in files])
        for label, files in shown
    ]
    title = f'{len(paths):,} photographs in {len(members):,} clusters'
    save_picture(contact_sheet(rows, title + _part(len(shown), len(lines), 'rows'), None), path)


def _part(shown: int, total: int, what: str) -> str:
    return f' (the first {shown} of {total:,} {what})' if shown < total else ''


def _thumbnails(files: Sequence[str]) -> dict[str, np.ndarray]:
    def read(file: str) -> np.ndarray | None:
        try:
            return thumbnail(read_image(file, at_least=(TILE_SIDE, TILE_SIDE))[..., ::-1])
        except (DataError, MissingFileError):
            return None

    files = list(dict.fromkeys(files))
    images = dict(zip(files, map_in_threads(read, files)))
    if gone := [file for file, image in images.items() if image is None]:
        warn(f'{len(gone)} image(s) can no longer be read and are drawn grey, such as {gone[0]}.')
    grey = np.full((TILE_SIDE, TILE_SIDE // 2), 200, np.uint8)
    return {file: grey if image is None else image for file, image in images.items()}
