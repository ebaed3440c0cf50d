import json

import pytest
from PIL import Image

from mmdata_ext.codecs.checkpoints import load_checkpoint
from tests.engine.jobs import TRAIN, assert_same_end, stopped_at, train
from tests.support import run, write_identities

BY_STEP = [
    'train_cfg.by_epoch=False',
    'train_cfg.max_epochs=None',
    'train_cfg.max_iters=21',
    'train_cfg.val_interval=7',
]


@pytest.mark.slow
@pytest.mark.parametrize('ranks', [0, 2])
def test_a_killed_run_resumes_bit_equal(config, tmp_path, ranks):
    options = ['--cfg-options', 'train_dataloader.num_workers=1'] if ranks else []
    run(TRAIN, config, '--work-dir', tmp_path / 'whole', ranks=ranks)
    killed = run(
        TRAIN,
        config,
        '--work-dir',
        tmp_path / 'a',
        ranks=ranks,
        env={'KILL_AT_STEP': '12'},
        check=False,
    )
    assert killed.returncode and not (tmp_path / 'a' / 'metrics.json').exists()
    moved = (tmp_path / 'a').rename(tmp_path / 'b')
    resumed = run(TRAIN, config, '--work-dir', moved, '--resume', *options, ranks=ranks)
    assert 'Resuming at step 10' in resumed.stdout
    assert_same_end(tmp_path / 'whole', moved)
    assert len(list(moved.glob('best_*'))) == 1


@pytest.mark.parametrize(
    ('options', 'step'),
    [
        ([], 7),
        ([], 21),
        (BY_STEP, 10),
        (['optim_wrapper.accumulative_counts=3'], 9),
        (['randomness.seed=None'], 4),
    ],
)
def test_resuming_is_exact(config, tmp_path, options, step):
    every_step = [
        'default_hooks.checkpoint.interval=1',
        'default_hooks.checkpoint.max_keep_ckpts=-1',
    ]
    flags = ['--cfg-options', *every_step, 'default_hooks.checkpoint.save_best=None', *options]
    assert train(config, tmp_path / 'a', *flags) == 0
    assert train(config, stopped_at(step, tmp_path / 'a', tmp_path / 'b'), '--resume', *flags) == 0
    assert_same_end(tmp_path / 'a', tmp_path / 'b')


@pytest.mark.parametrize('cut', [True, False])
def test_a_damaged_checkpoint_is_passed_over(config, whole, tmp_path, capsys, cut):
    folder = stopped_at(5, whole, tmp_path / 'cut')
    content = (whole / 'iter_10.pth').read_bytes()
    weight = next(iter(load_checkpoint(whole / 'iter_10.pth')['state_dict'].values())).numpy()
    changed = content.replace(weight.tobytes(), (weight + 1).tobytes())
    (folder / 'iter_10.pth').write_bytes(content[:5000] if cut else changed)
    assert train(config, folder, '--resume') == 0
    assert 'iter_10.pth is cut short' in capsys.readouterr().out
    assert_same_end(whole, folder)


def test_resuming_a_copy_leaves_the_original_alone(config, whole, tmp_path):
    before = sorted(whole.glob('*.pth'))
    assert train(config, tmp_path, '--resume', whole / 'iter_10.pth') == 0
    assert sorted(whole.glob('*.pth')) == before
    assert_same_end(whole, tmp_path)


def test_a_longer_run_follows_its_own_schedule(config, whole, tmp_path):
    flags = [
        '--cfg-options',
        'train_cfg.max_epochs=5',
        'default_hooks.checkpoint.max_keep_ckpts=-1',
    ]
    assert train(config, tmp_path / 'a', *flags) == 0
    assert train(config, stopped_at(21, whole, tmp_path / 'b'), '--resume', *flags) == 0
    rates = [
        load_checkpoint(tmp_path / name / 'iter_25.pth')['optimizer']['param_groups'][0]['lr']
        for name in 'ab'
    ]
    assert rates[0] == rates[1] > 0


def test_changed_data_is_refused_but_moved_data_is_not(config, whole, tmp_path, capsys):
    folder = stopped_at(20, whole, tmp_path / 'run')
    assert (
        train(
            config,
            folder,
            '--resume',
            '--cfg-options',
            'train_dataloader.dataset.triplet_sampler.num_ids=2',
        )
        == 1
    )
    assert 'global batch size was 8 and is now 4' in capsys.readouterr().err
    assert (
        train(config, folder, '--resume', '--data-root', write_identities(tmp_path / 'more', 20))
        == 1
    )
    assert 'number of samples was 54 and is now 90' in capsys.readouterr().err
    assert (
        train(config, folder, '--resume', '--data-root', write_identities(tmp_path / 'same')) == 0
    )
    assert 0 < json.loads((folder / 'metrics.json').read_text())['mAP'] <= 1


def test_resume_true_with_load_from_resumes_that_file(config, whole, tmp_path, capsys):
    options = ['--cfg-options', 'resume=True', f'load_from={whole}/iter_10.pth']
    for folder in (tmp_path / 'empty', stopped_at(15, whole, tmp_path / 'further')):
        assert train(config, folder, *options) == 0
        assert 'Resuming at step 10' in capsys.readouterr().out
        assert_same_end(whole, folder)


def test_the_resume_flag_goes_on_with_a_fine_tuning_run(config, whole, tmp_path, capsys):
    flags = ['--resume', '--cfg-options', f'load_from={whole}/iter_10.pth']
    assert train(config, tmp_path, *flags) == 0
    assert 'starting at step 0' in capsys.readouterr().out
    (tmp_path / 'iter_21.pth').unlink()
    assert train(config, tmp_path, *flags) == 0
    assert 'Resuming at step 20' in capsys.readouterr().out


@pytest.mark.parametrize('replaced', [False, True])
def test_replaced_pictures_are_pointed_out(config, whole, tmp_path, capsys, replaced):
    data = write_identities(tmp_path / 'copy')
    if replaced:
        for person in data.iterdir():
            Image.open(person / '1.png').rotate(180).save(person / '1.png')
    assert (
        train(config, stopped_at(20, whole, tmp_path / 'a'), '--resume', '--data-root', data) == 0
    )
    assert ('replaced under the same names' in capsys.readouterr().out) == replaced
