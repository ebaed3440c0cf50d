import itertools
import json

import pytest

from mmdata_ext import Stream
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import StreamLoader
from tests.stream.parts import Rows
from tests.support import ROOT


def loader(workers=0, seed=0, size=18, **options):
    return StreamLoader(Stream(Rows(x=range(size)), 4, seed), workers, **options)


def steps_of(batches, seed=0):
    """Which step each batch is, by its noise."""
    stream = loader(seed=seed).stream
    known = {stream[step]['noise'][0]: step for step in range(30)}
    return [known[batch['noise'][0]] for batch in batches]


def restored(old, **options):
    new = loader(**options)
    new.load_state_dict(json.loads(json.dumps(old.state_dict())))
    return new


@pytest.mark.parametrize('workers', [0, 2])
@pytest.mark.parametrize('taken', range(6))
def test_the_state_counts_the_batches_handed_out(workers, taken):
    old = loader(workers, seed=7)
    list(old)
    assert steps_of(itertools.islice(old, taken), 7) == list(range(5, 5 + taken))
    new = restored(restored(old), workers=2 - workers)
    assert new.step == 5 + taken
    assert steps_of(new, 7) == list(range(5 + taken, 10))
    assert steps_of(new, 7) == list(range(10, 15))


def test_an_iterator_that_is_never_read_skips_nothing():
    data = loader()
    iter(data), iter(data)
    reading = iter(data)
    assert steps_of([next(reading)]) == [0]
    iter(data)
    assert steps_of([next(reading)]) == [1]
    new = restored(data)
    iter(new)
    assert steps_of(new) == [2, 3, 4]


def test_a_pass_that_is_broken_off_is_followed_by_the_next_epoch():
    data = loader()
    assert steps_of([next(iter(data)), next(iter(data))]) == [0, 5]


def test_a_loop_may_name_the_epoch():
    data = loader()
    data.sampler.set_epoch(3)
    assert steps_of(itertools.islice(data, 2)) == [15, 16]
    for epoch, expected in ((3, [17, 18, 19]), (4, [20, 21, 22, 23, 24])):
        new = restored(data)
        new.set_epoch(epoch)
        assert steps_of(new) == expected
    data.set_epoch(3)
    assert steps_of(data) == [15, 16, 17, 18, 19]


def test_endless_batches_go_on_from_a_state():
    data = loader(2)
    assert steps_of(itertools.islice(data.batches(3), 4)) == [3, 4, 5, 6]
    assert steps_of(itertools.islice(restored(data).batches(), 4)) == [7, 8, 9, 10]
    assert steps_of(itertools.islice(restored(data).batches(0), 2)) == [0, 1]
    assert steps_of(restored(data)) == [7, 8, 9]


def test_a_pass_over_given_steps_resumes_and_repeats():
    data = loader(steps=range(1, 5, 2))
    next(iter(data))
    new = restored(data, steps=range(1, 5, 2))
    assert (steps_of(new), steps_of(new)) == ([3], [1, 3])


def test_a_stored_state_still_loads():
    data = loader()
    data.load_state_dict(json.loads((ROOT / 'tests/stored/v1/loader_state.json').read_text()))
    assert steps_of(data, seed=7) == [7, 8, 9]


def test_the_state_of_other_data_or_another_loader_is_refused():
    with pytest.raises(ConfigError, match='the number of samples was 18 and is now 19'):
        restored(loader(), size=19)
    for state in ({}, {'_num_yielded': 3}):
        with pytest.raises(ConfigError, match='not the state of a StreamLoader'):
            loader().load_state_dict(state)
