"""Find the split folders among songs, and divide songs where there are none."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..annotations.patterns import Pattern
from ..annotations.split_names import split_named
from ..codecs.audio_songs import Song
from ..detect.split_words import splits_mentioned
from ..errors import ConfigError, DataError, MissingFileError
from .splits import SplitPlan, hold_out

SIDES = ('train', 'val', 'test')

# At the top of the folder these are always splits, and an earlier name hides a later one.
_PLAIN_NAMES = {'train': ('train',), 'val': ('val', 'valid', 'validation'), 'test': ('test',)}
_SHORT_NAMES = {'tr': 'train', 'cv': 'val', 'tt': 'test'}


def _sides_of(names: set[str], at_top: bool) -> dict[str, str]:
    """Which folders of one level are splits. A song may be called Test, or Night Train."""
    plain = {}
    for side, spellings in _PLAIN_NAMES.items():
        found = (name for own in spellings for name in sorted(names) if name.lower() == own)
        if name := next(found, ''):
            plain[name] = side
    named = {name: split_named(name) or _SHORT_NAMES.get(name.lower()) for name in names}
    if all(named[name] or len(splits_mentioned(name)) == 1 for name in names):
        named = {name: named[name] or splits_mentioned(name)[0] for name in names}
    others = {
        name: str(side)
        for name, side in named.items()
        if side in SIDES and side not in plain.values()
    }
    sides = plain | others
    if 'train' not in sides.values():  # DSD100 and others train on "Dev"
        sides |= {name: 'train' for name in others if name.lower().startswith('dev')}
    is_split = len(set(sides.values())) > 1 and 'train' in sides.values()
    return sides if is_split else plain if at_top or len(plain) > 1 else {}


def split_folders(paths: Sequence[str]) -> tuple[int, dict[str, str]]:
    """The shallowest level of folders that are splits, and each one's side by its name."""
    levels = collections.defaultdict(set)
    for path in paths:
        for level, name in enumerate(path.split('/')[:-1]):
            levels[level].add(name)
    for level, names in sorted(levels.items()):
        if sides := _sides_of(names, level == 0):
            return level, sides
    return 0, {}


@dataclass
class Listing:
    """The songs of a folder.

    Attributes:
        layout: The value of ``layout=`` that reads them so.
        sides: For each song, its split folder's side, or ``''`` if there are no such folders.
        fields: For each song, what its pattern found.
        warnings: What was left unread, or is in doubt.
    """

    root: str
    layout: str
    songs: list[Song]
    sides: list[str]
    fields: list[dict[str, str]]
    warnings: list[str] = field(default_factory=list)

    def on(self, *sides: str) -> list[Song]:
        return _by_name([song for song, side in zip(self.songs, self.sides) if side in sides])

    def groups(self, group_by: str | None) -> list[str]:
        """For each song, the name of what must stay on one side."""
        if group_by is None:
            return [song.name for song in self.songs]
        pattern = Pattern(group_by) if '{' in group_by else None
        key = pattern.fields[0] if pattern and pattern.fields else group_by
        groups = []
        for song, fields in zip(self.songs, self.fields):
            found = pattern.match(f'{song.name}.') if pattern else fields
            if not found or key not in found:
                raise ConfigError(
                    f'group_by={group_by!r} finds no group for the song "{song.name}". Give a '
                    "pattern of the songs' names, such as '{artist} - *', or a field of layout."
                )
            groups.append(found[key].casefold())
        return groups


def _by_name(songs: list[Song]) -> list[Song]:
    return sorted(songs, key=lambda song: song.name)


def choose_songs(
    listing: Listing, split: str, plan: SplitPlan, group_by: str | None
) -> tuple[list[Song], str]:
    """The songs of one of ``SIDES``, and how they were chosen if not by their folder."""
    sides, how = _made_sides(listing, plan, group_by), ''
    if not any(listing.sides):
        how = 'held apart by name, as it has no train/ and test/ folders (split=None uses all)'
        if 'val' not in sides:
            how += '; val is the same as test unless val_share= is set'
            split = 'test' if split == 'val' else split
    elif split == 'test' and 'test' not in sides and 'val' in listing.sides:
        split, how = 'val', 'from the validation folder, as it has none for testing'
    elif sides != listing.sides:
        how = 'with the splits that have no folder made by name'
    if split not in sides:
        made = f', or set {split}_share=0.2 on every dataset to take it from the training songs'
        raise MissingFileError(
            f'{listing.root} has no folder "{split}". Add it, choose another split'
            f'{made if "train" in sides else ""}.'
        )
    return _by_name([song for song, side in zip(listing.songs, sides) if side == split]), how


def _made_sides(listing: Listing, plan: SplitPlan, group_by: str | None) -> list[str]:
    """Each song's side. Only ``test_share`` changes which songs are for testing.

    So a config that sets ``fold`` on its train and val datasets alone still tests on other songs.
    """
    sides, groups = list(listing.sides), listing.groups(group_by)
    what = f'{"groups" if group_by else "songs"} of {listing.root}'
    make = ['test'] * ('test' not in sides and plan.test_share is not None)
    if plan.fold and 'val' in sides:
        # Without a test folder the validation folder is the test, so the folds leave it out.
        former = 'train' if make or 'test' in sides else 'test'
        sides = [former if side == 'val' else side for side in sides]
    make += ['val'] * ('val' not in sides and (plan.fold, plan.val_share) != (None, None))
    pools = collections.defaultdict(list)  # the songs, or each source's clips
    for at, song in enumerate(listing.songs):
        if sides[at] in ('', 'train'):
            pools[song.stems if song.is_clip else ()].append(at)
    for pool in pools.values():
        side_of = dict.fromkeys(sorted({groups[at] for at in pool}), 'train')
        if not any(listing.sides) and 'test' not in make:
            if len(side_of) < 2:
                raise DataError(
                    f'{listing.root} has one {"group" if group_by else "song"}, which cannot be '
                    'divided into splits. Add songs, or set split=None to use it as it is.'
                )
            side_of |= dict.fromkeys(hold_out(side_of, max(len(side_of) // 5, 1)), 'test')
        if make:
            rest = [name for name, side in side_of.items() if side == 'train']
            side_of |= zip(rest, plan.sides(rest, make, what=what).tolist())
        for at in pool:
            sides[at] = side_of[groups[at]]
    return sides


def groups_in_several_folders(listing: Listing, group_by: str) -> list[str]:
    sides = collections.defaultdict(set)
    for group, side in zip(listing.groups(group_by), listing.sides):
        sides[group].add(side)
    return sorted(group for group, own in sides.items() if len(own) > 1)
