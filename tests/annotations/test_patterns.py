import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdata_ext.annotations.patterns import Pattern
from mmdata_ext.annotations.split_names import split_named
from mmdata_ext.detect.split_words import splits_mentioned
from mmdata_ext.errors import ConfigError

quick = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@pytest.mark.parametrize(
    ('pattern', 'path', 'fields'),
    [
        ('{split}/{song}/stems/{source}.wav', 'Valid/a/STEMS/b.WAV', ['val', 'a', 'b']),
        ('{song}/{source}', 'a.b/lead.v2.flac', ['a.b', 'lead.v2']),
        ('{song}/{song}_{source}.*', 'x_y/x_y_bass.ogg', ['x_y', 'bass']),
        ('{song}/{song}_{source}.*', 'x/y_bass.ogg', None),
        ('{split}/*', 'cats/1.jpg', None),
        ('Dev{split=train}/{song}/*', 'Dev/a/b.wav', ['train', 'a']),
        ('{identity:d}_c{camera:d}*', '-1_c12s1_0.jpg', ['-1', '12']),
        ('{identity}_*', 'ann_lee_1.jpg', ['ann']),
        ('{identity}_{shot:d}', 'ann_lee_1.jpg', ['ann_lee', '1']),
        ('**/{label}/*', 'a/b/c/1.jpg', ['c']),
        ('{label}/**', 'a/b/c/1.jpg', ['a']),
        ('{label}/', 'a/1.jpg', ['a']),
        ('{label}\\*.{jpg|png}', 'a/1.png', ['a']),
        ('{label}/*', 'a/b/1.jpg', None),
        ('a+(b)/{label}/*', 'a+(b)/c/1.jpg', ['c']),
    ],
)
def test_fields(pattern, path, fields):
    found = Pattern(pattern).match(path)
    assert (found and [found[name] for name in Pattern(pattern).fields]) == fields


@pytest.mark.parametrize('text', ['{a', 'a}', '{}', '{a b}', '{a}{b}', '{a}*', '*_' * 9])
def test_a_bad_pattern_is_refused(text):
    with pytest.raises(ConfigError, match='Cannot read the pattern'):
        Pattern(text)


def test_split_names():
    names = ['Training_Set', 'trainset', 'VALID', 'test2017', 'probe', 'train_all', 'testa', 'data']
    assert list(map(split_named, names)) == ['train', 'train', 'val', 'test', 'query', *[None] * 3]
    assert splits_mentioned('Ebay_train') == splits_mentioned('trainLabels') == ['train']
    assert splits_mentioned('train_test_split') == ['train', 'test']
    assert splits_mentioned('contest') == []


NAMES = st.text('abé 7.+([{*', min_size=1, max_size=6)


@quick
@given(
    st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1),
    st.permutations(['a', 'b', 'c']),
    st.lists(st.sampled_from(['/', '_', '-x-', '/raw/']), min_size=2, max_size=2),
    st.lists(st.sampled_from(['zip/', 'v 1/']), max_size=3).map(''.join),
)
def test_paths_written_from_a_pattern_give_their_fields_back(rows, order, between, base):
    text = f'{{{order[0]}}}{between[0]}{{{order[1]}}}{between[1]}{{{order[2]}}}'
    paths = [base + text.format(a=a, b=b, c=c) + '.jpg' for a, b, c in rows]
    found = list(map(Pattern(text).search, paths))
    assert found == [(base, dict(zip('abc', row))) for row in rows]


@quick
@given(st.lists(st.sampled_from([*'{}*/|.\\a', '{a}', '{b:d}', '{a=x}', '**']), max_size=8), NAMES)
def test_any_text_is_a_pattern_or_our_error(pieces, path):
    try:
        pattern = Pattern(''.join(pieces))
    except ConfigError:
        return
    found = pattern.search(path)
    assert found is None or {*found[1]} == {*pattern.fields}
