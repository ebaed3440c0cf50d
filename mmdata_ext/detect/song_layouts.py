"""The known ways to lay out stems, and the usual names of sources and split folders."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence
from typing import Any

from ..annotations.spec import Part
from ..annotations.split_names import split_named
from .split_words import splits_mentioned

SONG_FOLDERS, CLIP_FOLDERS = '{song}/{source}', '{source}/**'
USUAL_SOURCE = re.compile(
    r'(vocal|vox|voice|drum|percussion|bass|guitar|piano|key|synth|string|other|accompaniment|'
    r'instrumental|backing|music|speech|noise|noisy|clean|sfx|mix|mixture)s?|'
    r'(s|src|source|stem|spk|speaker|mic|ch)[ _-]?\d',
    re.IGNORECASE,
)
_PLAIN_SPLITS = {'train': ('train',), 'val': ('val', 'valid', 'validation'), 'test': ('test',)}
_SHORT_SPLITS = {'tr': 'train', 'cv': 'val', 'tt': 'test'}


def layout_of(*patterns: str, **options: str) -> Part:
    return Part('songs', patterns=patterns, options=options)


PUBLISHED = {
    'slakh': layout_of(
        '{song}/stems/S{part:d}',
        '{song}/mix{source=mixture}',
        metadata='metadata.yaml',
        source_key='inst_class',
    ),
    'medleydb': layout_of(
        '{song}/*_STEMS/*_STEM_{part:d}',
        '{song}/*_MIX{source=mixture}',
        metadata='{song}_METADATA.yaml',
        source_key='instrument',
    ),
    'dsd100': layout_of('{Sources|Stems}/{song}/{source}', '{Mixtures|Mixes}/{song}/{source}'),
    'stems_folder': layout_of(
        '{song}/{stems|sources|tracks|multitracks|parts}/{source}', SONG_FOLDERS
    ),
}
"""Their own folders' names tell these apart. They are tried in order."""

GENERAL = {
    SONG_FOLDERS: layout_of(SONG_FOLDERS),
    'prefixed': layout_of(SONG_FOLDERS, names='prefixed'),
    'flat': layout_of(SONG_FOLDERS, names='flat'),
    '{source}/{song}': layout_of(
        '{source}/{source}{_|-}{song}',
        '{source}/{song}{_|-}{source}',
        '{source}/{song}',
        '{source}/{folder}/{song}',
        '{source}/{top}/{folder}/{song}',
    ),
    '{set}/{source}/{song}': layout_of('{set}/{source}/{song}'),
    'moisesdb': layout_of('{song}/{source}/*'),
    CLIP_FOLDERS: layout_of(CLIP_FOLDERS),
}
"""The names of the songs and sources decide among these. The first wins a tie."""


def find_split_folders(paths: Sequence[str]) -> dict[str, Any]:
    """The options that describe the shallowest level of folders that are splits, if any is."""
    levels = collections.defaultdict(set)
    for path in paths:
        for level, name in enumerate(path.split('/')[:-1]):
            levels[level].add(name)
    for level, names in sorted(levels.items()):
        if splits := _splits_among(sorted(names), level == 0):
            return {'split_folders': splits, 'split_level': level}
    return {}


def _splits_among(names: list[str], at_top: bool) -> dict[str, str]:
    """Which folders of one level are splits. A song may be called Test, or Night Train."""
    plain = {}
    for split, spellings in _PLAIN_SPLITS.items():  # an earlier spelling hides a later one
        if found := [name for own in spellings for name in names if name.lower() == own]:
            plain[found[0]] = split
    named = {name: split_named(name) or _SHORT_SPLITS.get(name.lower(), '') for name in names}
    if all(named[name] or len(splits_mentioned(name)) == 1 for name in names):
        named = {name: named[name] or splits_mentioned(name)[0] for name in names}
    lacking = _PLAIN_SPLITS.keys() - plain.values()
    splits = plain | {name: split for name, split in named.items() if split in lacking}
    if 'train' not in splits.values():  # DSD100 and others train on "Dev"
        splits |= {name: 'train' for name in splits if name.lower().startswith('dev')}
    if len(set(splits.values())) > 1 and 'train' in splits.values():
        return splits
    return plain if at_top or len(plain) > 1 else {}
