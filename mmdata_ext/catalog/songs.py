"""From a folder of audio files to songs and their stems, by the names alone."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import os
from collections.abc import Collection, Sequence
from typing import Any

from ..annotations.patterns import Pattern
from ..codecs.audio import AUDIO_SUFFIXES
from ..codecs.audio_songs import Song, StoredSong, as_path, whole_song_suffix
from ..codecs.images import IMAGE_SUFFIXES
from ..errors import ConfigError, DataError, MMDataError, suggest
from ..storage.paths import join
from ..storage.stores import is_folder, require_folder, walk_files
from .song_layouts import LAYOUTS, PUBLISHED, SONG_FOLDERS, SongLayout, sources_of_parts
from .song_names import names_a_source, names_a_take, names_the_mixture, one_spelling
from .song_readings import (
    AudioFile,
    Reading,
    Stem,
    choose_reading,
    reading_of,
    shared_folders,
    some,
)
from .song_splits import SIDES, Listing, split_folders

_FILES_TO_JUDGE_BY = 2000


def layout_named(text: str) -> SongLayout:
    """A known layout, or that of a pattern."""
    if isinstance(text, str) and text.lower() in LAYOUTS:
        return LAYOUTS[text.lower()]
    if not isinstance(text, str) or not set(text) & set('{*'):
        known = [name for name in LAYOUTS if '{' not in name]
        raise ConfigError(
            f'layout cannot be {text!r}. {suggest(str(text), known)} Or give a pattern, such as '
            "'{split}/{song}/stems/{source}.wav'."
        )
    return SongLayout(Pattern(text).text, (text,))


def read_songs(
    root: str,
    layout: str | None = None,
    wanted: Collection[str] = (),
    only_source: str = '',
    has_splits: bool = True,
) -> Listing:
    """The songs below ``root``. Opens no audio file.

    Args:
        layout: A known layout's name, or a pattern. By default it is recognised.
        wanted: The stems that were asked for, which tell sources from songs.
        only_source: The one source that the folder was given for. It may be nothing but clips.
        has_splits: False takes a split folder for any other.
    """
    require_folder(root)
    everything = list(walk_files(root))
    paths = [p for p in everything if whole_song_suffix(p) or p.lower().endswith(AUDIO_SUFFIXES)]
    told = None if layout is None else layout_named(layout)
    has_splits = has_splits and not (told and 'split' in Pattern(told.patterns[0]).fields)
    files = _below_splits(paths) if has_splits else [AudioFile(p, '', p) for p in paths]
    loose = [file for file in files if not whole_song_suffix(file.path)]
    doubt = ''
    if told:
        reading = _as_told(root, told, loose, only_source)
        if not reading.sources_recur and reading.stems[0].song is not None:
            doubt = f'Most stems in {root} have a name that no other song has. Check {reading}.'
    elif len(loose) < len(files) or not files:
        reading = reading_of(SONG_FOLDERS, loose)
    elif published := _published(loose, everything):
        reading = published
    elif only_source and _are_clips(loose, only_source):
        reading = _as_told(root, layout_named('**'), loose, only_source)
    else:
        reading, doubt = choose_reading(root, loose, {name.casefold() for name in wanted})
    listing = Listing(root, reading.layout.name, [], [], [], [doubt] if doubt else [])
    read = {file.path for file in files} - {file.path for file in reading.unread}
    if reading.layout is SONG_FOLDERS:
        read -= _gather_folders(listing, [file for file in files if file.path in read])
    else:
        read &= {file.path for file in loose}
        _gather_stems(listing, reading)
    if unread := [path for path in paths if path not in read]:
        listing.warnings.append(
            f'{len(unread):,} audio files in {root} are in no song of a split, and are not read: '
            f'{some(unread, 3)}. Move them, or set layout or split.'
        )
    return listing


def _below_splits(paths: list[str]) -> list[AudioFile]:
    level, sides = split_folders(paths)
    if not sides:
        return [AudioFile(path, '', path) for path in paths]
    split = [path.split('/') for path in paths]
    split = [names for names in split if len(names) > level + 1 and names[level] in sides]
    wrappers = min(shared_folders(map('/'.join, split)), level)
    uses, files = collections.Counter(sides.values()), []
    for names in split:
        side, inner = sides[names[level]], '/'.join(names[wrappers:level] + names[level + 1 :])
        # The folders of one side, such as train-100 and train-360, may repeat a song's name.
        lead = f'{names[level]}/' if uses[side] > 1 else ''
        files.append(AudioFile('/'.join(names), side, inner, lead))
    return files


def _as_told(root: str, layout: SongLayout, files: list[AudioFile], only_source: str) -> Reading:
    reading = reading_of(layout, files)
    if not reading.stems and layout is not SONG_FOLDERS:
        raise DataError(
            f'layout={layout.name!r} fits no audio file in {root}, which has '
            f'{some((file.path for file in files), 3) or "none"}. Correct it, or leave it out.'
        )
    if not layout.metadata and '' in reading.sources:
        if not only_source:
            raise ConfigError(f'layout={layout.name!r} needs the field {{source}}.')
        reading.stems = [stem._replace(source=only_source) for stem in reading.stems]
    return reading


def _published(files: list[AudioFile], everything: list[str]) -> Reading | None:
    for layout in PUBLISHED:
        marker = layout.metadata.removeprefix('{song}').lower()
        if not any(path.lower().endswith(marker) for path in everything):
            continue
        reading = Reading(layout, files)
        fits = reading.uses_every_pattern or (layout.metadata and len(reading.unread) == 0)
        fits = fits and len(reading.unread) <= 0.2 * len(reading.stems)
        if fits and (any('part' in stem.fields for stem in reading.stems) or not layout.metadata):
            return reading
    return None


def _are_clips(files: list[AudioFile], source: str) -> bool:
    """Whether a source's own folder holds its recordings, rather than songs with several stems."""
    plain = reading_of(SONG_FOLDERS, files)
    names = {name.casefold() for file in files for name in file.inner.split('/')[:-1]}
    if source.casefold() in names | {name.casefold() for name in plain.sources}:
        return False
    if plain.share_named(names_a_take) > 0.5 or not plain.sources_recur:
        return True
    numbered = plain.share_named(lambda name: any(map(str.isdigit, name))) > 0.5
    return numbered or (plain.song_count == 1 and plain.share_named(names_a_source) < 0.5)


