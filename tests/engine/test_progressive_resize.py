from types import SimpleNamespace

import pytest
import torch

from benchmarks.progressive_resize import ProgressiveResizeHook
from mmdata_ext.errors import ConfigError


@pytest.mark.parametrize(('steps', 'heights'), [(6, [8, 8, 12, 12, 16, 16]), (1, [16])])
def test_images_grow_to_their_full_size(steps, heights):
    hook = ProgressiveResizeHook((0.5, 0.75, 1))
    for step, height in enumerate(heights):
        batch = {'inputs': torch.full((2, 3, 16, 8), 7, dtype=torch.uint8)}
        hook.before_train_iter(SimpleNamespace(iter=step, max_iters=steps), step, batch)
        assert batch['inputs'].equal(torch.full((2, 3, height, height // 2), 7))


def test_a_run_must_end_at_full_size():
    with pytest.raises(ConfigError, match='rise to 1'):
        ProgressiveResizeHook((0.5, 0.75))
