import os
import subprocess

import pytest
import torch
from mmengine.runner import Runner

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.engine import StreamRunner, load_config, load_model
from mmdata_ext.errors import ConfigError, DataError
from tests.support import (
    ROOT,
    command,
    environment,
    free_port,
    mmdata,
    read_metrics,
    run,
    write_identities,
)


@pytest.fixture(scope='module')
def trained(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp('trained')
    assert mmdata('train', config, '--work-dir', folder) == 0
    return folder


def test_a_run_leaves_metrics_curves_and_few_checkpoints(trained):
    assert read_metrics(trained).keys() >= {'rank1', 'mAP', 'mINP'}
    assert sorted(path.name for path in trained.glob('iter_*')) == ['iter_20.pth', 'iter_21.pth']
    assert len(list(trained.glob('best_mAP_*.pth'))) == 1
    assert list(trained.rglob('events.out.tfevents*'))
    assert not list(trained.glob('.*.tmp'))


@pytest.mark.parametrize('ranks', [0, 2, 3])
@pytest.mark.slow
def test_metrics_do_not_depend_on_the_number_of_processes(config, trained, tmp_path, ranks):
    no_training_data = 'train_dataloader.dataset.data_root=/nowhere'
    arguments = [config, trained / 'iter_21.pth', '--work-dir', tmp_path]
    run(ROOT / 'tools' / 'test.py', *arguments, '--cfg-options', no_training_data, ranks=ranks)
    assert read_metrics(tmp_path) == read_metrics(trained)


@pytest.mark.slow
def test_two_nodes_with_separate_folders_train_and_resume(config, tmp_path):
    def job(*more):
        port, nodes = free_port(), []
        for node in range(2):
            folder = tmp_path / f'node{node}'
            folder.mkdir(exist_ok=True)
            launch = [
                '-m',
                'torch.distributed.run',
                '--nnodes=2',
                f'--node_rank={node}',
                '--master_addr=127.0.0.1',
                f'--master_port={port}',
            ]
            arguments = command(*launch, ROOT / 'tools' / 'train.py', config, *more)
            env = environment({'MMDATA_CACHE': str(folder / 'cache')})
            nodes.append(subprocess.Popen(arguments, cwd=folder, env=env))
        try:
            assert [node.wait(timeout=300) for node in nodes] == [0, 0]
        finally:
            for node in nodes:
                node.terminate()

    job()
    work = tmp_path / 'node0' / 'work_dirs' / 'tiny'
    first = read_metrics(work)
    for name in ('iter_21.pth', 'metrics.json'):
        (work / name).unlink()
    job('--resume')
    assert read_metrics(work) == first
    assert not list((tmp_path / 'node1').rglob('*.pth'))


@pytest.mark.slow
def test_a_job_starts_from_open_mpis_variables(config, trained, tmp_path):
    arguments = [config, trained / 'iter_21.pth', '--work-dir', tmp_path, '--launcher', 'mpi']
    port, ranks = str(free_port()), []
    for rank in '01':
        numbers = dict(RANK=rank, LOCAL_RANK=rank, SIZE='2', LOCAL_SIZE='2')
        env = {f'OMPI_COMM_WORLD_{name}': number for name, number in numbers.items()}
        code = 'import os, mmdata_ext.cli as c; c.main(); print("local", os.environ["LOCAL_RANK"])'
        env = environment({**env, 'MASTER_PORT': port})
        job = command('-c', code, 'test', *arguments)
        ranks.append(subprocess.Popen(job, env=env, stdout=subprocess.PIPE, text=True))
    try:
        ends = [rank.communicate(timeout=300)[0].splitlines()[-1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert ends == ['local 0', 'local 1']
    assert read_metrics(tmp_path) == read_metrics(trained)


@pytest.mark.parametrize(('version', 'warns'), [('2.9.1+cpu', True), ('2.10.0', False)])
def test_a_torch_with_an_unsafe_loader_is_pointed_out(trained, monkeypatch, log, version, warns):
    monkeypatch.setattr(torch, '__version__', version)
    load_checkpoint(trained / 'iter_21.pth')
    assert ('CVE-2026-24747' in log.text) == warns


def test_the_stock_runner_and_dataloader_work(config, tmp_path):
    cfg = load_config(config, options={'model.num_classes': 9, 'train_cfg.max_epochs': 1})
    cfg.work_dir = str(tmp_path)
    cfg.train_dataloader.update(batch_size=1, sampler=dict(type='DefaultSampler'))
    cfg.val_dataloader.sampler = dict(type='DefaultSampler', shuffle=False)
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert runner.iter == 54
    assert runner.message_hub.get_scalar('val/mAP').current() > 0.5
    assert (
        mmdata(
            'test',
            config,
            tmp_path / 'iter_54.pth',
            '--work-dir',
            tmp_path,
            '--cfg-options',
            'model.num_classes=9',
        )
        == 0
    )


def test_a_concatenation_is_evaluated_by_our_runner_and_refused_by_the_stock_one(config, tmp_path):
    cfg = load_config(config, options={'work_dir': str(tmp_path), 'model.num_classes': 9})
    together = StreamRunner.from_cfg(cfg).val()
    parts = [dict(cfg.val_dataloader.dataset, split=split) for split in ('query', 'gallery')]
    cfg.val_dataloader.dataset = dict(type='ConcatDataset', datasets=parts)
    cfg.val_dataloader.sampler = dict(type='DefaultSampler', shuffle=False)
    with pytest.raises(ConfigError, match='stock DataLoader'):
        Runner.from_cfg(cfg).val()
    assert StreamRunner.from_cfg(cfg).val() == together


def test_validating_alone_works_with_save_best(config, trained, tmp_path):
    cfg = load_config(
        config, options={'work_dir': str(tmp_path), 'load_from': str(trained / 'iter_21.pth')}
    )
    assert StreamRunner.from_cfg(cfg).val() == read_metrics(trained)


def test_amp_trains_in_another_precision(config, trained, tmp_path):
    assert mmdata('train', config, '--work-dir', tmp_path, '--amp') == 0
    mixed, full = (
        next(load_model(load_config(config), f / 'iter_21.pth').parameters())
        for f in (tmp_path, trained)
    )
    assert mixed.isfinite().all() and not torch.equal(mixed, full)


def test_skipped_images_are_counted(config, tmp_path):
    data = write_identities(tmp_path / 'data')
    for image in data.glob('*/1.png'):
        image.write_bytes(b'')
    options = [
        f'{loader}_dataloader.dataset.{change}'
        for loader in ('train', 'val')
        for change in ('skip_broken=True', 'pipeline.0.type=LoadImages')
    ]
    assert (
        mmdata(
            'train', config, '--work-dir', tmp_path, '--data-root', data, '--cfg-options', *options
        )
        == 0
    )
    assert read_metrics(tmp_path)['skipped_in_evaluation'] == 3
    assert read_metrics(tmp_path)['skipped_in_training'] >= 27


@pytest.mark.parametrize('person', ['person01', 'person11'])
@pytest.mark.slow
def test_a_file_that_one_rank_cannot_read_stops_all_plainly(config, tmp_path, person):
    for broken in write_identities(tmp_path / 'data').glob(f'{person}/0.png'):
        broken.write_bytes(b'')
    loading = [f'{s}_dataloader.dataset.pipeline.0.type=LoadImages' for s in ('train', 'val')]
    flags = ['--work-dir', tmp_path, '--data-root', tmp_path / 'data', '--cfg-options', *loading]
    stopped = run(ROOT / 'tools/train.py', config, *flags, ranks=2, check=False)
    assert stopped.returncode and str(broken) in stopped.stderr
    assert 'Connection' not in stopped.stderr


def test_credentials_are_in_no_file_of_the_work_folder(config, tmp_path, capsys):
    secret = 'made-up-secret'
    option = f'train_dataloader.dataset.backend_args.secret={secret}'
    assert mmdata('train', config, '--work-dir', tmp_path, '--cfg-options', option) == 0
    files = [path.read_bytes() for path in tmp_path.rglob('*') if path.is_file()]
    assert b'backend_args' in (tmp_path / 'tiny.py').read_bytes()
    assert secret not in capsys.readouterr().out and secret.encode() not in b''.join(files)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / 'ran'),)

    class Lookup:
        def __reduce__(self):
            return getattr, (torch.Tensor, 'numpy')

    for content in (Payload(), Lookup()):
        torch.save({'state_dict': content}, tmp_path / 'bad.pth')
        with pytest.raises(DataError, match='could run code'):
            load_checkpoint(tmp_path / 'bad.pth')
    assert not (tmp_path / 'ran').exists()


def test_a_newer_format_is_refused(tmp_path):
    torch.save({'meta': {'mmdata_ext': {'version': 3}}}, tmp_path / 'new.pth')
    with pytest.raises(DataError, match='Upgrade'):
        load_checkpoint(tmp_path / 'new.pth')


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['train', 'reid_triplets'], 'Did you mean "reid_triplet"'),
        (['train', 'reid_triplet', '--data-root', 'no where'], 'no where'),
        (['train', 'reid_triplet', '--data-root', ''], 'is empty'),
        (['train', 'reid_triplet', '--cfg-options', 'load=1'], 'already copied'),
        (['train', None, '--cfg-options', 'train_cgf.max_epochs=1'], 'Did you mean "train_cfg"'),
        (['train', None, '--cfg-options', 'train_cfg.max_epoch=1'], 'max_epoch'),
        (
            ['train', None, '--cfg-options', 'train_cfg.max_iters=1'],
            'both max_epochs and max_iters',
        ),
        (
            ['train', None, '--cfg-options', 'train_dataloader.datset.split=a'],
            'Did you mean "dataset"',
        ),
        (
            ['train', None, '--cfg-options', 'train_dataloader.num_worker=1'],
            'Did you mean "num_workers"',
        ),
        (
            ['train', None, '--cfg-options', 'train_dataloader.batch_size=3'],
            'Leave the batch size out',
        ),
        (['train', None, '--cfg-options', 'model.type=ReIDModle'], 'ReIDModle is not in'),
        (['train', None, '--launcher', 'pytorch'], 'needs torchrun'),
        (['train', None, '--launcher', 'mpi'], 'needs Open MPI'),
        (['train', None, '--cfg-options', 'train_cfg.max_epochs=0'], 'tiny.py: param_scheduler'),
        (['train', None, '--cfg-options', 'train_cfg.max_epochs=-1'], 'tiny.py: train_cfg.max_e'),
        (['train', None, '--cfg-options', 'train_cfg.val_interval=0'], 'val_interval cannot be 0'),
        (['train', None, '--cfg-options', 'optim_wrapper=None'], 'has no optim_wrapper'),
        (['test', None, 'gone.pth'], 'gone.pth does not exist'),
        (['test', None], 'holds no checkpoint'),
    ],
)
def test_a_mistake_prints_one_message(config, tmp_path, capsys, arguments, message):
    assert mmdata(*(config if a is None else a for a in arguments), '--work-dir', tmp_path) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert 'Traceback' not in printed


def test_a_checkpoint_of_another_model_is_refused(config, trained, tmp_path, capsys):
    assert (
        mmdata(
            'test',
            config,
            trained,
            '--work-dir',
            tmp_path,
            '--cfg-options',
            'model.backbone.type=ConvNet',
        )
        == 1
    )
    assert 'does not fit' in capsys.readouterr().err
