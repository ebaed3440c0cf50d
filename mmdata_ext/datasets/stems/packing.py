"""Pack a folder of stems ahead of a job, into the cache or as files that bytesep reads too."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...catalog.song_layouts import SONG_FOLDERS
from ...catalog.song_names import one_spelling, spelt_as
from ...catalog.song_readings import some
from ...catalog.song_splits import Listing
from ...catalog.songs import read_songs
from ...codecs.audio_packs import pack_songs
from ...codecs.audio_songs import ACCOMPANIMENT, Song, StoredSong, find_songs, with_sums
from ...errors import ConfigError, DataError, check_count, warn
from ...storage.files import cache_dir
from ...storage.paths import canonical
from ...storage.storage import Storage, locate
from .roster import usual_format
from .sums import SumFinder


def _parse_sums(texts: Sequence[str]) -> dict[str, list[str]]:
    sums = {}
    for text in texts:
        name, _, stems = text.partition('=')
        if not name or '/' in name or not all(stems.split('+')):
            raise ConfigError(f'--sum {text}: expected NAME=STEM+STEM, as in rhythm=drums+bass.')
        sums[name] = stems.split('+')
    return sums


def _songs_to_pack(listing: Listing) -> list[Song]:
    """Each is named as its pack will be."""
    if listing.layout == SONG_FOLDERS.name:
        return find_songs(listing.root)
    for message in listing.warnings:
        warn(message)
    return [
        dataclasses.replace(song, name=f'{side}/{song.name}' if side else song.name)
        for song, side in zip(listing.songs, listing.sides)
    ]


def _sources_of(songs: list[Song], rate: int, channels: int, out: Path | None) -> dict[Song, list]:
    if out:
        out.mkdir(parents=True, exist_ok=True)
    # With --out the cache is left alone, so the few songs to listen to are packed beside it.
    with tempfile.TemporaryDirectory(prefix='.', dir=out, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch) if out else None
        finder = SumFinder(
            lambda few: [StoredSong.open(path) for path in pack_songs(few, rate, channels, folder)]
        )
        names = {song: song.stem_names() for song in songs}
        finder.seek_unnamed(names)
        sums = finder.sums_of(names)
    return {song: sorted(set(own) - sums[song]) for song, own in names.items()}


def pack_stems(
    folder: str,
    out: Path | None = None,
    sample_rate: int | None = None,
    channels: int | None = None,
    sums: Sequence[str] = (),
    layout: str | None = None,
) -> str:
    """Pack every song of ``folder``, and return a line that says what was done.

    Args:
        out: Gets ``<split>/<song>.h5``. By default the packs go into the cache.
        sums: More arrays to store in ``out``, each as ``'NAME=STEM+STEM'``.
    """
    folder, asked = locate(folder), _parse_sums(sums)
    if asked and not out:
        raise ConfigError('--sum needs --out. Without it, name the sum in the sources of a config.')
    if out and Path(canonical(out)).is_relative_to(canonical(folder)):
        raise ConfigError(
            f'--out lies in {folder}, which would hold each song twice. Choose another.'
        )
    _held_open = Storage([folder])
    listing = read_songs(folder, layout)
    if not (songs := [song for song in _songs_to_pack(listing) if not song.is_packed]):
        raise DataError(f'{folder} holds only HDF5 files, which datasets read as they are.')
    if out and songs[0].is_clip:
        raise ConfigError(
            f'{folder} holds clips of each source, and --out writes songs. Leave it out, to pack '
            'them into the cache.'
        )
    # The training songs settle the format, as for a dataset, so that it finds these in the cache.
    rate, most = usual_format(listing.on('train') or songs)
    rate = check_count('--sample-rate', rate if sample_rate is None else sample_rate)
    channels = check_count('--channels', most if channels is None else channels)
    sources = _sources_of(songs, rate, channels, out)
    stems, extra = one_spelling(sources.values()), {}
    for song, own in sources.items():
        usual = {'accompaniment': list(ACCOMPANIMENT), 'mixture': own}
        lacking = (with_sums(own) | {'mixture'}) - set(song.parts())
        extra[song.name] = {name: usual[name] for name in sorted(lacking) if usual[name]} | asked
    short = [s.name for s, own in sources.items() if not all(spelt_as(n, own) for n in stems)]
    if short and not songs[0].is_clip:
        warn(f'{len(short):,} song(s) lack some of the stems: {some(short)}.')
    pack_songs(songs, rate, channels, out, extra if out else None)
    return (
        f'Packed in {out or cache_dir("stems")}: {len(songs)} song(s), {rate} Hz, '
        f'{channels} channel(s); stems: {", ".join(stems)}'
    )
