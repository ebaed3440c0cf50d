"""Read songs, their sources and their splits from the paths of audio files.

The files of one ``{song}`` and ``{source}`` are summed. The folders above a pattern and the fields
before ``{song}`` are part of the song's name. Without ``{song}``, each file is a clip of its
source. A file that holds a whole song is one row, with no source.
"""

from __future__ import annotations

import collections
import functools
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import yaml

from ...codecs.audio_songs import is_song_file, whole_song_suffix
from ...core.columns import Categorical
from ...core.table import Table
from ...errors import ConfigError, DataError, check_choice, some_of
from ...storage.paths import canonical
from ...storage.stores import read_bytes
from ..index import FileIndex, as_folder
from ..labels import free_name
from ..patterns import Pattern
from ..spec import DatasetSpec, Part, fields_of
from ..split_names import SPLIT_NAMES

_LAST_WORD = re.compile(r'(.+?)[ _.-]+\(?((?:(?:no|lead|backing)[ _-])?[^\W_]+)\)?', re.IGNORECASE)


@dataclass(frozen=True)
class SongOptions:
    """The ``options`` of a part in the format ``'songs'``.

    Attributes:
        split_folders: The split of each folder at ``split_level``, which counts from 0. Patterns
            see the paths without these folders, and files outside them are not read.
        above: The folders that the paths then start with, which are no part of a song's name.
        names: How the paths are rewritten before the patterns apply: a key of ``_REWRITERS``.
        source: The source of the files whose pattern names none.
        metadata: A YAML file in the song's folder, whose ``stems`` say what each ``{part}`` is.
        source_key: The key of such an entry that names its source.
        val_songs: Songs of the train split that are for validation.
    """

    split_folders: Mapping[str, str] = field(default_factory=dict)
    split_level: int = 0
    above: str = ''
    names: str = ''
    source: str = ''
    metadata: str = ''
    source_key: str = ''
    val_songs: tuple[str, ...] = ()

    def without_split_folder(self, path: str) -> tuple[str, str] | None:
        """A path's split folder, and the rest of it. None if it lies outside the splits."""
        if not self.split_folders:
            return '', path
        names = path.split('/')
        folder = names.pop(self.split_level) if len(names) > self.split_level + 1 else ''
        return (folder, '/'.join(names)) if folder in self.split_folders else None


class SongFile(NamedTuple):
    """One row. ``pattern`` is the one that fits, and ``fields`` what it found."""

    path: str
    split: str
    song: str
    source: str
    is_clip: bool
    pattern: str
    fields: Mapping[str, str]


def _without_shared_words(paths: Sequence[str]) -> list[str]:
    """``a/Take 3 - Bass.wav`` as ``a/Bass.wav``, if all files of ``a`` start or end alike."""
    split = [(*posixpath.split(bare), suffix) for bare, suffix in map(posixpath.splitext, paths)]
    names = collections.defaultdict(list)
    for folder, name, _ in split:
        names[folder].append(re.split(r'([ _.()-]+)', name.rstrip(')')))
    for own in names.values():
        for end in (0, -1):
            while min(map(len, own)) > 2 and len({words[end].casefold() for words in own}) == 1:
                for words in own:
                    del words[end], words[end]
    trimmed = {folder: map(''.join, own) for folder, own in names.items()}
    return [posixpath.join(folder, next(trimmed[folder]) + end) for folder, _, end in split]


def _last_word_as_file(paths: Sequence[str]) -> list[str]:
    """``My Song_bass.wav`` as ``My Song/bass.wav``. A name of one word becomes nothing."""
    split = [(*posixpath.split(bare), suffix) for bare, suffix in map(posixpath.splitext, paths)]
    found = ((folder, _LAST_WORD.fullmatch(name), end) for folder, name, end in split)
    return [posixpath.join(at, own[1], own[2] + end) if own else '' for at, own, end in found]


_REWRITERS: dict[str, Callable[[list[str]], list[str]]] = {
    '': list,
    'prefixed': _without_shared_words,
    'flat': _last_word_as_file,
}


def audio_below(index: FileIndex, folder: str) -> list[str]:
    """The paths of the audio files and stored songs, from the folder."""
    return list(filter(is_song_file, index.files_below(as_folder(folder))))


