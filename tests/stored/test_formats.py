"""Files of each format version, written once from generated data. They must keep opening."""

import shutil
from pathlib import Path

import numpy as np
import torch

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.datasets import StemDataset
from mmdata_ext.engine import load_config, load_model
from mmdata_ext.inference import Embeddings
from tests.audio_support import sine
from tests.support import run, write_identities

V1 = Path(__file__).with_name('v1')


def test_a_checkpoint_gives_the_embedding_that_it_gave_when_written():
    model = load_model(load_config(str(V1 / 'job.py')), V1 / 'iter_2.pth').cpu()
    embedding = model(torch.linspace(-1, 1, 3 * 32 * 16).reshape(1, 3, 32, 16), mode='tensor')
    expected = torch.tensor([[0.212351, 0.920961, 0.317082, -0.078719]])
    torch.testing.assert_close(embedding, expected, atol=1e-5, rtol=0)


def test_a_checkpoint_resumes_to_the_weights_that_its_release_reached(tmp_path):
    write_identities(tmp_path / 'people')
    shutil.copy(V1 / 'iter_2.pth', tmp_path)
    flags = '--work-dir', '.', '--resume'
    done = run('-m', 'mmdata_ext', 'train', V1 / 'job.py', *flags, cwd=tmp_path)
    assert 'Resuming at step 2.' in done.stdout
    last = load_checkpoint(tmp_path / 'iter_4.pth')
    assert {int(state['step']) for state in last['optimizer']['state'].values()} == {4}
    released = {k: torch.tensor(v) for k, v in np.load(V1 / 'weights_at_step_4.npz').items()}
    # Another processor rounds differently. One other sample moves a weight by about 1e-2.
    torch.testing.assert_close(dict(last['state_dict']), released, atol=1e-5, rtol=0)


def test_a_pack_opens_at_its_true_level():
    item = StemDataset(V1 / 'packs', segment_seconds=0.1)[0]
    np.testing.assert_allclose(item['loud'], sine(440, 0.1, level=1.5), atol=1e-4)
    np.testing.assert_allclose(item['soft'], sine(110, 0.1), atol=1e-4)


def test_embeddings_open():
    stored = Embeddings.load(V1 / 'embeddings.npz')
    assert stored.paths == ['/photos/a.jpg', '/photos/é.jpg']
    assert stored.model == '0123456789abcdef0123'
    np.testing.assert_array_equal(stored.features, np.float32([[1, 0], [0.6, 0.8]]))
