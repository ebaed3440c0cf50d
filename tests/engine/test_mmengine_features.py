"""Every hook, optimizer wrapper and scheduler that MMEngine registers resumes, or is refused."""

import json
import pickle

import pytest
import torch
from mmengine import registry

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.engine import StreamRunner, load_config
from mmdata_ext.engine.loops import STREAM_LOOPS
from mmdata_ext.errors import ConfigError
from tests.engine.jobs import assert_same_end, stopped_at, train
from tests.support import ROOT, mmdata, run

HOOKS = {
    'CheckpointHook': None,
    'DistSamplerSeedHook': None,
    'IterTimerHook': None,
    'LoggerHook': None,
    'ParamSchedulerHook': None,
    'RuntimeInfoHook': None,
    'EarlyStoppingHook': dict(monitor='mAP'),
    'EMAHook': dict(momentum=0.3),
    'EmptyCacheHook': dict(after_iter=True),
    'ProfilerHook': dict(by_epoch=False, profile_times=2),
    'SyncBuffersHook': {},
}
REFUSED = {
    'NaiveVisualizationHook': 'form that MMEngine no longer has',
    'NPUProfilerHook': 'torch_npu',
    'AmpOptimWrapper': 'needs a GPU, and --amp',
    'ApexOptimWrapper': 'package apex',
    'ColossalAIOptimWrapper': 'FlexibleRunner',
    'DeepSpeedOptimWrapper': 'FlexibleRunner',
}
SCHEDULERS = {
    'Step': dict(step_size=4, gamma=0.5, by_epoch=False),
    'MultiStep': dict(milestones=[1, 2], gamma=0.5),
    'Constant': dict(end=12, by_epoch=False),
    'Exponential': dict(gamma=0.9, by_epoch=False),
    'CosineAnnealing': dict(T_max=3, convert_to_iter_based=True),
    'Linear': dict(end=15, by_epoch=False),
    'Poly': dict(by_epoch=False),
    'OneCycle': dict(eta_max=0.1, by_epoch=False),
    'CosineRestart': dict(periods=[8, 13], restart_weights=[1, 0.5], eta_min=0, by_epoch=False),
    'ReduceOnPlateau': dict(monitor='mAP', rule='greater', patience=0, threshold=9),
}


def theirs(holder):
    kinds = holder.module_dict.items()
    return {name for name, kind in kinds if kind.__module__.startswith('mmengine.')}


def job(config, folder, **changes):
    cfg = load_config(config)
    cfg.default_hooks.checkpoint.update(max_keep_ckpts=-1, save_best=None)
    cfg.update(work_dir=str(folder), **changes)
    return StreamRunner.from_cfg(cfg)


def assert_resumes(config, folder, **changes):
    job(config, folder / 'a', **changes).train()
    job(config, stopped_at(10, folder / 'a', folder / 'b'), resume=True, **changes).train()
    assert_same_end(folder / 'a', folder / 'b')


def test_these_tests_name_all_that_mmengine_registers():
    named = {*HOOKS, *REFUSED, 'PrepareTTAHook', 'OptimWrapper'}
    assert theirs(registry.HOOKS) | theirs(registry.OPTIM_WRAPPERS) <= named
    assert theirs(registry.LOOPS) == {kind.__name__ for kind in STREAM_LOOPS}


def test_the_hooks_resume(config, tmp_path):
    hooks = [dict(type=name, **own) for name, own in HOOKS.items() if own is not None]
    assert_resumes(config, tmp_path, custom_hooks=hooks)


@pytest.mark.slow
@pytest.mark.parametrize('name', sorted(theirs(registry.PARAM_SCHEDULERS)))
def test_a_scheduler_resumes(config, tmp_path, name):
    kind = name.removesuffix('LR').removesuffix('Momentum').removesuffix('ParamScheduler')
    scheduler = dict(type=name, **SCHEDULERS[kind])
    if name.endswith('ParamScheduler'):
        scheduler['param_name'] = 'lr'
    assert_resumes(config, tmp_path, param_scheduler=scheduler)


@pytest.mark.parametrize(('name', 'reason'), REFUSED.items())
def test_what_cannot_work_is_refused_with_the_reason(config, tmp_path, name, reason):
    part = dict(type=name)
    changes = dict(custom_hooks=[part]) if 'Hook' in name else dict(optim_wrapper=part)
    with pytest.raises(ConfigError, match=f'{name} cannot be used: .*{reason}'):
        job(config, tmp_path, **changes)


def test_early_stopping_saves_its_last_step_and_resumes_its_patience(config, tmp_path):
    changes = dict(
        custom_hooks=[dict(type='EarlyStoppingHook', monitor='mAP', patience=2, min_delta=9)],
        train_cfg=dict(by_epoch=True, max_epochs=9),
    )
    job(config, tmp_path / 'a', **changes).train()
    for step in (15, 21):
        folder = stopped_at(step, tmp_path / 'a', tmp_path / str(step))
        (runner := job(config, folder, resume=True, **changes)).train()
        assert runner.iter == 21
        assert_same_end(tmp_path / 'a', folder)
    rarely = dict(checkpoint=dict(type='CheckpointHook', interval=100, by_epoch=True))
    job(config, tmp_path / 'rarely', default_hooks=rarely, **changes).train()
    assert load_checkpoint(tmp_path / 'rarely/epoch_3.pth')['meta']['iter'] == 21


def test_the_rate_is_scaled_by_the_global_batch_and_resumes(config, tmp_path, capsys):
    assert train(config, tmp_path / 'a', '--auto-scale-lr') == 1
    assert 'base_batch_size' in capsys.readouterr().err
    base = '--cfg-options', 'auto_scale_lr.base_batch_size=32'
    assert train(config, tmp_path / 'a', '--auto-scale-lr', *base) == 0
    [group] = load_checkpoint(tmp_path / 'a/iter_21.pth')['optimizer']['param_groups']
    assert group['initial_lr'] == 0.01 * 8 / 32
    assert_resumes(config, tmp_path / 'more', auto_scale_lr=dict(enable=True, base_batch_size=32))


@pytest.mark.parametrize('ranks', [0, pytest.param(2, marks=pytest.mark.slow)])
def test_out_saves_each_prediction_in_order(config, whole, tmp_path, ranks):
    arguments = config, whole, '--work-dir', tmp_path, '--out', tmp_path / 'p.pkl'
    if ranks:
        run(ROOT / 'tools/test.py', *arguments, ranks=ranks)
    else:
        assert mmdata('test', *arguments) == 0
    rows = pickle.loads((tmp_path / 'p.pkl').read_bytes())
    assert [row['sample_idx'] for row in rows] == list(range(18))
    features, ids = (
        torch.tensor([row[key].tolist() if key == 'embedding' else row[key] for row in rows])
        for key in ('embedding', 'gt_label')
    )
    nearest = (features @ features.T).fill_diagonal_(-1).argmax(1)
    rank1 = json.loads((tmp_path / 'metrics.json').read_text())['rank1']
    assert (ids[nearest] == ids).double().mean() == pytest.approx(rank1)
