from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from mmdata_ext.core.buffers import reused_empty

SHAPE = (4, 2, 70_001)


def test_memory_that_nothing_refers_to_is_used_again():
    first = reused_empty(SHAPE, np.float32)
    assert (first.shape, first.dtype, first.flags.carray) == (SHAPE, np.float32, True)
    first[:] = 7
    del first
    distraction = np.zeros(SHAPE, np.float32)
    distraction[:] = 1
    assert (reused_empty(SHAPE, np.float32) == 7).all()
    assert reused_empty((5, 2, 70_001), np.float32).shape == (5, 2, 70_001)


@pytest.mark.parametrize(
    'keep',
    [
        lambda array: array,
        lambda array: array[1, 0, ::2][5:],
        lambda array: torch.from_numpy(array)[2].flatten(),
        lambda array: torch.from_dlpack(array),
        lambda array: memoryview(array[3]),
    ],
)
def test_whatever_is_kept_of_an_array_is_never_overwritten(keep):
    array = reused_empty(SHAPE, np.float32)
    array[:] = 3
    kept = keep(array)
    del array
    for other in [reused_empty(SHAPE, np.float32) for _ in range(10)]:
        other[:] = 0
    assert (np.asarray(kept) == 3).all()


def test_threads_never_share_memory():
    def fill(value):
        array = reused_empty(SHAPE, np.float32)
        array[:] = value
        return array.min(), array.max()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fill, range(100))) == [(value, value) for value in range(100)]
