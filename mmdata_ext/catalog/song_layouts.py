"""The known ways to lay out stems, as data.

In a pattern, the files of one ``{song}`` and ``{source}`` are summed, and the fields before
``{song}`` are part of the song's name. Without ``{song}``, each file is a clip of its source.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import yaml

from ..errors import DataError
from ..storage.stores import read_bytes
from .song_names import last_word_as_file, without_shared_words


@dataclass(frozen=True)
class SongLayout:
    """Where the stems lie, below any split folder.

    Attributes:
        name: What ``layout=`` takes for it.
        skips: Files that are not stems.
        rename: Rewrites the paths before they are matched.
        metadata: A YAML file in the song's folder, whose ``stems`` say what each ``{part}`` is.
        source_key: The key of such an entry that names its source.
    """

    name: str
    patterns: tuple[str, ...]
    skips: tuple[str, ...] = ()
    rename: Callable[[Sequence[str]], list[str]] | None = None
    metadata: str = ''
    source_key: str = ''


PUBLISHED = (
    SongLayout(
        'slakh',
        ('{song}/stems/S{part:d}', '{song}/mix{source=mixture}'),
        metadata='metadata.yaml',
        source_key='inst_class',
    ),
    SongLayout(
        'medleydb',
        ('{song}/*_STEMS/*_STEM_{part:d}', '{song}/*_MIX{source=mixture}'),
        skips=('{song}/*_RAW/*',),
        metadata='{song}_METADATA.yaml',
        source_key='instrument',
    ),
    SongLayout(
        'dsd100',
        ('{Sources|Stems}/{song}/{source}', '{Mixtures|Mixes}/{song}/{source}'),
    ),
    SongLayout(
        'stems_folder',
        ('{song}/{stems|sources|tracks|multitracks|parts}/{source}', '{song}/{source}'),
    ),
)
"""One of these applies if each of its patterns finds a file. They are tried in order."""

SONG_FOLDERS = SongLayout('{song}/{source}', ('{song}/{source}',))
SOURCE_FOLDERS = SongLayout(
    '{source}/{song}',
    (
        '{source}/{source}{_|-}{song}',
        '{source}/{song}{_|-}{source}',
        '{source}/{song}',
        '{source}/{folder}/{song}',
        '{source}/{top}/{folder}/{song}',
    ),
)
CLIP_FOLDERS = SongLayout('{source}/**', ('{source}/**',))
GENERAL = (
    SONG_FOLDERS,
    SongLayout('prefixed', ('{song}/{source}',), rename=without_shared_words),
    SongLayout('flat', ('{song}/{source}',), rename=last_word_as_file),
    SOURCE_FOLDERS,
    SongLayout('{set}/{source}/{song}', ('{set}/{source}/{song}',)),
    SongLayout('moisesdb', ('{song}/{source}/*',)),
    CLIP_FOLDERS,
)
"""The names of the folders and files decide among these. The first wins a tie."""

LAYOUTS = {layout.name: layout for layout in (*PUBLISHED, *GENERAL)}


def sources_of_parts(layout: SongLayout, path: str) -> dict[str, str]:
    """From a song's metadata file, the source of each stem by its number."""
    hint = 'It says which instrument each stem is. Copy it there, or remove the song.'
    text = read_bytes(path, 'metadata file', 2**20, hint)
    try:
        stems = yaml.load(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader)
        names = {key[1:]: stem[layout.source_key] for key, stem in stems['stems'].items()}
    except (yaml.YAMLError, TypeError, KeyError, AttributeError) as error:
        raise DataError(
            f'Cannot read {path} ({" ".join(str(error).split())}). Expected YAML in which each '
            f'entry of "stems" has "{layout.source_key}".'
        ) from error
    return {part: _source_name(name) for part, name in names.items()}


def _source_name(name: object) -> str:
    text = ' and '.join(map(str, name)) if isinstance(name, list) else str(name)
    return text.lower().removesuffix(' (continued)').replace('/', ' ')
