"""Running the tiny job, and comparing its ends."""

import shutil

import torch

from mmdata_ext.codecs.checkpoints import load_checkpoint
from tests.support import ROOT, mmdata, run

TRAIN = ROOT / 'tools' / 'train.py'


def train(config, folder, *more):
    return mmdata('train', config, '--work-dir', folder, *more)


def ranks_that_end_their_threads(*script):
    done = run(ROOT / 'tests/engine/ends_its_threads.py', *script, ranks=2)
    return done.stdout.count('threads ended')


def assert_same_end(left, right, name='iter_21.pth'):
    weights = [load_checkpoint(folder / name)['state_dict'] for folder in (left, right)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert (left / 'metrics.json').read_text() == (right / 'metrics.json').read_text()


def stopped_at(step, source, folder):
    folder.mkdir()
    shutil.copy(source / f'iter_{step}.pth', folder)
    return folder
