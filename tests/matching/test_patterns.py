import cv2
import numpy as np
import pytest

from mmdata_ext.matching.keypoints import (
    KeypointSettings,
    find_keypoints,
    to_pattern,
    usual_cosines,
)
from mmdata_ext.matching.patterns import POINTS, WIDTH, match, matched_points, pattern_scores
from mmdata_ext.models.heads.pattern_head import fit_probe

UPRIGHT, EVERYWHERE = KeypointSettings('gray', 5, True), np.ones((4, 4), np.float32)


def texture(seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(200, 200)), (0, 0), 3)
    return np.repeat((128 + 900 * noise).clip(0, 255).astype(np.uint8)[..., None], 3, 2)


def patterns_of(images, settings=UPRIGHT):
    everyone = [*images, *map(texture, range(100, 108))]
    found = [find_keypoints(image, (200, 200), EVERYWHERE, settings) for image in everyone]
    sift = np.concatenate([own.sift for own in found])
    axes = np.linalg.eigh(np.cov(sift.T))[1][:, -WIDTH:]
    patterns = np.stack([to_pattern(own, sift.mean(0), axes) for own in found])
    for pattern in patterns:
        pattern['usual'] = usual_cosines(pattern, patterns['descriptor'][-8:])
    return patterns[: len(images)]


def test_the_matched_points_are_where_a_known_shift_puts_them():
    query, moved = patterns_of([texture(0), np.roll(texture(0), (16, -24), (0, 1))])
    points = matched_points(query, moved)
    shift = np.median(points[:, 1] - points[:, 0], axis=0) * 200
    assert len(points) > 150 and shift == pytest.approx((-24, 16), abs=1.5)


def test_the_same_parts_in_another_order_fail_the_geometry():
    query, other = patterns_of([texture(0), texture(0)])
    whole = match(query, other)[2]
    other['place'] = np.random.default_rng(0).permutation(other['place'])
    assert match(query, other)[2] < whole / 10


@pytest.mark.parametrize('upright', [True, False])
def test_only_turned_descriptors_find_a_turned_animal(upright):
    images = [texture(0), np.rot90(texture(0)).copy(), texture(1)]
    query, *others = patterns_of(images, UPRIGHT._replace(upright=upright))
    turned, stranger = (match(query, other)[2] for other in others)
    assert (turned > 5 * max(stranger, 1)) != upright


def test_a_pair_scores_the_same_in_any_gallery_and_a_blank_matches_nothing():
    patterns = patterns_of([texture(0), np.roll(texture(0), 9, 0), texture(1), texture(0) * 0])
    scores = pattern_scores(patterns, patterns[0], np.zeros(4))
    assert scores[1] == pattern_scores(patterns[1:2], patterns[0], np.zeros(1))[0] > 0.9
    assert scores[2] < 0.5 and not pattern_scores(patterns, patterns[3], np.zeros(4)).any()


@pytest.mark.parametrize('shape', [(1, 1), (5000, 3), (3, 5000)])
@pytest.mark.parametrize('likeness', [-EVERYWHERE, np.eye(12, dtype='f4') - 0.9])
def test_any_shape_and_mask_give_all_the_points(shape, likeness):
    found = find_keypoints(texture(0), shape, likeness, UPRIGHT)
    assert found.sift.shape == (POINTS, 128) and 0 <= found.shares.min() < found.shares.max() < 1


def test_the_probe_finds_an_animal_that_is_off_the_middle():
    random, truth = np.random.default_rng(0), np.zeros((60, 12, 12), bool)
    for mask, (top, left) in zip(truth, random.integers(0, 7, (60, 2))):
        mask[top : top + 6, left : left + 6] = True
    maps = (random.normal(size=(*truth.shape, 16)) / 4 + truth[..., None] * 0.4).astype('f4')
    probe = fit_probe(maps)
    assert np.mean((maps @ probe[:-1] + probe[-1] > 0) == truth) > 0.98
