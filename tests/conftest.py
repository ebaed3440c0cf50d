import importlib.util
import os
from pathlib import Path

import pytest
import torch
from mmengine.logging import MMLogger

from mmdata_ext.keys import seed_globals

collect_ignore = [] if importlib.util.find_spec('mmpretrain') else ['interop']

torch.set_num_threads(1)


@pytest.fixture(scope='session', autouse=True)
def private_environment(tmp_path_factory):
    """A cache of the tests' own, and a dead loopback mirror in place of the public hosts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('MMDATA_CACHE', str(tmp_path_factory.mktemp('cache')))
        patch.setenv('MMDATA_MIRROR', 'http://127.0.0.1:9')
        yield


@pytest.fixture(autouse=True)
def seeded():
    seed_globals(0)


@pytest.fixture
def log(caplog):
    """``caplog`` for MMEngine's current logger, which does not propagate."""
    logger = MMLogger.get_current_instance()
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.fixture(scope='session')
def real_data():
    folder = os.environ.get('MMDATA_TEST_DATA')
    if not folder:
        pytest.skip('set MMDATA_TEST_DATA to a folder of the real data sets')
    return Path(folder)
