import numpy as np
import pytest

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.evaluation import Reranking, jaccard_similarities, nearest_reranked
from mmdata_ext.matching import reranking
from tests.evaluation.slow_reranking import people, slow_distances

SETTINGS = [(20, 6, 0.3), (7, 3, 0.1), (5, 1, 0.0), (1, 4, 0.9), (500, 200, 0.3)]


@pytest.mark.parametrize('distance', ['cosine', 'euclidean'])
@pytest.mark.parametrize('settings', SETTINGS)
def test_it_agrees_with_the_slow_obvious_way(settings, distance, monkeypatch):
    monkeypatch.setattr(reranking, 'BLOCK_SCORES', 1000)
    points, _ = people(settings[0])
    final, jaccard = slow_distances(points, *settings, distance)
    similar = jaccard_similarities(points, Reranking(*settings), distance)
    np.testing.assert_allclose(1 - similar.toarray(), jaccard, atol=1e-5)
    rows, scores = nearest_reranked(points[:30], points[30:], 10, Reranking(*settings), distance)
    np.testing.assert_allclose(1 - scores, np.sort(final[:30, 30:])[:, :10], atol=1e-5)
    np.testing.assert_allclose(1 - scores, np.take_along_axis(final[:30, 30:], rows, 1), atol=1e-5)


def test_pairs_without_a_common_neighbour_are_not_stored():
    points, _ = people(0, identities=100, spread=0.2)
    assert jaccard_similarities(points, Reranking(5, 2)).nnz < 0.02 * len(points) ** 2


def test_a_shortlist_finds_the_same_images():
    points, ids = people(1, identities=100, spread=0.3)
    rows, _ = nearest_reranked(points[:2], points[2:], 5, Reranking(6, 3), shortlist=50)
    assert (ids[2:][rows] == ids[:2, None]).all()


@pytest.mark.parametrize('points', [np.ones((1, 4)), np.ones((40, 4)), np.zeros((3, 4))])
def test_copies_and_blanks_give_finite_scores(points):
    similar = jaccard_similarities(points).toarray()
    np.testing.assert_allclose(similar.diagonal(), 1, atol=1e-5)
    assert np.isfinite(nearest_reranked(points[:1], points, 3)[1]).all()


def test_bad_input_is_named():
    with pytest.raises(DataError, match=r'1 of the 2 .* NaN'):
        jaccard_similarities([[1, 2], [np.nan, 0]])
    with pytest.raises(ConfigError, match='k1'):
        Reranking(k1=0)
    with pytest.raises(ConfigError, match='plain_weight'):
        Reranking(plain_weight=30)
