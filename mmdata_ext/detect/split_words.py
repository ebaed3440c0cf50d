"""Find the names of splits inside longer names, such as ``Ebay_train.txt``."""

from __future__ import annotations

import re

from ..annotations.split_names import SPLIT_OF, SPLIT_WORD, WORD, words_of


def splits_mentioned(name: str) -> list[str]:
    """The splits that the words of a name stand for, as ``Ebay_train`` does for train."""
    found = (SPLIT_WORD.fullmatch(word) for word in words_of(name))
    return list(dict.fromkeys(SPLIT_OF[word[1]] for word in found if word))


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
