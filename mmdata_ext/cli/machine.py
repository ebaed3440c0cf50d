"""Keep torch's threads from fighting the machine's other work, and each other."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

# By default a thread that waits spins for milliseconds, and so keeps the core from the thread that
# it waits for. These spin just long enough to bridge the gap between two operations.
_SHORT_WAITS = {'GOMP_SPINCOUNT': '1000', 'KMP_BLOCKTIME': '1'}


@contextlib.contextmanager
def sharing_the_machine() -> Iterator[None]:
    """Import torch inside this. What the user has set stays, as does a torch that is running."""
    if 'torch' in sys.modules:
        yield
        return
    if not os.environ.keys() & {'OMP_WAIT_POLICY', *_SHORT_WAITS}:
        os.environ.update(_SHORT_WAITS)
    yield
    import torch

    from ..core.threads import usable_cores

    is_set = os.environ.keys() & {'OMP_NUM_THREADS', 'MKL_NUM_THREADS'}
    if not is_set and usable_cores() < torch.get_num_threads():  # torch overlooks a CPU quota
        torch.set_num_threads(usable_cores())
