import numpy as np
import pytest

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.matching.strangers import StrangerTable, sample_photos
from mmdata_ext.models.heads.strangers import StrangerScores


def population(count, each, seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(count), each)
    points = random.normal(size=(count, 64))[labels] + 0.8 * random.normal(size=(len(labels), 64))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype('f'), labels


@pytest.fixture(scope='module')
def scores():
    return StrangerTable.of(*population(150, 6, 0))


def accepted(threshold, identities, each):
    """The share of new strangers that new galleries accept."""
    strangers = population(1500, 1, 1)[0]
    galleries = [population(identities, each, 2 + draw)[0] for draw in range(4)]
    return np.mean([(strangers @ gallery.T).max(1) >= threshold for gallery in galleries])


@pytest.mark.parametrize('rate', [0.02, 0.05, 0.3])
@pytest.mark.parametrize(('identities', 'each'), [(1, 1), (3, 6), (20, 1), (20, 3), (80, 5)])
def test_the_rate_holds_on_new_identities(scores, rate, identities, each):
    threshold = scores.threshold(rate, identities, identities * each)
    assert accepted(threshold, identities, each) == pytest.approx(rate, rel=0.3)


@pytest.mark.parametrize(('identities', 'each'), [(1500, 2), (10, 50)])
def test_past_the_sample_it_errs_towards_someone_new(scores, identities, each):
    threshold = scores.threshold(0.05, identities, identities * each)
    assert 0.005 < accepted(threshold, identities, each) < 0.06


def test_a_larger_gallery_or_a_lower_rate_raises_the_threshold(scores):
    sizes, rates = [1, 7, 100, 1000, 100_000], [0.999, 0.5, 0.05, 1e-3, 1e-7]
    table = np.array([[scores.threshold(rate, n, n) for n in sizes] for rate in rates])
    assert (np.diff(table, axis=0) > 0).all() and (np.diff(table, axis=1) > 0).all()
    assert table.max() < 1


def test_it_travels_in_a_state_dict(scores):
    fresh = StrangerScores()
    assert not fresh.fitted
    with pytest.raises(DataError, match='not calibrated'):
        fresh.threshold(0.05, 1, 1)
    points, labels = population(150, 6, 0)
    rows, fitted = sample_photos(labels), StrangerScores()
    fitted.fit(points[rows] @ points[rows].T, labels[rows])
    fresh.load_state_dict(fitted.state_dict())
    expected = pytest.approx(scores.threshold(0.05, 9, 30), abs=1e-6)
    assert fresh.threshold(0.05, 9, 30) == expected
    assert StrangerTable.unflatten(scores.flatten()).threshold(0.05, 9, 30) == expected


def test_five_names_with_a_picture_each_are_the_fewest():
    points, names = population(5, 1, 0)[0], list('abcde')
    assert 0 < StrangerTable.of(points, names).threshold(0.05, 5, 5) < 1
    for count in (0, 4):
        with pytest.raises(DataError, match=f'at least 5 identities.*there are {count}'):
            StrangerTable.of(points[:count], names[:count])


def test_one_picture_under_two_names_does_not_spoil_it(scores):
    points, labels = population(150, 6, 0)
    points[-6:] = points[:6]
    found = StrangerTable.of(points, labels).threshold(0.05, 50, 200)
    assert found == pytest.approx(scores.threshold(0.05, 50, 200), abs=0.02)


@pytest.mark.parametrize(
    'arguments', [(5, 1, 1), (0, 1, 1), ('5%', 1, 1), (0.1, 0, 0), (0.1, 3, 2)]
)
def test_bad_arguments(scores, arguments):
    with pytest.raises(ConfigError):
        scores.threshold(*arguments)
