"""Find and draw the nearest images."""

from __future__ import annotations

import os
from dataclasses import dataclass

import numpy as np

from ..errors import ConfigError, DataError, MissingFileError, check_count, warn
from ..evaluation.similarity import nearest
from ..io.files import StrPath
from ..io.images import read_image
from ..visualization import Row, Tile, contact_sheet, save_picture
from ..visualization.sheets import thumbnail
from .embeddings import Embeddings

MAX_DRAWN_QUERIES, MAX_DRAWN_MATCHES = 50, 20


@dataclass(frozen=True)
class Match:
    """A gallery image, its ``rank`` from 1, and its cosine ``similarity`` to the query."""

    rank: int
    path: str
    similarity: float


def search(queries: Embeddings, gallery: Embeddings, top: int = 10) -> dict[str, list[Match]]:
    """The ``top`` matches for each query's path, best first. A file is not its own match."""
    top = check_count('top', top)
    if queries.model != gallery.model or queries.features.shape[1] != gallery.features.shape[1]:
        raise ConfigError(
            'The gallery was embedded with other weights than the queries. '
            'Use the same checkpoint, or run "mmdata embed" again.'
        )
    results = {}
    found = nearest(queries.features, gallery.features, top + 1)
    for query, rows, scores in zip(queries.paths, *found):
        own = os.path.realpath(query)
        near = zip((gallery.paths[row] for row in rows), scores.tolist())
        others = [(path, score) for path, score in near if os.path.realpath(path) != own]
        results[query] = [Match(rank, *other) for rank, other in enumerate(others[:top], 1)]
    return results


def draw_matches(results: dict[str, list[Match]], path: StrPath) -> None:
    """Save a picture with one row a query: the query, then its matches."""
    gone = []

    def tile(file: str, caption: str) -> Tile:
        try:
            image = thumbnail(read_image(file)[..., ::-1])
        except (DataError, MissingFileError):
            gone.append(file)
            image = np.full((128, 64), 200, np.uint8)
        folder, name = os.path.split(file)
        return Tile(image, f'{caption}\n{os.path.basename(folder)}/\n{name}')

    rows = []
    for query, matches in list(results.items())[:MAX_DRAWN_QUERIES]:
        found = [tile(m.path, f'{m.rank}: {m.similarity:.3f}') for m in matches[:MAX_DRAWN_MATCHES]]
        rows.append(Row('', [tile(query, 'Query'), *found]))
    if gone:
        warn(f'{len(gone)} image(s) can no longer be read and are drawn grey, such as {gone[0]}.')
    title = 'Matches by cosine similarity'
    if len(rows) < len(results):
        title += f', for the first {len(rows)} of {len(results)} queries'
    save_picture(contact_sheet(rows, title, side=None), path)
