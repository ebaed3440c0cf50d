"""Refuse songs that have lost a stem, and tell them from songs in which it does not play."""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping

from ...codecs.audio_songs import CLIPS, Song, StoredSong, missing_stem, names_the_mixture
from ...errors import DataError, inform, some_of, warn
from .sources import stems_behind
from .sums import mixture_differs

MIXTURES_TO_HEAR = 200


def check_stems(
    needed: Mapping[Song, Collection[str]],
    stored: Mapping[Song, StoredSong],
    may_lack: bool,
    is_stated: bool,
) -> None:
    """Check that each song has the stems that are needed of it, and that they add up.

    Args:
        may_lack: A stem that a song lacks is silence, unless its mixture shows otherwise.
        is_stated: The user has said so, which no mixture overrules.
    """
    songs = [song for song in needed if not song.is_clip and CLIPS not in stored[song].arrays]
    mixed = [song for song in songs if not any(map(names_the_mixture, needed[song]))]
    mixed = [song for song in mixed if any(map(names_the_mixture, stored[song].arrays))]
    mixed = mixed[:: len(mixed) // MIXTURES_TO_HEAR + 1]
    odd = [song for song in mixed if mixture_differs(stored[song])]
    counts: collections.Counter[str] = collections.Counter()
    for song in songs:
        present = stored[song].arrays
        absent = sorted(stem for stem in needed[song] if not stems_behind(stem, present))
        counts.update(absent)
        if absent and not (may_lack and (is_stated or song not in odd)):
            hint = "If it does not play there, set missing_stems='silence'."
            raise DataError(f'{missing_stem(song.name, song.path, absent[0], present)} {hint}')
        if song in odd and len(present) == 2 and not is_stated:
            raise DataError(
                f'{song.path} has only {some_of(present)}, so the rest of its mixture is missing. '
                f'Add it as a stem. If both are sources, set sources={sorted(present)}.'
            )
    if counts:
        lacking = ', '.join(f'{count:,} lack {stem}' for stem, count in sorted(counts.items()))
        inform(f'Of {len(songs):,} songs, {lacking}. A stem that a song lacks is silence.')
    if odd:
        warn(
            f'The mixture file of {some_of(song.name for song in odd)} holds more than its stems. '
            'It is never read: "mixture" is the sum of the sources. Look for a stem that is '
            'missing or comes from another take.'
        )
