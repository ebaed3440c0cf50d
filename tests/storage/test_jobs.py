"""Whole jobs on the real dogs, from every kind of storage."""

import json
import re
import subprocess

import numpy as np
import pytest
import torch

from benchmarks.bucket import KEY, SECRET, Proxy, client_environment
from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.datasets import ReIDDataset
from tests.storage.files import PIPELINE, archived, assert_same_data
from tests.storage.test_other_formats import WRITERS, write_set
from tests.support import command, environment, free_port, mmdata, write_identities

CONFIG = """
backend_args = {backend_args}
load = [dict(type='LoadImages'), dict(type='ResizeImages', height=32, width=16)]
dataset = dict(type='ReIDDataset', data_root='none', backend_args=backend_args)
train_dataloader = dict(
    num_workers=2,
    shuffle_window={window},
    dataset=dict(
        **dataset,
        split='train',
        triplet_sampler=dict(num_ids=4, ins_per_id=4),
        pipeline=[*load, dict(type='RandomFlipImages'), dict(type='PackBatch')],
    ),
)
test_dataloader = dict(
    batch_size=16, dataset=dict(**dataset, split='test', pipeline=[*load, dict(type='PackBatch')])
)
test_evaluator, test_cfg = dict(type='ReIDMetric'), dict()
model = dict(
    type='ReIDModel',
    data_preprocessor=dict(type='ImagePreprocessor', mean=114, std=58),
    backbone=dict(type='ConvNet', widths=(4, 8), pools=(2, 2), grid=(2, 1), embedding=8),
    num_classes='auto',
    triplet=dict(margin=0.3),
)
train_cfg = {train_cfg}
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.01, momentum=0.9))
default_scope, randomness = 'mmdata_ext', dict(seed=0)
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=100))
"""


def write_config(folder, backend_args=None, window=None, train_cfg=None):
    train_cfg = train_cfg or dict(by_epoch=False, max_iters=2)
    (folder / 'job.py').write_text(CONFIG.format(**locals()))
    return folder / 'job.py'


def test_commands_work_on_a_bucket_and_leave_no_credentials(tmp_path, upload, monkeypatch, capfd):
    url, work = upload(archived(write_identities(tmp_path / 'people', 8, 4), 'zip')), tmp_path / 'w'
    monkeypatch.delenv('AWS_ACCESS_KEY_ID')
    monkeypatch.delenv('AWS_SECRET_ACCESS_KEY')
    monkeypatch.chdir(tmp_path)
    config = write_config(tmp_path, dict(key=KEY, secret=SECRET))
    signed = url.replace('://', f'://{KEY}:{SECRET}@')
    assert mmdata('train', config, '--data-root', signed, '--work-dir', work) == 0
    assert mmdata('test', config, '--data-root', signed, '--work-dir', work, '--report') == 0
    assert mmdata('check', config, '--data-root', signed) == 0
    assert mmdata('browse', config, '--data-root', signed, '--out', work / 'batch.png') == 0
    assert mmdata('embed', work, signed, '--out', work / 'embeddings.npz') == 0
    written = b''.join(path.read_bytes() for path in work.rglob('*') if path.is_file())
    printed = ''.join(capfd.readouterr()).encode()
    assert url.encode() in written
    for secret in (KEY, SECRET):
        assert secret.encode() not in written + printed
    assert not list(tmp_path.glob('s3*'))


