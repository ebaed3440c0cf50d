"""A gloo thread that outlives its group can abort or hang the exit, but only when it is late."""

import pytest

from tests.engine.jobs import TRAIN, ranks_that_end_their_threads
from tests.support import ROOT, write_identities


@pytest.mark.slow
@pytest.mark.slow
def test_our_commands_leave_no_gloo_thread_to_race_the_exit(config, tmp_path):
    for command in (TRAIN, ROOT / 'tools/test.py'):
        assert ranks_that_end_their_threads(command, config, '--work-dir', tmp_path) == 2


@pytest.mark.slow
@pytest.mark.slow
def test_the_plain_loop_leaves_no_gloo_thread_to_race_the_exit(tmp_path):
    data = write_identities(tmp_path / 'data', 16, 6)
    assert ranks_that_end_their_threads(ROOT / 'examples/torch_loop.py', tmp_path, data) == 2
