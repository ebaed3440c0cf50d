import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.evaluation import rank_queries, ranking


def obvious(query, gallery, query_ids, gallery_ids, query_cameras, gallery_cameras, distance):
    """(AP, INP, first match) for each query, by sorting the gallery as the protocol says."""
    answers = []
    for vector, identity, camera in zip(query.astype(float), query_ids, query_cameras):
        items = []
        for other, other_id, other_camera in zip(
            gallery.astype(float), gallery_ids, gallery_cameras
        ):
            if other_id == identity and other_camera == camera and camera >= 0:
                continue
            cosine = distance == 'cosine'
            far = -vector @ other / np.linalg.norm(other) if cosine else sum((vector - other) ** 2)
            items.append((far, other_id == identity))
        ranks = [rank for rank, (_, match) in enumerate(sorted(items), 1) if match]
        precisions = [found / rank for found, rank in enumerate(ranks, 1)]
        answers.append(
            (np.mean(precisions), precisions[-1], ranks[0]) if ranks else (np.nan, np.nan, 0)
        )
    return np.array(answers).T


def assert_scores(scores, expected):
    found = [scores.average_precision, scores.inverse_negative_penalty, scores.first_match]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    sizes=st.tuples(st.integers(1, 8), st.integers(1, 60)),
    identities=st.integers(1, 9),
    cameras=st.integers(0, 3),
    distance=st.sampled_from(['cosine', 'euclidean']),
)
def test_agrees_with_sorting_the_gallery(seed, sizes, identities, cameras, distance):
    rng = np.random.default_rng(seed)
    # Small whole numbers make many exact ties. Identity 0 is a distractor: no query has it.
    draw = rng.standard_normal if distance == 'cosine' else lambda shape: rng.integers(-1, 2, shape)
    arguments = (
        *(draw((size, 4)).astype(np.float32) for size in sizes),
        rng.integers(1, identities + 2, sizes[0]) * -(10**12),
        rng.integers(0, identities + 1, sizes[1]) * -(10**12),
        *(rng.integers(-1, cameras, size) for size in sizes),
    )
    assert_scores(rank_queries(*arguments, distance=distance), obvious(*arguments, distance))


def test_blocks_and_crowded_identities_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    query, gallery = rng.standard_normal((700, 8)), rng.standard_normal((9000, 8))
    query_ids, gallery_ids = rng.integers(0, 30, 700), rng.integers(0, 30, 9000)
    gallery_ids[:2000] = 0
    assert len(query) > 2 * ranking.BLOCK_SCORES / (9000 + 20 * 2000)
    scores = rank_queries(query, gallery, query_ids, gallery_ids)
    gallery /= np.linalg.norm(gallery, axis=1, keepdims=True)
    for row in [*range(0, 700, 23), *np.flatnonzero(query_ids == 0)[:3]]:
        expected = average_precision_score(gallery_ids == query_ids[row], gallery @ query[row])
        assert scores.average_precision[row] == pytest.approx(expected, abs=1e-6)


def test_the_counting_used_on_a_gpu_agrees_with_the_cpus():
    generator = torch.Generator().manual_seed(0)
    wrong = torch.randint(0, 20, (9, 300), generator=generator).float()
    matches = torch.randint(0, 22, (9, 5), generator=generator).float().sort(descending=True).values
    expected = (wrong[:, None] >= matches[:, :, None]).sum(2).numpy()
    np.testing.assert_array_equal(ranking._count_at_once(wrong, matches), expected)
    np.testing.assert_array_equal(ranking._count_row_by_row(wrong, matches), expected)


@pytest.mark.parametrize('value', [0, 1])
@pytest.mark.parametrize('gallery_ids', [[7, 7, 1, 2], [1, 2, 7, 7]])
def test_a_collapsed_model_gets_the_worst_score_in_any_order(value, gallery_ids):
    scores = rank_queries(np.full((1, 4), value), np.full((4, 4), value), [7], gallery_ids)
    assert_scores(scores, [[(1 / 3 + 2 / 4) / 2], [2 / 4], [3]])


def test_bookkeeping_stays_small_when_every_item_is_a_match():
    embeddings = np.random.default_rng(0).standard_normal((2500, 2), np.float32)
    tracemalloc.start()
    scores = rank_queries(embeddings, embeddings, np.zeros(2500), np.zeros(2500), device='cpu')
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scores.average_precision == 1).all()
    assert peak < 2500 * 2500 * 8


def test_bad_input_is_refused():
    good = np.ones((2, 3))
    with pytest.raises(DataError, match='1 of the 2 gallery embeddings are NaN'):
        rank_queries(good, good * [[1], [np.nan]], [0, 1], [0, 1])
    with pytest.raises(ConfigError, match='3 features and the gallery has 2'):
        rank_queries(good, good[:, :2], [0, 1], [0, 1])
    with pytest.raises(ConfigError, match='gallery_ids must have 2 entries'):
        rank_queries(good, good, [0, 1], [0])
    with pytest.raises(ConfigError, match='both query_cameras and gallery_cameras'):
        rank_queries(good, good, [0, 1], [0, 1], [0, 0])
