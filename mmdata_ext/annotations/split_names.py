"""The names that ``{split}`` in a pattern, and a cell in a column of splits, may have."""

from __future__ import annotations

import functools
import re
import unicodedata

SPLIT_NAMES = {
    'train': ('train', 'training', 'trn', 'trainval'),
    'val': ('val', 'valid', 'validation', 'validate', 'dev', 'devel', 'development'),
    'test': ('test', 'testing', 'tests', 'tst', 'eval', 'evaluation', 'holdout'),
    'query': ('query', 'queries', 'probe', 'probes'),
    'gallery': ('gallery', 'database'),
}

SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names}
_FILLER = re.compile(r'(data)?sets?|data|images?|imgs?|photos|split|lists?|labels?|files|20\d\d')
WORD = re.compile(r'[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+')
SPLIT_WORD = re.compile(f'({"|".join(SPLIT_OF)})(?:{_FILLER.pattern})?')
_EXTRA = f'(?:{_FILLER.pattern})'
SPLIT_FORM = f'(?:{_EXTRA}[ _.-]?){{0,2}}?(?:{"|".join(SPLIT_OF)})(?:[ _.-]?{_EXTRA}){{0,2}}?'


def words_of(name: str) -> list[str]:
    return [word.lower() for word in WORD.findall(unicodedata.normalize('NFKC', name))]


@functools.lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """The split that a folder or a cell names: ``Valid``, ``training_set`` or ``test2017``."""
    words = [word for word in words_of(name) if not _FILLER.fullmatch(word)]
    found = SPLIT_WORD.fullmatch(words[0]) if len(words) == 1 else None
    return SPLIT_OF[found[1]] if found else None


def splits_mentioned(name: str) -> list[str]:
    """The splits that the words of a name stand for, as ``Ebay_train`` does for train."""
    found = (SPLIT_WORD.fullmatch(word) for word in words_of(name))
    return list(dict.fromkeys(SPLIT_OF[word[1]] for word in found if word))
