"""A run gives one model on any number of processes. Under torchrun, this file is their worker."""

import datetime
import sys
import time
from pathlib import Path

import pytest
import torch

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.core.ranks import from_rank_zero
from mmdata_ext.engine import StreamRunner, load_config
from mmdata_ext.engine.distributed import detect_launcher
from tests.support import run, write_identities

SAMPLER = 'train_dataloader.dataset.triplet_sampler'
SHORT = {'train_cfg.max_iters': 3}
ROWS = {**SHORT, SAMPLER: None, 'train_dataloader.global_batch_size': 24}
CASES = {
    'triplets': {'train_cfg.max_iters': 20, 'model.backbone.dropout': 0.2},
    'fewer identities than processes': {**SHORT, f'{SAMPLER}.num_ids': 2},
    'global_batch_size': ROWS,
    'sync_bn': {**ROWS, 'train_dataloader.global_batch_size': None, 'sync_bn': 'torch'},
    'turned off': {**SHORT, 'sync_bn': False},
}


def train_all(folder, ranks):
    torch.set_default_dtype(torch.float64)
    for name, options in CASES.items():
        each = {'train_dataloader.batch_size': 24 // ranks} if name == 'sync_bn' else {}
        cfg = load_config('reid_triplet', folder / 'people', {**options, **each})
        cfg.update(work_dir=str(folder / f'{ranks}/{name}'), launcher=detect_launcher())
        cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
        cfg.train_dataloader.num_workers = 0
        cfg.train_dataloader.dataset.pipeline[1].update(height=32, width=16)
        cfg.model.backbone.grid = (2, 1)
        StreamRunner.from_cfg(cfg).train()


@pytest.fixture(scope='module')
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp('same')
    write_identities(folder / 'people', identities=16)
    run(__file__, folder, 1)
    run(__file__, folder, 3, ranks=3)
    return folder


def assert_three_match_one(runs, name):
    one, three = (load_checkpoint(*runs.glob(f'{n}/{name}/*.pth'))['state_dict'] for n in (1, 3))
    assert one.keys() == three.keys()
    largest = max((one[key] - three[key]).abs().max() for key in one)
    assert largest > 1e-3 if name == 'turned off' else largest < 1e-8, name


@pytest.mark.slow
@pytest.mark.parametrize('name', CASES)
def test_three_processes_end_with_the_weights_of_one(runs, name):
    assert_three_match_one(runs, name)


@pytest.mark.slow
def test_work_on_rank_zero_may_outlast_the_jobs_timeout():
    assert run(__file__, ranks=2).stdout.count('waited') == 2


if __name__ == '__main__':
    if sys.argv[1:]:
        train_all(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        torch.distributed.init_process_group('gloo')
        from_rank_zero(list)
        torch.distributed.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=1))
        print(from_rank_zero(lambda: time.sleep(3) or 'waited'))
        from_rank_zero(list)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
