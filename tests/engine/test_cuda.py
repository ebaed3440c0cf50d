"""CUDA gives what the CPU gives. These run where there is a GPU and MMDATA_TEST_CUDA is set."""

import sys

import numpy as np
import pytest
import torch

from tests.engine import test_same_model
from tests.engine.jobs import TRAIN, assert_same_end
from tests.support import ROOT, read_metrics, run, write_identities

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason='needs a GPU')

ON_THE_CPU = {'CUDA_VISIBLE_DEVICES': '-1'}
# NCCL lets ranks share a GPU if it takes them to be on different machines.
ON_ONE_GPU = [
    *('--no-python', 'sh', '-c'),
    'NCCL_HOSTID=rank$RANK NCCL_SOCKET_IFNAME=lo LOCAL_RANK=0 exec "$0" "$@"',
    sys.executable,
]


def train(work_dir, *arguments, launch=(), **options):
    return run(*launch, TRAIN, 'reid_triplet', '--work-dir', work_dir, *arguments, **options)


@pytest.mark.parametrize('how', ['plain', 'amp', 'two ranks with amp'])
def test_a_model_learns_and_scores_as_it_does_on_the_cpu(tmp_path, how):
    job = dict(launch=ON_ONE_GPU, ranks=2) if 'ranks' in how else {}
    steps = '--cfg-options', 'train_cfg.max_iters=150'
    log = train(tmp_path / 'run', *['--amp'] * ('amp' in how), *steps, **job).stdout
    assert torch.cuda.get_device_name() in log
    assert read_metrics(tmp_path / 'run')['mAP'] > 0.4  # untrained, it is 0.1
    test = ROOT / 'tools/test.py', 'reid_triplet', tmp_path / 'run'
    run(*test, '--work-dir', tmp_path, env=ON_THE_CPU)
    assert read_metrics(tmp_path)['mAP'] == pytest.approx(
        read_metrics(tmp_path / 'run')['mAP'], abs=2e-3
    )


@pytest.mark.parametrize('amp', [[], ['--amp']])
def test_a_deterministic_run_resumes_bit_for_bit(tmp_path, amp):
    settings = '--cfg-options', 'train_cfg.max_iters=20', 'randomness.deterministic=True'
    settings += ('default_hooks.checkpoint.interval=10', 'model.backbone.dropout=0.2')
    train(tmp_path / 'whole', *amp, *settings)
    train(tmp_path / 'rest', *amp, '--resume', tmp_path / 'whole/iter_10.pth', *settings)
    assert_same_end(tmp_path / 'whole', tmp_path / 'rest', 'iter_20.pth')


def test_three_ranks_on_nccl_end_with_the_weights_of_one(tmp_path):
    write_identities(tmp_path / 'people', identities=16)
    run(test_same_model.__file__, tmp_path, 1)
    run(*ON_ONE_GPU, test_same_model.__file__, tmp_path, 3, ranks=3)
    for name in test_same_model.CASES:
        test_same_model.assert_three_match_one(tmp_path, name)


def test_more_ranks_than_gpus_are_refused(tmp_path):
    done = train(tmp_path, ranks=torch.cuda.device_count() + 1, check=False)
    assert done.returncode
    assert 'Each process needs a GPU of its own' in done.stderr


def test_an_export_gives_the_embeddings_of_the_gpu(tmp_path):
    people = write_identities(tmp_path / 'people')
    train(tmp_path / 'run', '--data-root', people, '--cfg-options', 'train_cfg.max_iters=20')
    run('-m', 'mmdata_ext', 'export', tmp_path / 'run', '--out', tmp_path / 'run.onnx')
    features = []
    for model in ('run', 'run.onnx'):
        run('-m', 'mmdata_ext', 'embed', tmp_path / model, people, '--out', tmp_path / 'all.npz')
        features.append(np.load(tmp_path / 'all.npz')['features'])
    assert (features[0] * features[1]).sum(1).min() > 0.9999
