import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.logging import MMLogger
from PIL import Image

from mmdata_ext.inference import Embedder
from mmdata_ext.keys import seed_globals
from tests.support import SCRIPT, mmdata, write_identities

collect_ignore = [] if importlib.util.find_spec('mmpretrain') else ['interop']

torch.set_num_threads(1)
if not os.environ.get('MMDATA_TEST_CUDA'):  # the tests start several ranks, and compare exactly
    os.environ['CUDA_VISIBLE_DEVICES'] = '-1'


@pytest.fixture(scope='session', autouse=True)
def private_environment(tmp_path_factory):
    """A cache of the tests' own, and a dead loopback mirror in place of the public hosts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('MMDATA_CACHE', str(tmp_path_factory.mktemp('cache')))
        patch.setenv('MMDATA_MIRROR', 'http://127.0.0.1:9')
        patch.setenv('AWS_ENDPOINT_URL', 'http://127.0.0.1:9')
        patch.setenv('AWS_EC2_METADATA_DISABLED', 'true')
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


@pytest.fixture(scope='session')
def trained(tmp_path_factory):
    """The folder ``people`` and the work folder ``run``, with its report."""
    root = tmp_path_factory.mktemp('trained')
    people = write_identities(root / 'people')
    noise = np.random.default_rng(1)
    for number, folder in enumerate(sorted(people.iterdir())):
        (folder / '0.png').rename(folder / f'{SCRIPT}.png')
        Image.fromarray(noise.integers(0, 256, (32, 16, 3), np.uint8)).save(folder / '5.png')
        folder.rename(people / f'=1+{number} <b>x')
    common = ['reid_triplet', '--data-root', people, '--work-dir', root / 'run']
    assert mmdata('train', *common, '--cfg-options', 'train_cfg.max_iters=4') == 0
    assert mmdata('test', *common, '--report') == 0
    return root


@pytest.fixture(scope='session')
def embedder(trained):
    return Embedder(trained / 'run', 'reid_triplet', batch_size=7)