@pytest.mark.parametrize('write', WRITERS)
def test_commands_work_on_other_formats(tmp_path, write):
    config, work = write_config(tmp_path), tmp_path / 'work'
    root = ['--data-root', write_set(tmp_path / 'set', write, labels=np.arange(36) // 4)]
    assert mmdata('check', root[1], '--task', 'reid', '--save') == 0
    assert mmdata('check', config, *root) == 0
    assert mmdata('browse', config, *root, '--out', tmp_path / 'batch.png') == 0
    assert mmdata('train', config, *root, '--work-dir', work) == 0
    assert mmdata('test', config, *root, '--work-dir', work, '--report') == 0
    assert 'mAP' in json.loads((work / 'metrics.json').read_text())


@pytest.fixture(scope='module')
def dogs(real_data, tmp_path_factory):
    """The folder, and its shards beside it."""
    folder = tmp_path_factory.mktemp('dogs') / 'dogs'
    folder.symlink_to(real_data / 'dogs')
    assert mmdata('pack', folder, '--out', folder.with_name('shards')) == 0
    return folder


@pytest.mark.slow
def test_a_run_moves_between_five_storages_and_ends_as_an_unbroken_one(
    dogs, upload, proxy, tmp_path
):
    shards = dogs.with_name('shards')
    roots = [dogs, archived(dogs, 'zip'), archived(dogs, 'tar'), upload(dogs), shards]
    roots.append(upload(shards))
    proxy.fault = lambda number, line: {3: '503', 10: 'drop', 17: 'cut'}.get(number % 20)
    for split in ('train', 'test'):
        first, *others = (ReIDDataset(data_root=r, split=split, pipeline=PIPELINE) for r in roots)
        for other in others:
            assert_same_data(first, other, steps=10)

    def train(root, steps, work, *flags):
        flags += ('--cfg-options', f'train_cfg.max_iters={steps}')
        assert mmdata('train', config, '--data-root', root, '--work-dir', work, *flags) == 0
        return load_checkpoint(work / f'iter_{steps}.pth')['state_dict']

    config = write_config(tmp_path)
    for number, root in enumerate(roots, 1):
        moved = train(root, 3 * number, tmp_path / 'moved', *['--resume'] * (number > 1))
    whole = train(dogs, 3 * len(roots), tmp_path / 'whole')
    torch.testing.assert_close(dict(moved), dict(whole), rtol=0, atol=0)


@pytest.fixture
def nodes(s3, tmp_path):
    """Starts a job on two torchrun nodes, each with a cache and a proxy of its own."""
    proxies = [Proxy(s3[0].port) for _ in range(2)]

    def run(*args, cache_limit='1G'):
        port, jobs = free_port(), []
        for rank, proxy in enumerate(proxies):
            torchrun = ['-m', 'torch.distributed.run', '--nnodes=2', f'--node_rank={rank}']
            torchrun += ['--master_addr=127.0.0.1', f'--master_port={port}']
            own = {'MMDATA_CACHE': str(tmp_path / f'{rank}'), 'MMDATA_CACHE_LIMIT': cache_limit}
            with (tmp_path / f'{rank}.log').open('w') as log:
                job = subprocess.Popen(
                    command(*torchrun, '-m', 'mmdata_ext', *args, '--work-dir', tmp_path / 'work'),
                    env=environment(client_environment(proxy.endpoint) | own),
                    stdout=log,
                    stderr=log,
                )
            jobs.append(job)
        try:
            codes = [job.wait(900) for job in jobs]
        finally:
            for job in jobs:
                job.terminate()
        return codes, [(tmp_path / f'{rank}.log').read_text() for rank in range(2)]

    yield proxies, run
    for proxy in proxies:
        proxy.close()


@pytest.mark.slow
def test_two_nodes_with_small_caches_fetch_each_shard_about_once(dogs, upload, nodes, tmp_path):
    proxies, run = nodes
    shards = tmp_path / 'small'
    assert mmdata('pack', dogs, '--out', shards, '--shard-size', 0.3) == 0
    size = sum(path.stat().st_size for path in shards.glob('train-*'))
    config = write_config(tmp_path, window=3, train_cfg=dict(by_epoch=True, max_epochs=1))
    codes, logs = run('train', config, '--data-root', upload(shards), cache_limit=f'{size // 4}B')
    assert codes == [0, 0], logs
    print('Fetched, as a share of the training set:', [proxy.sent / size for proxy in proxies])
    for rank, proxy in enumerate(proxies):
        assert 0.5 * size < proxy.sent <= 1.2 * size
        assert len(proxy.requests) < 921 / 4
        assert sum(p.stat().st_size for p in tmp_path.glob(f'{rank}/remote/[!.]*')) <= size / 4
    assert not any('list-type' in line for line in proxies[1].requests)


@pytest.mark.slow
def test_a_bucket_that_is_down_for_one_node_stops_both(dogs, upload, nodes, tmp_path):
    proxies, run = nodes
    proxies[1].fault = lambda number, line: '503' if re.search(r'\.tar$', line) else None
    url = upload(dogs.with_name('shards'))
    codes, logs = run('train', write_config(tmp_path), '--data-root', url)
    assert all(codes)
    for log in logs:
        assert f'error: Cannot reach {url}/train-' in log, log