def _gather_folders(listing: Listing, files: list[AudioFile]) -> set[str]:
    """Add the songs that are a folder or one file. Returns the paths that are in none."""
    places = collections.defaultdict(list)
    for file in files:
        places[file.side].append(file)
    spare: set[str] = set()
    for side, own in (places or {'': []}).items():
        if any(whole_song_suffix(file.path) for file in own):
            spare |= {f.path for f in own if '/' not in f.inner and not whole_song_suffix(f.path)}
        own = [file for file in own if file.path not in spare]
        names = {_holder(file.path): file.lead + _holder(file.inner) for file in own}
        for song in songs_among(listing.root, (file.path for file in own)):
            listing.songs.append(dataclasses.replace(song, name=names.get(song.name) or song.name))
            listing.sides.append(side)
            listing.fields.append({})
    return spare


def _holder(path: str) -> str:
    suffix = whole_song_suffix(path)
    return path[: -len(suffix)] if suffix else path.rpartition('/')[0]


def _gather_stems(listing: Listing, reading: Reading) -> None:
    songs = collections.defaultdict(list)
    for stem in reading.stems:
        clip = stem.file.lead + stem.file.inner
        songs[stem.file.side, clip if stem.song is None else stem.song].append(stem)
    for (side, name), stems in songs.items():
        listing.songs.append(_song(listing.root, name, stems, reading.layout))
        listing.sides.append(side)
        listing.fields.append(stems[0].fields)


def _song(root: str, name: str, stems: Sequence[Stem], layout: SongLayout) -> Song:
    paths = [stem.file.path.split('/') for stem in stems]
    depth = shared_folders(stem.file.path for stem in stems)
    if layout.metadata:  # it lies above the folder of the stems
        depth = min(len(path) - 1 - ('part' in s.fields) for path, s in zip(paths, stems))
    folder = join(root, *paths[0][:depth])
    sources = [stem.source for stem in stems]
    if layout.metadata:
        metadata = join(folder, layout.metadata.format(song=stems[0].fields['song']))
        of_part = sources_of_parts(layout, metadata)
        sources = [stem.source or of_part.get(stem.fields['part'], '') for stem in stems]
        if '' in sources:
            file = stems[sources.index('')].file.path
            raise DataError(f'{metadata} does not list {file}. Add it, or remove the file.')
    homes: dict[str, list[str]] = {}
    for source, path in zip(sources, paths):
        if homes.setdefault(source, path)[:-1] != path[:-1]:
            raise DataError(
                f'layout={layout.name!r} takes {"/".join(homes[source])} and {"/".join(path)} in '
                f'{root} for the same stem of one song. Put a field before {{song}} to part them.'
            )
    files = tuple('/'.join(path[depth:]) for path in paths)
    return Song(name, as_path(folder), files, tuple(sources), is_clip=stems[0].song is None)


def holds_songs(folder: str | os.PathLike) -> bool:
    """Whether a folder is one of audio rather than of images."""
    if not is_folder(folder):
        return False
    sounds, pictures, packs = 0, 0, []
    for path in itertools.islice(walk_files(folder), _FILES_TO_JUDGE_BY):
        sounds += path.lower().endswith((*AUDIO_SUFFIXES, '.stem.mp4'))
        pictures += path.lower().endswith(IMAGE_SUFFIXES)
        packs += [path] * path.lower().endswith(('.h5', '.hdf5'))
    with contextlib.suppress(MMDataError):  # an HDF5 file may as well hold images
        sounds += len(packs) * bool(packs and StoredSong.open(join(folder, packs[0])))
    return sounds >= max(pictures, 1)


def recognise_stems(folder: str) -> tuple[str, dict[str, Any]] | None:
    """What a folder of audio is, in a phrase, and its dataset's config. None for other folders.

    Raises:
        DataError: If it could be read in several ways. The message shows each one's argument.
    """
    if not holds_songs(folder):
        return None
    listing = read_songs(folder)
    stems = one_spelling(song.stem_names() for song in listing.songs)
    counts = collections.Counter(listing.sides)
    sides = ', '.join(f'{counts[side]:,} {side}' for side in SIDES if counts[side])
    kind = 'clips' if listing.songs[0].is_clip else 'songs'
    phrase = (
        f'{len(listing.songs):,} {kind} ({sides or "no split folders"}) with the stems '
        f'{some((stem for stem in stems if not names_the_mixture(stem)), 12)}'
    )
    config = {'type': 'StemDataset', 'data_root': folder}
    if listing.layout != SONG_FOLDERS.name:
        config['layout'] = listing.layout
    return phrase, config
