import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.evaluation import ReIDMetric, ranking
from mmdata_ext.evaluation.open_set import naming_trade
from mmdata_ext.matching.scores import distance_lines
from tests.evaluation.slow_reranking import people, slow_distances


def evaluate(rows, **options):
    metric = ReIDMetric(**{'intervals': False, **options})
    metric.process(None, rows)
    return metric.evaluate(len(rows))


def market_protocol(queries, gallery):
    """Each item is (identity, camera, unit vector), with -1 for junk as in the file names."""
    scores = []
    for identity, camera, vector in queries:
        ranked = sorted(gallery, key=lambda item: np.linalg.norm(item[2] - vector))
        hits = [i == identity for i, c, _ in ranked if i != -1 and (i, c) != (identity, camera)]
        if any(hits):
            precisions = [sum(hits[: at + 1]) / (at + 1) for at, hit in enumerate(hits) if hit]
            scores.append(
                [*(any(hits[:k]) for k in (1, 5, 10)), np.mean(precisions), precisions[-1]]
            )
    return dict(zip(['rank1', 'rank5', 'rank10', 'mAP', 'mINP'], np.mean(scores, axis=0)))


def labelled(least):
    return st.lists(st.tuples(st.integers(least, 5), st.integers(1, 3)), max_size=25)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(queries=labelled(1), gallery=labelled(-1))
def test_a_market_folder_with_junk_and_distractors(tmp_path_factory, queries, gallery):
    root, rng = tmp_path_factory.mktemp('market'), np.random.default_rng(len(gallery))
    parts = {'query': [(1, 1), *queries], 'bounding_box_test': [(1, 2), (-1, 1), (0, 1), *gallery]}
    vectors = {}
    for folder, items in parts.items():
        (root / folder).mkdir()
        for at, (identity, camera) in enumerate(items):
            path = root / folder / f'{identity}_c{camera}s1_{at}_00.jpg'
            path.touch()
            vector = rng.standard_normal(5) + identity / 3
            vectors[str(path)] = vector * rng.uniform(1, 9)
            items[at] = identity, camera, vector / np.linalg.norm(vector)
    dataset = ReIDDataset(data_root=root, split='test')
    rows = [dataset[index] for index in range(len(dataset))]
    metrics = evaluate([{**row, 'embedding': vectors[row['img_path']]} for row in rows])
    assert metrics == pytest.approx(market_protocol(*parts.values()), abs=1e-6)


def on_a_line(places, identities, **columns):
    return [
        {'embedding': np.array([x]), 'gt_label': identity, **{n: c[at] for n, c in columns.items()}}
        for at, (x, identity) in enumerate(zip(places, identities))
    ]


def test_without_a_query_split_each_image_queries_the_others():
    # The first two find each other 2nd and 1st. The last two have no match, and are skipped.
    metrics = evaluate(on_a_line([0, 3, -1, 50], [5, 5, 6, 7]), distance='euclidean', ranks=[1, 2])
    assert metrics == {'rank1': 0.5, 'rank2': 1.0, 'mAP': 0.75, 'mINP': 0.75}


def test_one_camera_works_once_cameras_are_switched_off():
    rows = on_a_line([1, 2, -1], [0, 0, 1], camera=[3, 3, 3])
    with pytest.raises(DataError, match=r'own camera.*use_cameras=False'):
        evaluate(rows)
    assert evaluate(rows, use_cameras=False)['mAP'] == 1


@pytest.mark.parametrize(
    ('columns', 'reason'),
    [
        ({}, 'only one image'),
        ({'is_query': [1, 0], 'is_gallery': [0, 1]}, 'not in the gallery'),
        ({'is_query': [0, 0]}, "0 queries and 2 gallery images. Use split='test'"),
    ],
)
def test_no_valid_query_says_why(columns, reason):
    with pytest.raises(DataError, match=reason):
        evaluate(on_a_line([1, 2], [0, 1], **columns))


def test_another_kind_of_prediction_is_refused():
    with pytest.raises(ConfigError, match='Use ReIDModel'):
        evaluate([{'pred_score': 1, 'gt_label': 0}])


@pytest.mark.parametrize('each_is_both', [False, True])
def test_reranked_figures_agree_with_the_slow_way_and_leave_the_plain_ones(
    each_is_both, monkeypatch
):
    monkeypatch.setattr(ranking, 'BLOCK_SCORES', 2000)
    points, ids = people(3)
    cameras, is_query = np.arange(len(ids)) % 3, (np.arange(len(ids)) < 30) | each_is_both
    in_gallery = ~is_query | each_is_both
    rows = [
        dict(embedding=point, gt_label=i, camera=c, is_query=q, is_gallery=g)
        for point, i, c, q, g in zip(points, ids, cameras, is_query, in_gallery)
    ]
    distances, expected = slow_distances(points, 8, 3, 0.2)[0], []
    for query in np.flatnonzero(is_query):
        counted = in_gallery & ((ids != ids[query]) | (cameras != cameras[query]))
        right, far = ids[counted] == ids[query], distances[query, counted]
        if right.any():
            expected.append([right[far.argmin()], average_precision_score(right, -far)])
    metrics = evaluate(rows, rerank=dict(k1=8, k2=3, plain_weight=0.2))
    reranked = [metrics.pop('rank1_reranked'), metrics.pop('mAP_reranked')]
    assert reranked == pytest.approx(np.mean(expected, 0))
    assert metrics == evaluate(rows) and metrics['mAP'] < reranked[1]


