from collections import Counter

import numpy as np
import pytest

from mmdata_ext.annotations.dealing import deal, positions, tied
from mmdata_ext.annotations.spec import Splitting
from mmdata_ext.errors import ConfigError


def sides_of(names, val_share=0.1, test_share=0.2, fold=None, **arguments):
    return deal(positions(names), Splitting(val_share, test_share, fold), **arguments)


def random_names(count, seed=0):
    return [f'{number:x}' for number in np.random.default_rng(seed).integers(2**62, size=count)]


def test_a_numbered_series_gets_exact_shares():
    for series in ('cat/IMG_{:04}', 'dog/{} copy'):
        sides = sides_of([series.format(n) for n in range(20, 50)])
        assert Counter(sides) == dict(train=21, val=3, test=6)


@pytest.mark.parametrize('names', [random_names(4000), [f'f{n * 1000}' for n in range(4000)]])
def test_other_names_get_about_their_shares(names):
    counts = Counter(sides_of(names, 0.15, 0.25))
    assert counts == pytest.approx(dict(train=2400, val=600, test=1000), abs=90)


@pytest.mark.parametrize('fold', [None, (1, 4)])
def test_adding_names_moves_none(fold):
    old = [*random_names(50), *(f'a{n}' for n in range(0, 60, 2))]
    new = [*random_names(70, 1), *(f'a{n}' for n in range(1, 90, 2))]
    assert sides_of(new + old, fold=fold)[len(new) :].tolist() == sides_of(old, fold=fold).tolist()


@pytest.mark.parametrize('count', [6, 9, 200])
def test_folds_divide_what_is_not_for_testing(count):
    names = random_names(count)
    folds = np.array([sides_of(names, fold=[k, 5]) for k in range(5)])
    is_test = folds[0] == 'test'
    assert ((folds == 'test') == is_test).all() and is_test.any()
    assert ((folds == 'val').sum(0) == ~is_test).all() and (folds == 'val').any(1).all()


@pytest.mark.parametrize('seed', range(20))
def test_a_tiny_set_fills_each_side_and_trains_on_each_class(seed):
    classes = np.array([0, 1, 2, 2, 2, 2])
    sides = sides_of(random_names(6, seed), classes=classes)
    assert set(sides) == {'train', 'val', 'test'}
    assert set(classes[sides == 'train']) == {0, 1, 2}


def test_impossible_plans_are_refused():
    for bad in (dict(fold=(5, 5)), dict(fold=3), dict(val_share=10), dict(val_share=0.8)):
        with pytest.raises(ConfigError, match=next(iter(bad))):
            Splitting(**{'test_share': 0.2, **bad})


@pytest.mark.parametrize('seed', range(20))
def test_each_side_gets_two_identities_that_can_be_matched(seed):
    can_match = np.arange(9) >= 3
    sides = sides_of(random_names(9, seed), least=2, counts=can_match)
    assert Counter(sides[can_match]) == dict(train=2, val=2, test=2)


def test_tied_agrees_with_a_transitive_closure():
    random = np.random.default_rng(0)
    for _ in range(30):
        owners, groups = random.integers(25, size=(2, 30))
        reach = (owners[:, None] == owners) | (groups[:, None] == groups)
        for _ in range(5):
            reach = reach @ reach
        assert tied(owners, [groups]).tolist() == [owners[row].min() for row in reach]
