"""Find the names of splits inside longer names, such as ``Ebay_train.txt``."""

from __future__ import annotations

import collections
import re

from ..annotations.split_names import (
    SPLIT_OF,
    SPLIT_WORD,
    WORD,
    split_named,
    splits_mentioned,
    words_of,
)

_MOST_OTHER_FOLDERS = 3


def needs_a_fellow(name: str) -> bool:
    """Whether it names a split only beside another: a lone ``database`` is all the data."""
    return not {'database', 'dev', 'tests'}.isdisjoint(words_of(name))


def with_split_field(name: str) -> str:
    """``Ebay_{split}.txt`` for ``Ebay_train.txt``: what the names of all the splits share."""

    def replace(word: re.Match) -> str:
        found = SPLIT_WORD.fullmatch(word[0].lower())
        return '{split}' + word[0][found.end(1) :] if found else word[0]

    return WORD.sub(replace, name)


def preference(name: str) -> tuple[int, int]:
    """Sorts the names of one split: ``test`` before ``eval``, and that before ``eval_images``."""
    found = (SPLIT_WORD.fullmatch(word) for word in words_of(name))
    return min((list(SPLIT_OF).index(word[1]) for word in found if word), default=0), len(name)


def folders_of_splits(names: list[str]) -> dict[str, list[str]]:
    """For each split, the one folder that is plainly it, or else all that may be.

    ``seg_train`` or ``test1`` counts only beside another split.
    """
    by_split = collections.defaultdict(list)
    for name in sorted(filter(splits_mentioned, names), key=preference):
        if len(mentioned := splits_mentioned(name)) == 1:
            by_split[mentioned[0]].append(name)
    others = len(names) - sum(map(len, by_split.values()))
    takes_any = len(by_split) > 1 and others <= _MOST_OTHER_FOLDERS
    found = {
        split: folders
        for split, own in by_split.items()
        if (folders := list(filter(split_named, own))[:1] or own * takes_any)
    }
    return {} if len(found) == 1 and needs_a_fellow(next(iter(found.values()))[0]) else found
