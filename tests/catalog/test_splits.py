from collections import Counter

import numpy as np
import pytest

from mmdata_ext.catalog.splits import SplitPlan, linked
from mmdata_ext.errors import ConfigError, DataError


def random_names(count, seed=0):
    return [f'{number:x}' for number in np.random.default_rng(seed).integers(2**62, size=count)]


def test_a_numbered_series_gets_exact_shares():
    for series in ('cat/IMG_{:04}', 'dog/{} copy'):
        sides = SplitPlan().sides([series.format(n) for n in range(20, 50)])
        assert Counter(sides) == dict(train=21, val=3, test=6)


@pytest.mark.parametrize('names', [random_names(4000), [f'f{n * 1000}' for n in range(4000)]])
def test_other_names_get_about_their_shares(names):
    counts = Counter(SplitPlan(0.15, 0.25).sides(names))
    assert counts == pytest.approx(dict(train=2400, val=600, test=1000), abs=90)


@pytest.mark.parametrize('plan', [SplitPlan(), SplitPlan(fold=(1, 4))])
def test_adding_names_moves_none(plan):
    old = [*random_names(50), *(f'a{n}' for n in range(0, 60, 2))]
    new = [*random_names(70, 1), *(f'a{n}' for n in range(1, 90, 2))]
    assert plan.sides(new + old)[len(new) :].tolist() == plan.sides(old).tolist()


@pytest.mark.parametrize('count', [6, 9, 200])
def test_folds_divide_what_is_not_for_testing(count):
    names = random_names(count)
    folds = np.array([SplitPlan(fold=[k, 5]).sides(names) for k in range(5)])
    is_test = folds[0] == 'test'
    assert ((folds == 'test') == is_test).all() and is_test.any()
    assert ((folds == 'val').sum(0) == ~is_test).all() and (folds == 'val').any(1).all()


@pytest.mark.parametrize('seed', range(20))
def test_a_tiny_set_fills_each_side_and_trains_on_each_class(seed):
    classes = np.array([0, 1, 2, 2, 2, 2])
    sides = SplitPlan().sides(random_names(6, seed), classes=classes)
    assert set(sides) == {'train', 'val', 'test'}
    assert set(classes[sides == 'train']) == {0, 1, 2}


def test_impossible_plans_are_refused():
    for bad in (dict(fold=(5, 5)), dict(fold=3), dict(val_share=10), dict(val_share=0.8)):
        with pytest.raises(ConfigError, match=next(iter(bad))):
            SplitPlan(**bad)
    with pytest.raises(DataError, match='2 songs into 3 parts'):
        SplitPlan().sides(['a', 'b'], what='songs')


def test_linked_agrees_with_a_transitive_closure():
    random = np.random.default_rng(0)
    for _ in range(30):
        owners, groups = random.integers(25, size=(2, 30))
        reach = (owners[:, None] == owners) | (groups[:, None] == groups)
        for _ in range(5):
            reach = reach @ reach
        assert linked(owners, groups).tolist() == [owners[row].min() for row in reach]
