import numpy as np
import pytest
from PIL import Image
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score, silhouette_score

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.evaluation import Reranking, jaccard_similarities
from mmdata_ext.inference import Embeddings, cluster, clusters
from mmdata_ext.matching.clusters import Neighbours, average_linkage
from mmdata_ext.matching.reranking import jaccard_matrix
from mmdata_ext.matching.scores import Described
from mmdata_ext.matching.strangers import StrangerTable
from tests.inference.support import blobs, read_csv
from tests.support import mmdata


@pytest.mark.parametrize('distance', [0.33, 0.61, 0.87])
def test_sparse_linkage_and_silhouette_equal_scikit_learn(distance):
    points, _ = blobs([1, 2, 3, 5, 8, 13, 21] * 2, spread=1.2)
    similarities = jaccard_similarities(points, Reranking(6, 1))
    found = average_linkage(similarities, 0.2, np.arange(len(points)))
    found = average_linkage(similarities, distance, found)
    expected = AgglomerativeClustering(
        None, metric='precomputed', linkage='average', distance_threshold=distance
    ).fit_predict(1 - similarities.toarray())
    assert adjusted_rand_score(expected, found) == 1 and 1 < found.max() < len(points) - 5
    assert Neighbours(Described(points), 3).silhouette(found) == pytest.approx(
        silhouette_score(points, found, metric='cosine'), abs=1e-5
    )


@pytest.mark.parametrize('sizes', [[2] * 30, [3, 3], [6] * 20, [40] * 4, list(range(4, 14))])
def test_the_defaults_suit_few_and_many_photographs_of_each(sizes):
    points, labels = blobs(sizes, width=64)
    found = cluster(points)
    assert adjusted_rand_score(labels, found) > 0.95
    assert (np.diff(np.bincount(found)) <= 0).all()


def test_the_neighbours_give_the_jaccard_index_of_reranking():
    points, _ = blobs([1, 2, 3, 5, 8, 13, 21], spread=1.2)
    found = jaccard_matrix(Neighbours(Described(points), len(points)).neighbourhoods(8)).toarray()
    expected = jaccard_similarities(points, Reranking(8, 3)).toarray()
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_what_a_calibrated_model_cannot_tell_is_left_apart():
    def herd(seed, spread):
        """Two sexes that are plain to see, and individuals that may not be."""
        points, labels = blobs([6] * 40, 64, spread, seed)
        points[:, 0] += np.where(labels % 2, 1, -1)
        return points / np.linalg.norm(points, axis=1, keepdims=True), labels

    def clustered(spread):
        points, labels = herd(1, spread)
        table = StrangerTable.of(*herd(0, spread))
        return cluster(Embeddings([''] * len(points), points, '', strangers=table)), labels

    assert np.bincount(cluster(herd(1, 30)[0])).max() > 100
    assert np.bincount(clustered(30)[0]).max() <= 8
    assert adjusted_rand_score(*clustered(0.5)) > 0.95


@pytest.mark.parametrize('each', [4, 60])
def test_a_large_sets_shortcuts_find_the_same(monkeypatch, each):
    monkeypatch.setattr('mmdata_ext.matching.clusters._LARGE_SET', 100)
    points, labels = blobs([each] * (600 // each), width=256, spread=1.2)
    assert adjusted_rand_score(labels, cluster(points)) > 0.99


def test_one_photograph_and_copies():
    assert cluster(np.ones((1, 4))).tolist() == [0]
    assert cluster(np.eye(3).repeat(4, 0)).tolist() == [0] * 4 + [1] * 4 + [2] * 4


def test_bad_settings_and_too_many_are_refused(monkeypatch):
    points, _ = blobs([30])
    for settings in (dict(neighbours=0), dict(distance=1), dict(distance=np.nan)):
        with pytest.raises(ConfigError):
            cluster(points, **settings)
    monkeypatch.setattr(clusters, 'MAX_PHOTOS', 10)
    with pytest.raises(DataError, match='1 to 10 photographs'):
        cluster(points, 20, 0.9)


def test_the_command_groups_and_draws(trained, people, tmp_path):
    outputs = '--csv', tmp_path / 'c.csv', '--out', tmp_path / 'c.png'
    assert mmdata('cluster', trained / 'run', people, '--neighbours', 2, *outputs) == 0
    rows = read_csv(tmp_path / 'c.csv')
    assert list(rows[0]) == ['path', 'cluster'] and len(rows) == 18
    folders = [row['path'].split('/')[-2] for row in rows]
    assert adjusted_rand_score(folders, [row['cluster'] for row in rows]) == 1
    assert Image.open(tmp_path / 'c.png').height > 6 * 128
