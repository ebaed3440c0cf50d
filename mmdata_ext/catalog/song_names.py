"""What the names of audio files and folders say: a source, a sum of sources, or a take."""

from __future__ import annotations

import collections
import functools
import posixpath
import re
from collections.abc import Iterable, Sequence

_SOURCE_WORDS = frozenset(
    re.findall(
        r'\w+',
        """
        accompaniment instrumental karaoke backing background foreground mix mixture other rest
        vocal vox voc voice singer singing choir soprano alto tenor lead harmony melody rhythm
        bass drum percussion perc kick snare hat hihat tom cymbal beat guitar gtr acoustic electric
        piano key keyboard organ synth pad string violin viola cello brass wind woodwind horn
        trumpet trombone tuba sax saxophone flute clarinet oboe bassoon harp bowed plucked
        speech dialog dialogue clean noisy noise music sfx fx effect ambience reverb dry wet
        target interference interferer residual no both single male female
        """,
    )
)
_NUMBERED_SOURCE = re.compile(r'(s|src|source|stem|spk|speaker|mic|ch)[ _-]?\d')
_TAKE = re.compile(r'(song|take|clip|utt|utterance|rec|recording|sample|file)[ _-]?\d+|.*\d{3}.*')
_MIXTURE = re.compile(
    r'(full|linear|stereo|final|master|original)?(mix|mixture|mixed|mixdown)(both)?|noisy'
)
_SUM_WORDS = frozenset(
    re.findall(
        r'\w+',
        """
        mix mixture mixed mixdown master mastered full all sum total song original bounce combined
        instrumental instrum inst instrument accompaniment accomp acc backing background band
        karaoke playback music minus no without novocal
        """,
    )
)
_LAST_WORD = re.compile(r'(.+?)[ _.-]+\(?((?:(?:no|lead|backing)[ _-])?[^\W_]+)\)?', re.IGNORECASE)


def _words(name: str) -> list[str]:
    return re.findall(r'[^\W\d_]+', re.sub(r'(?<=[a-z])(?=[A-Z])', ' ', name).casefold())


def _is_among(word: str, words: frozenset[str]) -> bool:
    return word in words or word.removesuffix('s') in words


@functools.lru_cache(maxsize=4096)
def names_a_source(name: str) -> bool:
    """Whether it is a usual name of a source, such as ``Lead Vocals``, ``noise`` or ``s1``."""
    words = _words(name)
    usual = bool(words) and all(_is_among(word, _SOURCE_WORDS) for word in words)
    return usual or bool(_NUMBERED_SOURCE.fullmatch(name.lower()))


def names_a_take(name: str) -> bool:
    """Whether it is one of a numbered series of recordings, such as ``utt7`` or ``0042``."""
    return bool(_TAKE.fullmatch(name.lower()))


def is_only_a_number(name: str) -> bool:
    """Whether it counts a song's stems without saying what they are, as ``S07`` does."""
    return bool(re.fullmatch(r'(s|stem|track)?[ _-]?\d\d', name.lower()))


def names_the_mixture(name: str) -> bool:
    """Whether it claims to be the sum of all sources."""
    return bool(_MIXTURE.fullmatch(''.join(_words(name)))) and not re.search(r'\d', name)


def may_name_a_sum(name: str) -> bool:
    """Whether files of this name are often sums of some sources, as ``instrumental`` is."""
    return names_the_mixture(name) or any(_is_among(word, _SUM_WORDS) for word in _words(name))


def one_spelling(songs: Iterable[Sequence[str]]) -> list[str]:
    """The songs' stem names. Those that differ only in case count as their commonest spelling."""
    uses: collections.Counter[str] = collections.Counter()
    distinct = set()
    for names in songs:
        uses.update(names)
        alike = collections.Counter(name.casefold() for name in names)
        distinct |= {name for name in names if alike[name.casefold()] > 1}
    commonest = {name.casefold(): name for name in sorted(uses, key=lambda n: (uses[n], n))}
    return sorted({*commonest.values(), *distinct})


def spelt_as(name: str, present: Iterable[str]) -> str | None:
    """The one of ``present`` that is this name, if need be in another case."""
    alike = [other for other in present if other.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def without_shared_words(paths: Sequence[str]) -> list[str]:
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


def last_word_as_file(paths: Sequence[str]) -> list[str]:
    """``My Song_bass.wav`` as ``My Song/bass.wav``. A name of one word becomes nothing."""
    renamed = []
    for bare, suffix in map(posixpath.splitext, paths):
        folder, name = posixpath.split(bare)
        found = _LAST_WORD.fullmatch(name)
        renamed.append(posixpath.join(folder, found[1], found[2] + suffix) if found else '')
    return renamed
