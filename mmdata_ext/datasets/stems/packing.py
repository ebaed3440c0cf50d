"""Pack a folder of stems ahead of a job, into the cache or as files that bytesep reads too."""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...annotations.index import FileIndex
from ...annotations.request import Request
from ...annotations.spec import as_texts
from ...annotations.splitter import splits_in
from ...codecs.audio_packs import pack_songs
from ...codecs.audio_songs import ACCOMPANIMENT, Song, StoredSong
from ...errors import ConfigError, DataError, check_count, some_of
from ...storage.files import cache_dir
from ...storage.paths import canonical
from ...storage.storage import locate
from .pools import usual_format
from .song_folder import SongFolder
from .sources import one_spelling
from .sums import find_sums


def _parse_sums(texts: Sequence[str]) -> dict[str, list[str]]:
    sums = {}
    for text in texts:
        name, _, stems = text.partition('=')
        if not name or '/' in name or not all(stems.split('+')):
            raise ConfigError(f'--sum {text}: expected NAME=STEM+STEM, as in rhythm=drums+bass.')
        sums[name] = stems.split('+')
    return sums


def _songs_to_pack(folder: SongFolder) -> list[Song]:
    """Each is named as its pack will be."""
    splits = sorted(splits_in(folder.table.stored('split')))
    is_divided = splits != ['train'] or folder.spec.parts[0].options.get('split_folders')
    return [
        dataclasses.replace(song, name=f'{split}/{song.name}' if is_divided else song.name)
        for split in splits
        for song in folder.songs(split)
        if not song.is_packed
    ]


def _sums_to_store(
    stems: dict[Song, list[str]], asked: dict[str, list[str]], rate: int, channels: int, out: Path
) -> dict[str, dict[str, list[str]]]:
    """By song: the sums that were asked for, and those that bytesep expects and it lacks."""
    out.mkdir(parents=True, exist_ok=True)
    # With --out the cache is left alone, so the few songs to listen to are packed beside it.
    with tempfile.TemporaryDirectory(prefix='.', dir=out, ignore_cleanup_errors=True) as scratch:
        pack = functools.partial(pack_songs, sample_rate=rate, channels=channels, out=Path(scratch))
        sums, doubts = find_sums(stems, lambda few: list(map(StoredSong.open, pack(few))))
    extra = {}
    for song, own in stems.items():
        usual = {'accompaniment': list(ACCOMPANIMENT)} if {*own} >= {*ACCOMPANIMENT} else {}
        usual['mixture'] = sorted(stem for stem in own if stem.casefold() not in sums)
        extra[song.name] = {
            n: parts for n, parts in usual.items() if parts and n not in own
        } | asked
        if doubts and 'mixture' not in (*own, *asked):
            sure = '+'.join(stem for stem in usual['mixture'] if stem.casefold() not in doubts)
            raise DataError(
                f'Much of {some_of(sorted(doubts))} is also in the other stems, so it may be a '
                f'mixture. Name the sources, as in --sum "mixture={sure}".'
            )
    return extra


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
    found = SongFolder(FileIndex(folder), Request('separation', layout=as_texts('layout', layout)))
    if not (songs := _songs_to_pack(found)):
        raise DataError(f'{folder} holds only HDF5 files, which datasets read as they are.')
    if out and songs[0].is_clip:
        raise ConfigError(
            f'{folder} holds clips of each source, and --out writes songs. Leave it out, to pack '
            'them into the cache.'
        )
    # The training songs settle the format, as for a dataset, so that it finds these in the cache.
    rate, most = usual_format(found.training_songs() or songs)
    rate = check_count('--sample-rate', rate if sample_rate is None else sample_rate)
    channels = check_count('--channels', most if channels is None else channels)
    stems = {song: song.stem_names() for song in songs}
    to_store = _sums_to_store(stems, asked, rate, channels, out) if out else None
    pack_songs(songs, rate, channels, out, to_store)
    return (
        f'Packed in {out or cache_dir("stems")}: {len(songs)} song(s), {rate} Hz, '
        f'{channels} channel(s); stems: {", ".join(one_spelling(stems.values()))}'
    )
