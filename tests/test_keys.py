import random

import numpy as np
import pytest
import torch

from mmdata_ext import keys

KEYS = keys.spread(keys.make_key(0, 'test'), np.arange(20_000))


def test_spread_gives_the_published_splitmix64_sequence():
    assert keys.spread(1234567, np.arange(3)).tolist() == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]


def test_golden_values():
    """A change here changes every user's batches."""
    assert keys.make_key(0, 1, 'flip') == 1935590548011769555
    assert keys.fold(KEYS[:2], 'crop').tolist() == [9659467672491851004, 5035069782804023888]
    assert keys.fold(KEYS[:2], np.array([3, -1])).tolist() == [
        1768216083349140226,
        12364962033598740621,
    ]
    assert keys.uniform(KEYS[:1], 2).tolist() == [[0.3938608625205927, 0.6599244898101678]]
    assert keys.integers(KEYS[:6], 100).tolist() == [39, 0, 55, 71, 24, 1]
    assert keys.permutation(7, 8).tolist() == [1, 5, 7, 0, 4, 6, 3, 2]


def test_neighbouring_seeds_and_steps_do_not_collide():
    assert (
        len({keys.make_key(seed, step) for seed in range(-5, 95) for step in range(100)}) == 10**4
    )


def test_draws_are_uniform_and_uncorrelated():
    folded = [keys.uniform(keys.fold(KEYS, data)) for data in (0, 1, 'a')]
    draws = np.array([*keys.uniform(KEYS, 3).T, np.roll(keys.uniform(KEYS), 1), *folded])
    assert np.abs(np.corrcoef(draws) - np.eye(7)).max() < 0.03
    counts = np.bincount(keys.integers(KEYS, 10))
    assert len(counts) == 10 and np.abs(counts - 2000).max() < 170


def test_keys_are_left_alone():
    given = KEYS.copy()
    keys.fold(given, given), keys.uniform(given), keys.spread(1, given)
    assert np.array_equal(given, KEYS)


def test_borrowed_generators_are_seeded_then_restored():
    def draw():
        return np.random.rand(), random.random(), torch.rand(1).item()

    keys.seed_globals(2**40)
    expected = draw()
    keys.seed_globals(2**40)
    with keys.borrowed_globals():
        keys.seed_globals(2**41 + 1)
        assert all(a != b for a, b in zip(draw(), expected))
    assert draw() == expected


@pytest.mark.parametrize('size', [0, 1, 1999, 2000, 2048, 60_000])
def test_a_permutation_is_the_order_of_its_keys(size):
    expected = np.argsort(keys.spread(11, np.arange(size)))
    np.testing.assert_array_equal(keys.permutation(11, size), expected, strict=True)


def test_a_permutation_orders_keys_that_differ_only_in_their_lowest_bits():
    size = 2**23
    own = keys.spread(3, np.arange(size))[keys.permutation(3, size)]
    assert (np.diff(own >> np.uint64(24)) == 0).any()
    assert (own[1:] > own[:-1]).all()