def test_every_figure_has_bounds_and_rank1_stays_first_for_save_best():
    rows = [dict(embedding=point, gt_label=i) for point, i in zip(*people(0))]
    metrics = evaluate(rows, rerank=True, intervals=True)
    names = ['rank1', 'rank5', 'rank10', 'mAP', 'mINP', 'rank1_reranked', 'mAP_reranked']
    assert list(metrics)[:7] == names and len(metrics) == 21
    for name in names:
        assert 0 < metrics[f'{name}_low'] < metrics[name] <= metrics[f'{name}_high'] <= 1


@pytest.mark.parametrize(
    ('rerank', 'message'), [(dict(k=3), 'k1'), ('yes', 'True, False'), (dict(k2=0), 'k2')]
)
def test_bad_reranking_settings_are_refused_before_training(rerank, message):
    with pytest.raises(ConfigError, match=message):
        ReIDMetric(rerank=rerank)


@pytest.mark.parametrize('value', [np.nan, np.inf])
def test_embeddings_that_are_not_finite_are_refused(value):
    with pytest.raises(DataError, match=r'1 of 3 samples.*"embedding".*diverged'):
        evaluate(on_a_line([1, value, 2], [0, 0, 1]))


@pytest.mark.parametrize('distance', ['cosine', 'euclidean'])
def test_the_naming_trade_is_what_a_threshold_would_do(distance):
    points, ids = people(5)
    rows, cameras = np.arange(len(ids)), np.arange(len(ids)) % 4
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    apart = np.linalg.norm(points[:, None] - points, axis=2)
    scores = unit @ unit.T if distance == 'cosine' else -apart
    trade = naming_trade(
        distance_lines(points[:40], points, distance), ids, cameras, rows[:40], rows
    )
    for rate in (0, 0.05, 0.5):
        threshold, share = trade.at(rate)
        named, accepted = [], []
        for query in range(40):
            others = ids != ids[query]
            best = np.where(others | (cameras != cameras[query]), scores[query], -99).argmax()
            named.append(ids[best] == ids[query] and scores[query, best] > threshold + 1e-5)
            accepted.append(scores[query, others].max() > threshold + 1e-5)
        assert (np.mean(named), np.mean(accepted)) == (share, rate)


def at_angles(*rows):
    """Predictions from (degrees, identity, further columns)."""
    return [
        dict(
            embedding=np.array([np.cos(a := np.radians(degrees)), np.sin(a)]), gt_label=label, **own
        )
        for degrees, label, own in rows
    ]


def test_a_query_never_matches_its_own_encounter():
    results = at_angles(
        (0, 1, dict(encounter='a', is_gallery=False)),
        (1, 1, dict(encounter='a', is_query=False)),
        (5, 2, dict(encounter='a', is_query=False)),
        (40, 1, dict(encounter='b', is_query=False)),
    )
    metric = ReIDMetric(rerank=dict(k1=2, k2=1), intervals=False)
    scores = metric.compute_metrics(results)
    assert (scores['rank1'], scores['mAP'], scores['mAP_reranked']) == (0, 0.5, 0.5)
    assert metric.compute_metrics([row | {'encounter': ''} for row in results])['rank1'] == 1


def test_a_tracklet_is_ranked_by_its_mean_embedding():
    query, match, other = (dict(tracklet=name, is_query=name == 'q') for name in 'qmo')
    results = at_angles((-40, 1, query), (40, 1, query), (0, 1, match), (-41, 2, other))
    assert ReIDMetric(intervals=False).compute_metrics(results)['mAP'] == 1
    results = at_angles((0, 1, query), (-9, 1, match), (99, 1, match), (20, 2, other))
    assert ReIDMetric(intervals=False).compute_metrics(results)['mAP'] == 0.5


def test_an_encounter_is_one_query_among_the_identities():
    points, ids = people(5)
    points = points + np.random.default_rng(0).normal(size=points.shape) * points.std()
    sightings = np.arange(len(ids)) // 2 % 3
    rows = [dict(embedding=p, gt_label=i, encounter=s) for p, i, s in zip(points, ids, sightings)]
    found = ReIDMetric().compute_metrics(rows)
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    ranks = []
    for identity, sighting in set(zip(ids, sightings)):
        own = (ids == identity) & (sightings == sighting)
        means = {n: (unit[own] @ unit[~own & (ids == n)].T).max(1).mean() for n in set(ids[~own])}
        if identity in means:
            ranks.append(sum(mean >= means[identity] for mean in means.values()))
    assert 0.1 < found['rank1_encounter'] == np.mean(np.array(ranks) == 1) < 0.95
    assert found['rank5_encounter'] == np.mean(np.array(ranks) <= 5)
