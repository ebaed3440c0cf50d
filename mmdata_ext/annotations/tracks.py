"""Thin the frames of tracks, and keep a query's matches away from its own frames.

Rows are *tracks* if ``frame`` is an array of whole numbers. A track is the rows of one ``track``,
or else of one ``label``, within any ``sequence``. Rows with a ``tracklet`` are short runs of one
identity, each of which is evaluated as one sample.
"""

from __future__ import annotations

import numpy as np

from ..core.columns import Categorical
from ..core.table import Groups, Table
from ..errors import ConfigError
from .spec import DatasetSpec

CROPS_OF_A_TRACK = 30
"""The default ``frame_step`` leaves the median track at least this many, and under twice that."""
DISTRACTORS = '0000'
"""The identity of tracklets that show nobody in particular, as in MARS."""


def with_tracks(table: Table, spec: DatasetSpec) -> tuple[DatasetSpec, Table]:
    """The spec with its ``frame_step``, and the rows that it keeps, with their ``encounter``."""
    if 'frame' in table.names and isinstance(table.stored('frame'), np.ndarray):
        owner = 'track' if 'track' in table.names else 'label'
        tracks, frames = _joined(table, 'sequence', owner), table.column('frame')
        median = int(np.median(np.bincount(tracks.codes)))
        step = spec.frame_step or max(median // CROPS_OF_A_TRACK, 1)
        rows = _thinned(tracks.codes, _joined(table, 'sequence').codes, frames, step)
        spec, table, tracks = spec.replace(frame_step=step), table.take(rows), tracks[rows]
        if spec.task != 'reid':
            return spec, table.with_columns(group=tracks)
        return spec, _with_defaults(table, **_stretches(tracks, frames[rows]))
    if 'tracklet' in table.names and spec.task == 'reid' and spec.splitting.rule > 1:
        tracklets = _joined(table, 'label', 'camera', 'tracklet')
        table, every = table.with_columns(tracklet=tracklets), np.ones(len(table), bool)
        is_query = ~table.stored('label').is_in(DISTRACTORS)
        table = _with_defaults(table, encounter=tracklets, is_query=is_query, is_gallery=every)
        codes = tracklets.codes
        return spec, table.take(_thinned(codes, codes, np.arange(len(table)), spec.frame_step or 1))
    if spec.frame_step:
        raise ConfigError('frame_step thins tracks or tracklets, and this data has neither.')
    return spec, table


def _with_defaults(table: Table, **columns: object) -> Table:
    return table.with_columns(**{n: own for n, own in columns.items() if n not in table.names})


def _joined(table: Table, *names: str) -> Categorical:
    """A text for each combination of those of these columns that the table has."""
    joined = Categorical.filled('', len(table))
    for column in (table.stored(name) for name in names if name in table.names):
        count = len(column.texts)
        pairs, codes = np.unique(joined.codes * count + column.codes, return_inverse=True)
        texts = (f'{joined.texts[p // count]} {column.texts[p % count]}' for p in pairs.tolist())
        joined = Categorical(codes, [text.strip() for text in texts])
    return joined


def _thinned(tracks: np.ndarray, videos: np.ndarray, frames: np.ndarray, step: int) -> np.ndarray:
    """The rows of each video's every ``step``-th frame, and one of each track that they miss."""
    frames = np.unique(frames, return_inverse=True)[1]
    pairs, place = np.unique(videos * len(frames) + frames, return_inverse=True)
    is_kept = (place - pairs.searchsorted(videos * len(frames))) % min(step, len(frames)) == 0
    groups = Groups(tracks)
    is_kept[groups.rows[groups.starts[np.bincount(groups.of_row, is_kept) == 0]]] = True
    return np.flatnonzero(is_kept)


def _stretches(tracks: Categorical, frames: np.ndarray) -> dict:
    """Queries are a track's first third. They share an encounter with the second third."""
    first, last = (np.full(len(tracks.texts), end) for end in (frames.max(), frames.min()))
    np.minimum.at(first, tracks.codes, frames)
    np.maximum.at(last, tracks.codes, frames)
    thirds, span = 3 * (frames - first[tracks.codes]), (last - first)[tracks.codes]
    is_query, is_late = (thirds < span) & (span > 1), (thirds > 2 * span) & (span > 1)
    names = [f'{track} {half}' for track in tracks.texts for half in ('early', 'late')]
    encounters = Categorical(2 * tracks.codes + is_late, names)
    return {'encounter': encounters, 'is_query': is_query, 'is_gallery': ~is_query}
