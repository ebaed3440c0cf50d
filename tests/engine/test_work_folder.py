import shutil

import pytest

from mmdata_ext.engine import work_folder
from tests.engine.jobs import TRAIN, stopped_at, train
from tests.support import mmdata, run, write_identities


def results_in(folder):
    files = [*folder.glob('*.pth'), folder / 'metrics.json', folder / 'tiny.py']
    return {path.name: path.read_bytes() for path in files}


@pytest.mark.slow
def test_a_second_run_moves_the_first_aside(config, whole, tmp_path, capsys):
    folder = shutil.copytree(whole, tmp_path / 'run')
    (folder / 'notes.txt').write_text('mine')
    other = write_identities(tmp_path / 'other', 13)
    flags = [config, '--work-dir', folder, '--data-root', other]
    killed = run(TRAIN, *flags, env={'KILL_AT_STEP': '6'}, check=False)
    (earlier,) = (folder / 'earlier').iterdir()
    assert f'earlier run to {earlier}' in killed.stdout
    assert results_in(earlier) == results_in(whole)
    assert (folder / 'notes.txt').exists() and not (folder / 'metrics.json').exists()

    assert mmdata('test', *flags) == 0
    assert f'only 5 of its 21 steps. The run before it is in {earlier}' in capsys.readouterr().out
    assert mmdata('test', config, earlier, '--work-dir', tmp_path) == 0


def test_a_run_may_start_from_the_weights_that_it_displaces(config, whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / 'run')
    assert train(folder / 'tiny.py', folder, '--cfg-options', f'load_from={folder}/iter_5.pth') == 0
    assert results_in(next(folder.glob('earlier/*'))) == results_in(whole)


def test_a_run_that_cannot_start_displaces_nothing(config, whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / 'run')
    assert train(config, folder, '--cfg-options', 'load_from=gone.pth') == 1
    assert results_in(folder) == results_in(whole)


def test_resuming_another_run_into_a_folder_moves_its_own_aside(config, whole, tmp_path):
    assert train(config, tmp_path, '--seed', 1) == 0
    before = results_in(tmp_path)
    assert train(config, tmp_path, '--resume', whole / 'iter_15.pth') == 0
    assert results_in(next(tmp_path.glob('earlier/*'))) == before


def test_checkpoints_in_another_out_dir_are_moved_aside_too(config, tmp_path):
    options = [f'default_hooks.checkpoint.out_dir={tmp_path}/out', 'train_cfg.max_epochs=1']
    for _ in range(2):
        assert train(config, tmp_path / 'run', '--cfg-options', *options) == 0
    assert len(list(tmp_path.glob('out/run/**/iter_7.pth'))) == 2


def test_a_folder_in_use_is_refused_untouched(config, whole, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(work_folder, 'PATIENCE_SECONDS', 0.1)
    folder = shutil.copytree(whole, tmp_path / 'run')
    with work_folder.occupying(folder):
        assert train(config, folder, '--seed', 1) == 1
    assert f'Another run is training in {folder}' in capsys.readouterr().err
    assert results_in(folder) == results_in(whole)


def test_what_a_killed_save_left_is_cleared(config, whole, tmp_path):
    folder = stopped_at(20, whole, tmp_path / 'run')
    (folder / '.iter_3.pth.tmp').write_bytes(b'half')
    assert train(config, folder, '--resume') == 0
    assert not list(folder.glob('.*.tmp')) and not (folder / 'earlier').exists()


def test_resuming_from_an_earlier_checkpoint_keeps_the_later_ones(config, whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / 'run')
    faster = '--cfg-options', 'optim_wrapper.optimizer.lr=0.1'
    assert train(config, folder, '--resume', folder / 'iter_10.pth', *faster) == 0
    moved = results_in(next(folder.glob('earlier/*')))
    assert {'iter_15.pth', 'iter_20.pth', 'iter_21.pth'} <= moved.keys()
    assert moved.items() <= results_in(whole).items() and 'iter_5.pth' not in moved


@pytest.mark.parametrize('name', ['tiny.py', 'metrics.json', 'dataset_spec.json'])
def test_a_users_file_in_the_work_folder_is_refused(config, tmp_path, name, capsys):
    own = shutil.copy(config, tmp_path / name)
    for given in {config, own if name == 'tiny.py' else config}:
        assert train(given, tmp_path) == 1 and 'would be lost' in capsys.readouterr().err
    assert own.read_bytes() == config.read_bytes() and not list(tmp_path.glob('*.pth'))


def test_a_run_from_its_own_edited_config_leaves_that_alone(whole, tmp_path):
    own = shutil.copytree(whole, tmp_path / 'run') / 'tiny.py'
    own.write_text(text := f'# my notes\n{own.read_text()}')
    for flags in (['--resume'], []):
        assert train(own, own.parent, *flags) == 0 and own.read_text() == text
