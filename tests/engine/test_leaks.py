"""No score counts what a model has seen, and nothing is chosen on test data."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from mmdata_ext.codecs.checkpoints import load_checkpoint, run_record
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.engine import StreamRunner, load_config, load_model
from mmdata_ext.engine.checkpoints import find_checkpoint
from mmdata_ext.engine.specs import STAGES
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import Stream
from tests.support import mmdata, run

JOB = """
def data(split):
    steps = [dict(type='LoadImages'), dict(type='PackBatch')]
    return dict(batch_size=4, dataset=dict(type={0!r}, data_root='data', split=split,
                                           pipeline=steps))

train_dataloader, val_dataloader, test_dataloader = data('train'), data('val'), data('test')
del data
val_evaluator = test_evaluator = dict(type={1!r}, intervals=False)
model = dict(type={2!r}, num_classes='auto', backbone=dict(type='ConvNet', widths=(4,), pools=(2,)))
optim_wrapper = dict(optimizer=dict(type='Adam', lr=0.01))
train_cfg = dict(by_epoch=False, max_iters=2, val_interval=1)
val_cfg = test_cfg = dict()
randomness = dict(seed=0)
visualizer = dict(type='Visualizer')
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=1))
"""
SAVE_BEST = ['default_hooks.checkpoint.save_best=auto', 'default_hooks.checkpoint.rule=greater']
NAMES = [first + second for first in 'ABCD' for second in ('da', 'ko', 'li', 'mu', 'ro')]


@pytest.fixture(autouse=True)
def jobs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path('reid.py').write_text(JOB.format('ReIDDataset', 'ReIDMetric', 'ReIDModel'))
    Path('classes.py').write_text(
        JOB.format('ClassificationDataset', 'ClassificationMetric', 'Classifier')
    )


def draw(folder, names, images=4):
    """Noise that differs for every path."""
    for path in (Path(folder, str(name), f'{n}.png') for name in names for n in range(images)):
        path.parent.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(list(hashlib.md5(bytes(path)).digest()))
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(path)


def job(command, config, *options, flags=(), status=0):
    options = ['--cfg-options', *options] if options else []
    assert mmdata(command, config, '--work-dir', 'run', *flags, *options) == status
    return None if status else json.loads(Path('run/metrics.json').read_text())


def runner_of(config, **options):
    options = {key.replace('__', '.'): value for key, value in options.items()}
    return StreamRunner.from_cfg(load_config(config, options={'work_dir': 'run', **options}))


def names_in(loader):
    return set(loader.dataset.read_column('identity'))


def accuracy_on(paths, options=None):
    """From the model and a plain stream, with no runner."""
    cfg = load_config('classes.py', options=options)
    model = load_model(cfg, 'run').cpu()
    stream = Stream(cfg.test_dataloader.dataset, 1, shuffle=False)
    rows = zip(stream.dataset.read_column('img_path'), stream)
    answers = [model.test_step(batch)[0] for path, batch in rows if path in paths]
    assert len(answers) == len(paths)
    return {
        'accuracy': np.mean([a['pred_label'] == a['gt_label'] for a in answers]),
        'nll': np.mean([-np.log(a['pred_score'][a['gt_label']]) for a in answers]),
    }


@pytest.mark.parametrize('stage', ['train', 'val', 'test'])
@pytest.mark.parametrize('argument', [dict(test_share=0.5), dict(fold=(1, 3))])
def test_an_argument_on_one_loader_reaches_all(stage, argument):
    draw('data', NAMES)
    runner = runner_of(
        'reid.py', **{f'{stage}_dataloader__dataset__{k}': argument[k] for k in argument}
    )
    for split in ('train', 'test'):
        alone = ReIDDataset(data_root='data', split=split, **argument)
        assert names_in(getattr(runner, f'{split}_dataloader')) == {*alone.read_column('identity')}
    assert not names_in(runner.train_dataloader) & names_in(runner.test_dataloader)


def test_groups_and_layout_reach_into_wrappers():
    for site in 'pqrstu':
        draw(f'data/{site}', [site + name for name in NAMES[:3]])
    cfg = load_config('reid.py', options={'work_dir': 'run'})
    inner = dict(cfg.train_dataloader.dataset, layout='{site}/{identity}/*', group_by='site')
    repeated = dict(type='RepeatDataset', times=2, dataset=inner)
    cfg.train_dataloader.dataset = dict(type='MixedDataset', datasets=[repeated])
    runner = StreamRunner.from_cfg(cfg)
    trained = set(runner.train_dataloader.dataset.datasets[0].dataset.read_column('group'))
    tested = set(runner.test_dataloader.dataset.read_column('group'))
    assert trained | tested == set('pqrstu') and not trained & tested


def test_a_group_that_the_datas_own_split_shares_is_left_out():
    for split, patients in dict(train='abc', test='cde').items():
        for patient in patients:
            draw(f'data/{split}/{patient}', ['ill', 'well'], 2)
    layout = "train_dataloader.dataset.layout='{split}/{patient}/{label}/*'"
    scores = job('train', 'classes.py', layout, 'train_dataloader.dataset.group_by=patient')
    every = [str(path) for path in Path('data/test').rglob('*.png')]
    options = {'test_dataloader.dataset.layout': '{split}/{patient}/{label}/*'}
    assert (scores['left_out_identities'], scores['left_out_samples']) == (1, 4)
    unseen = accuracy_on([path for path in every if '/c/' not in path], options)
    assert scores['nll'] == pytest.approx(unseen['nll'])
    assert scores['as_given/nll'] == pytest.approx(accuracy_on(every, options)['nll'])


@pytest.mark.parametrize(('train', 'test', 'left_out'), [(0, 0, 0), (0, 6, 2), (2, 0, 8)])
def test_lists_that_each_count_from_zero_share_no_identity(train, test, left_out):
    for split, numbers in dict(train=range(train, train + 8), test=range(test, test + 20)).items():
        draw(f'data/{split}', [f'{number:04}' for number in numbers], 2)
        rows = (f'{split}/{who:04}/{n}.png {who}\n' for who in numbers for n in range(2))
        Path(f'data/{split}.txt').write_text(''.join(rows))
    lists = (f'{stage}_dataloader.dataset.ann_file={{split}}.txt' for stage in STAGES)
    assert job('train', 'reid.py', *lists).get('left_out_identities', 0) == left_out


def test_contradictions_are_refused(capsys):
    draw('data', NAMES)
    shares = 'train_dataloader.dataset.test_share=0.2', 'test_dataloader.dataset.test_share=0.5'
    job('train', 'reid.py', *shares, status=1)
    assert 'test_share=0.2 and test_dataloader has test_share=0.5' in capsys.readouterr().err
    job('train', 'reid.py', shares[0])
    job('test', 'reid.py', shares[1], status=1)
    assert 'the checkpoint was trained with' in capsys.readouterr().err


def test_the_spec_follows_the_model_to_moved_data_and_not_to_other_data():
    draw('data', range(20))
    scores = job('train', 'reid.py', 'train_dataloader.dataset.test_share=0.5')
    spec = json.loads(Path('run/dataset_spec.json').read_text())
    assert spec['splitting']['test_share'] == 0.5
    assert run_record(load_checkpoint('run/iter_2.pth'))['history']['data'][0]['spec'] == spec
    Path('data').rename('moved')
    assert job('test', 'reid.py', flags=['--data-root', 'moved']) == scores
    Path('run/iter_2.pth').unlink()
    assert job('train', 'reid.py', flags=['--data-root', 'moved', '--resume']) == scores

    Path('moved').rename('data')
    draw('other', range(20))  # the same numbers, for others
    other = dict(load_from='run', test_dataloader__dataset__data_root='other')
    runner = runner_of('reid.py', **other)
    assert 'left_out_samples' not in runner.test()
    assert runner.test_dataloader.dataset.spec.splitting.test_share == 0.25


def test_with_no_val_and_no_choice_all_of_train_is_trained_on(capsys):
    draw('data', NAMES)
    runner = runner_of('reid.py')
    runner.train()
    assert names_in(runner.train_dataloader) | names_in(runner.test_dataloader) == set(NAMES)
    printed = capsys.readouterr().out
    assert 'no validation' in printed and '(val)' not in printed
    assert json.loads(Path('run/metrics.json').read_text()) == job('test', 'reid.py')


@pytest.mark.parametrize('split', ['val', 'test'])
@pytest.mark.parametrize(
    'selector',
    [
        dict(default_hooks__checkpoint__save_best='mAP'),
        dict(custom_hooks=[dict(type='EarlyStoppingHook', monitor='mAP')]),
        dict(param_scheduler=[dict(type='ReduceOnPlateauLR', monitor='mAP')]),
    ],
)
def test_what_chooses_gets_a_val_from_train(selector, split):
    draw('data/train', NAMES[:15])
    draw('data/test', NAMES[15:])
    runner = runner_of('reid.py', val_dataloader__dataset__split=split, **selector)
    trained, chosen = names_in(runner.train_dataloader), names_in(runner.val_dataloader)
    assert trained | chosen == set(NAMES[:15]) and chosen and not trained & chosen
    assert names_in(runner.test_dataloader) == set(NAMES[15:])


def test_a_val_that_stands_in_for_the_test_is_not_chosen_on():
    draw('data/train', NAMES[:15])
    draw('data/val', NAMES[15:])
    job('train', 'reid.py', *SAVE_BEST)
    runner = runner_of('reid.py', load_from='run')
    assert names_in(runner.val_dataloader) < set(NAMES[:15])
    assert names_in(runner.test_dataloader) == set(NAMES[15:])
    assert 'left_out_samples' not in runner.test()


def test_choosing_or_training_on_test_data_is_refused(capsys):
    draw('data', NAMES)
    job('train', 'reid.py', *SAVE_BEST, 'val_dataloader.dataset.val_share=0', status=1)
    assert 'save_best must not choose on test data' in capsys.readouterr().err
    job('train', 'reid.py', 'train_dataloader.dataset.split=test', status=1)
    assert 'never trained on' in capsys.readouterr().err
    runner = runner_of('reid.py')
    runner.register_hook(dict(type='EarlyStoppingHook', monitor='mAP'))
    with pytest.raises(ConfigError, match='EarlyStoppingHook must not choose on test data'):
        runner.train()
    assert not list(Path('run').glob('*.pth'))


@pytest.mark.parametrize('split', ['train', None])
def test_a_list_that_is_named_test_is_not_trained_on(split, capsys):
    draw('data', NAMES)
    rows = [f'{name}/{n}.png,{name}' for name in NAMES for n in range(4)]
    Path('data/test.csv').write_text('\n'.join(['path,identity', *rows]))
    own = 'train_dataloader.dataset'
    job('train', 'reid.py', f'{own}.ann_file=test.csv', f'{own}.split={split}', status=1)
    assert ('no train split' if split else 'never trained on') in capsys.readouterr().err


def test_renaming_files_and_adding_identities_change_no_score():
    draw('data', 'ab', 30)
    scores = job('train', 'classes.py')
    for number, path in enumerate(sorted(Path('data').glob('*/*'), reverse=True)):
        path.rename(path.with_name(f'new{number}.png'))
    assert job('test', 'classes.py') == pytest.approx(scores)

    shutil.rmtree('data')
    draw('data', NAMES[:12])
    runner = runner_of('reid.py')
    runner.train()
    draw('data', NAMES[12:])
    trained = names_in(runner.train_dataloader)
    later = runner_of('reid.py', load_from='run', model__num_classes=len(trained))
    assert 'left_out_samples' not in later.test()
    assert not names_in(later.test_dataloader) & trained


@pytest.mark.parametrize('ranks', [0, 2])
@pytest.mark.slow
def test_copies_across_the_datas_own_split_are_left_out(ranks):
    draw('data/train', 'ab', 8)
    draw('data/test', 'ab', 5)
    unseen = {str(path) for path in Path('data/test').glob('*/*')}
    for name in ('a/0', 'a/1', 'b/7'):
        shutil.copy(f'data/train/{name}.png', f'data/test/{name}_copy.png')
    if ranks:
        run('-m', 'mmdata_ext', 'train', 'classes.py', '--work-dir', 'run', ranks=ranks)
    else:
        job('train', 'classes.py')
    scores = json.loads(Path('run/metrics.json').read_text())
    assert (scores['left_out_samples'], scores['left_out_identities']) == (3, 0)
    given = {str(path) for path in Path('data/test').glob('*/*')}
    for prefix, paths in (('', unseen), ('as_given/', given)):
        for name, value in accuracy_on(paths).items():
            assert scores[prefix + name] == pytest.approx(value, rel=1e-5)
    assert job('test', 'classes.py', flags=['--report']) == pytest.approx(scores, rel=1e-5)


def test_an_identity_that_was_meant_to_be_unseen_is_left_out():
    draw('data/train', ['Kinna', *NAMES[:5]])
    draw('data/test', NAMES[5:10])
    clean = job('train', 'reid.py')
    assert b'Kinna' not in find_checkpoint('run').read_bytes()
    draw('data/test', ['KINNA'])
    shutil.copytree(f'data/train/{NAMES[0]}', 'data/test/Renamed')
    draw('data/test', ['Renamed'], 1)  # with one new picture
    scores = job('test', 'reid.py')
    assert (scores['left_out_samples'], scores['left_out_identities']) == (8, 2)
    assert scores['mAP'] == pytest.approx(clean['mAP']) != scores['as_given/mAP']


@pytest.mark.parametrize('images', [1, 3])
def test_data_whose_own_split_shares_its_identities_is_scored_whole(images):
    draw('data/train', NAMES[:6])
    draw('data/test', NAMES[:6], images)  # with one image, the gallery is train
    assert 'left_out_samples' not in job('train', 'reid.py')


def test_digests_add_up_over_fine_tuning_and_nothing_left_is_an_error(capsys):
    for root in ('first', 'data'):
        draw(f'{root}/train', 'ab', 4)
        draw(f'{root}/test', 'ab', 4)
    assert mmdata('train', 'classes.py', '--data-root', 'first', '--work-dir', 'base') == 0
    job('train', 'classes.py', 'load_from=base')
    shutil.copy('first/train/a/0.png', 'data/test/a/first.png')
    shutil.copy('data/train/b/0.png', 'data/test/b/second.png')
    assert job('test', 'classes.py')['left_out_samples'] == 2
    assert 'left_out_samples' not in job(
        'test', 'classes.py', 'test_dataloader.dataset.split=train'
    )
    shutil.rmtree('data/test')
    shutil.copytree('first/train', 'data/test')
    job('test', 'classes.py', status=1)
    assert 'Nothing is left to score' in capsys.readouterr().err


def test_a_test_sample_that_chose_the_checkpoint_is_left_out():
    for split in ('train', 'val', 'test'):
        draw(f'data/{split}', 'ab', 4)
    shutil.copy('data/val/a/0.png', 'data/test/a/copy.png')
    assert 'left_out_samples' not in job('train', 'classes.py', *SAVE_BEST)
    assert job('test', 'classes.py')['left_out_samples'] == 1


def test_a_published_set_gives_a_val_from_train_to_choose_on():
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (120, 28, 28), np.uint8)
    images[-3:] = images[:3]
    Path('digits').mkdir()
    for stem, own in (('train', images[:100]), ('t10k', images[100:])):
        labels = np.arange(len(own), dtype=np.uint8) % 10
        for name, array in (('images-idx3', own), ('labels-idx1', labels)):
            head = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, '>u4').tobytes()
            Path(f'digits/{stem}-{name}-ubyte').write_bytes(head + array.tobytes())
    options = [f'{s}_dataloader.dataset.skip_integrity_check=True' for s in STAGES]
    options += [*SAVE_BEST, 'train_cfg.max_epochs=1', 'param_scheduler=None']
    job('train', 'mnist', *options, flags=['--data-root', 'digits'])
    history = run_record(load_checkpoint(find_checkpoint('run')))['history']
    assert len(history['samples']) + len(history['chosen_on']) == 100 > len(history['samples'])
    assert job('test', 'mnist', *options, flags=['--data-root', 'digits'])['left_out_samples'] == 3


def record(*songs):
    for song in songs:
        Path('songs', song).mkdir(parents=True)
        random = np.random.default_rng(list(song.encode()))
        for stem in ('bass', 'drums'):
            soundfile.write(f'songs/{song}/{stem}.wav', random.normal(0, 0.1, (8000, 2)), 8000)


def test_no_artist_is_scored_that_was_trained_on():
    record('train/Ada - 1', 'train/Bo - 1', 'test/Bo - 2', 'test/Cy - 1')
    options = ['train_cfg.max_iters=1', 'param_scheduler=None', 'train_dataloader.batch_size=2']
    options += ['train_dataloader.dataset.group_by={artist} - *']
    scores = job('train', 'separation_stems', *options, flags=['--data-root', 'songs'])
    assert scores['left_out_identities'] == 1 and scores['sdr'] != scores['as_given/sdr']


def test_no_song_is_scored_that_was_trained_on():
    def tested():
        cfg = load_config('separation_stems', 'songs', {'load_from': 'run', 'work_dir': 'run'})
        runner = StreamRunner.from_cfg(cfg)
        return runner.test(), set(runner.test_evaluator.metrics[0].per_song)

    record(*NAMES[:8])
    options = ['train_cfg.max_iters=1', 'param_scheduler=None', 'train_dataloader.batch_size=2']
    job('train', 'separation_stems', *options, flags=['--data-root', 'songs'])
    trained = set(NAMES[:8]) - tested()[1]
    record(*NAMES[8:])
    scores, songs = tested()
    assert 'left_out_samples' not in scores and not songs & trained
    for song in trained:
        Path('songs', song).rename(f'songs/{song} (live)')
    scores, later = tested()
    assert later == songs and scores['left_out_samples'] > 0
