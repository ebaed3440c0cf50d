import json
import shlex
import signal

import pytest

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.engine import StreamRunner, load_config
from mmdata_ext.engine.work_folder import write_metrics
from mmdata_ext.errors import TrainingError
from tests.engine.jobs import TRAIN, assert_same_end, train
from tests.support import mmdata, run

SPOILED = ['--cfg-options', 'model.backbone.type=SpoiledNet']


def assert_only_good_checkpoints(folder, steps):
    assert sorted(int(path.stem[5:]) for path in folder.glob('iter_*')) == steps
    for path in folder.glob('*.pth'):
        assert all(w.isfinite().all() for w in load_checkpoint(path)['state_dict'].values())
    assert not (folder / 'metrics.json').exists()


def test_a_nan_loss_stops_and_names_a_command_that_works(config, tmp_path, capsys):
    folder = tmp_path / 'my run'
    assert train(config, folder, '--seed', 3, *SPOILED, 'model.backbone.steps=[12]') == 1
    message, command = capsys.readouterr().err.splitlines()[-2:]
    assert 'loss is not finite at step 12' in message and f'{folder}/iter_10.pth' in message
    assert_only_good_checkpoints(folder, [7, 10])
    assert mmdata(*shlex.split(command)[1:], '--out', tmp_path / 'named.png') == 0
    assert mmdata('browse', config, '--step=12', '--seed=3', '--out', tmp_path / 'own.png') == 0
    assert (tmp_path / 'named.png').read_bytes() == (tmp_path / 'own.png').read_bytes()


def test_weights_that_a_finite_loss_spoiled_are_not_saved(config, tmp_path, capsys):
    options = ['model.backbone.steps=[9]', 'model.backbone.gradient=True']
    assert train(config, tmp_path, *SPOILED, *options) == 1
    assert 'is not finite at step 9' in capsys.readouterr().err
    assert_only_good_checkpoints(tmp_path, [5, 7])


@pytest.mark.slow
def test_a_nan_on_one_rank_stops_all(config, tmp_path):
    flags = ['--work-dir', tmp_path, *SPOILED, 'model.backbone.steps=[6]']
    stopped = run(TRAIN, config, *flags, ranks=2, check=False)
    assert stopped.returncode and 'loss is not finite at step 6' in stopped.stderr
    assert 'Connection closed' not in stopped.stderr
    assert_only_good_checkpoints(tmp_path, [5])


def toy_runner(config, folder, bad_steps=(), epochs=10):
    options = {
        'work_dir': str(folder),
        'model': dict(type='OverflowingModel', steps=list(bad_steps)),
        'optim_wrapper.type': 'ScalingWrapper',
        'train_cfg.max_epochs': epochs,
        'default_hooks.checkpoint': dict(type='CheckpointHook', interval=20),
    }
    unused = dict.fromkeys(('val_cfg', 'val_dataloader', 'val_evaluator'))
    return StreamRunner.from_cfg(load_config(config, options=options | unused))


def test_steps_that_a_gradient_scaler_skips_are_allowed_for_a_while(config, tmp_path):
    assert 0 < toy_runner(config, tmp_path / 'a', range(3, 8)).train().scale < 1
    with pytest.raises(TrainingError, match='at step 3 '):
        toy_runner(config, tmp_path / 'b', range(3, 70)).train()


def test_checkpoints_do_not_grow_with_the_run(config, tmp_path):
    toy_runner(config, tmp_path, epochs=40).train()
    early, late = ((tmp_path / f'epoch_{epoch}.pth').stat().st_size for epoch in (20, 40))
    assert late < early + 500


def test_metrics_that_are_not_finite_are_named_or_refused(tmp_path, log):
    write_metrics(tmp_path / 'metrics.json', {'top1': 0.5, 'auc': float('nan')})
    assert 'not finite: auc' in log.text
    with pytest.raises(TrainingError, match='No metric is finite'):
        write_metrics(tmp_path / 'metrics.json', {'sdr': float('nan')})
    assert json.loads((tmp_path / 'metrics.json').read_text()) == {'top1': 0.5}


@pytest.mark.parametrize(
    ('options', 'saved_step', 'last'),
    [
        ([], 13, 'iter_21.pth'),
        (['optim_wrapper.accumulative_counts=3'], 15, 'iter_21.pth'),
        (['default_hooks.checkpoint.by_epoch=True'], 13, 'epoch_3.pth'),
    ],
)
def test_sigterm_finishes_the_step_and_saves(
    config, tmp_path, monkeypatch, capsys, options, saved_step, last
):
    flags, handler = ['--cfg-options', 'log_level=INFO', *options], signal.getsignal(signal.SIGTERM)
    assert train(config, tmp_path / 'whole', *flags) == 0
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match='143'):
        patch.setenv('TERM_AT_STEP', '12')
        train(config, tmp_path / 'stopped', *flags)
    assert signal.getsignal(signal.SIGTERM) == handler
    assert train(config, tmp_path / 'stopped', '--resume', *flags) == 0
    assert f'Resuming at step {saved_step}' in capsys.readouterr().out
    assert_same_end(tmp_path / 'whole', tmp_path / 'stopped', last)


@pytest.mark.slow
def test_sigterm_to_one_rank_stops_all_at_one_step(config, tmp_path):
    flags = [config, '--work-dir', tmp_path]
    stopped = run(TRAIN, *flags, ranks=2, env={'TERM_AT_STEP': '2'}, check=False)
    assert 'Stopped by SIGTERM after step 3' in stopped.stdout
    assert 'Connection closed' not in stopped.stderr
    assert [path.name for path in tmp_path.glob('*.pth')] == ['iter_3.pth']
