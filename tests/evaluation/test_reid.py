import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.evaluation import ReIDMetric


def evaluate(rows, **options):
    metric = ReIDMetric(**options)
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