def match_songs(part: Part, paths: Sequence[str], where: str) -> list[SongFile]:
    """The rows of those paths that the part describes. Opens no file."""
    options = SongOptions(**fields_of(SongOptions, part.options))
    check_choice('"names" of songs', options.names, _REWRITERS)
    for split in options.split_folders.values():
        check_choice('The split of a folder', split, SPLIT_NAMES)
    patterns, uses = list(map(Pattern, part.patterns)), list(options.split_folders.values())
    inside = {path: found for path in paths if (found := options.without_split_folder(path))}
    inside = {path: own for path, own in inside.items() if own[1].startswith(options.above)}
    rests = [rest.removeprefix(options.above) for _, rest in inside.values()]
    rests, rows = _REWRITERS[options.names](rests), []
    is_one_song = not any('/' in rest or whole_song_suffix(rest) for rest in rests)
    if is_one_song and part.patterns == ('{song}/{source}',) and not options.names:
        tops = (posixpath.dirname(path) or canonical(where) for path in inside)
        rests = [f'{posixpath.basename(top)}/{rest}' for top, rest in zip(tops, rests)]
    for (path, (folder, whole)), rest in zip(inside.items(), rests):
        split = options.split_folders.get(folder, part.split or 'train')
        # The folders of one split, such as train-100 and train-360, may repeat a song's name.
        lead = f'{folder}/' * (uses.count(split) > 1)
        if suffix := whole_song_suffix(rest):
            row = SongFile(path, split, lead + rest[: -len(suffix)], '', False, '', {})
        elif matched := _first_match(patterns, rest):
            text, above, fields = matched
            names = list(fields)[: list(fields).index('song') + 1] if 'song' in fields else []
            own = [*above, *(fields[name] for name in names if name not in ('split', 'source'))]
            clip = whole.split('/')[min(options.above.count('/'), options.split_level) :]
            song, source = lead + '/'.join(own if names else clip), fields.get('source', '')
            split = fields.get('split', split)
            row = SongFile(path, split, song, source or options.source, not names, text, fields)
        else:
            continue
        is_val = row.split == 'train' and row.song in options.val_songs
        rows.append(row._replace(split='val') if is_val else row)
    return rows


def _first_match(patterns: list[Pattern], path: str) -> tuple[str, list[str], dict] | None:
    names = path.split('/')
    for start in range(len(names)):
        for pattern in patterns:
            if (fields := pattern.match('/'.join(names[start:]))) is not None:
                return pattern.text, names[:start], fields
    return None


def read_songs(part: Part, spec: DatasetSpec, index: FileIndex) -> Table:
    """A row for each file below the part's folder that fits, with ``is_clip`` and its fields."""
    start, folder = as_folder(part.folder), as_folder(spec.folder, part.folder)
    paths, where = audio_below(index, folder), index.whole(folder)
    unread = tuple(spec.left_out)
    rows = match_songs(part, [p for p in paths if not (folder + p).startswith(unread)], where)
    if not rows:
        raise DataError(
            f'{some_of(part.patterns)} fits no audio file in {where}, which has '
            f'{some_of(paths, 3) or "none"}. Correct data_root, the layout or the spec.'
        )
    parse = functools.cache(_sources_of_parts)
    homes: dict[tuple, str] = {}
    for at, row in enumerate(rows):
        if 'part' in row.fields and (name := part.options.get('metadata')):
            above = posixpath.dirname(posixpath.dirname(row.path))
            file = index.whole(as_folder(folder, above) + name.format(song=row.fields['song']))
            if not (source := parse(file, part.options.get('source_key')).get(row.fields['part'])):
                raise DataError(f'{file} does not list {row.path}. Add it, or remove the file.')
            rows[at] = row = row._replace(source=source)
        if row.pattern and not row.source:
            raise ConfigError(f'layout={row.pattern!r} needs the field {{source}}.')
        first = homes.setdefault((row.split, row.song, row.source), row.path)
        if posixpath.dirname(first) != posixpath.dirname(row.path):
            raise DataError(
                f'The layout takes {first} and {row.path} in {where} for the same stem of one '
                'song. Put a field before {song} to part them.'
            )
    fields = sorted({name for row in rows for name in row.fields} - {'split', 'song', 'source'})
    columns = {free_name(name): [row.fields.get(name, '') for row in rows] for name in fields}
    columns |= {name: [getattr(row, name) for row in rows] for name in ('song', 'source', 'split')}
    columns['path'] = [start + row.path for row in rows]
    texts = {name: Categorical.of(column) for name, column in columns.items()}
    return Table({**texts, 'is_clip': np.array([row.is_clip for row in rows])})


def _sources_of_parts(path: str, key: str) -> dict[str, str]:
    """From a song's metadata file, the source of each stem by its number."""
    hint = 'It says which instrument each stem is. Copy it there, or remove the song.'
    text = read_bytes(path, 'metadata file', 2**20, hint)
    try:
        stems = yaml.load(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)
        return {name[1:]: _source_name(stem[key]) for name, stem in stems['stems'].items()}
    except (yaml.YAMLError, TypeError, KeyError, AttributeError) as error:
        raise DataError(
            f'Cannot read {path} ({" ".join(str(error).split())}). Expected YAML in which each '
            f'entry of "stems" has "{key}".'
        ) from error


def _source_name(name: object) -> str:
    text = ' and '.join(map(str, name)) if isinstance(name, list) else str(name)
    return text.lower().removesuffix(' (continued)').replace('/', ' ')


READERS = {'songs': read_songs}
