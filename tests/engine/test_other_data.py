"""Testing a model with no config, and on several sets."""

import json
import shutil

import pytest

from tests.support import mmdata, write_identities


def figures(*arguments, work_dir):
    assert mmdata('test', *arguments, '--work-dir', work_dir) == 0
    return json.loads((work_dir / 'metrics.json').read_text())


@pytest.fixture(scope='module')
def others(tmp_path_factory):
    root = tmp_path_factory.mktemp('others')
    for name, identities in (('east', 20), ('west', 30)):
        for person in write_identities(root / name, identities, images=4).iterdir():
            for image in person.iterdir():  # not the pictures of the trained model
                image.write_bytes(image.read_bytes() + name.encode())
    return root


def test_a_model_needs_no_config(trained, others, tmp_path, monkeypatch):
    model, before = trained / 'run', (trained / 'run/metrics.json').read_text()
    for root in (others / 'east', trained / 'people'):
        data = '--data-root', root
        expected = figures('reid_triplet', model, *data, work_dir=tmp_path / 'config')
        assert figures(model, *data, work_dir=tmp_path / 'alone') == pytest.approx(expected)
    monkeypatch.chdir(tmp_path)
    options = '--cfg-options', 'test_evaluator.ranks=[2]'
    assert mmdata('test', model, '--data-root', others / 'west', '--report', *options) == 0
    assert 'rank2' in json.loads((tmp_path / 'work_dirs/run_on_west/metrics.json').read_text())
    assert (model / 'metrics.json').read_text() == before


def test_a_model_alone_asks_for_data(trained, capsys):
    assert mmdata('test', trained / 'run') == 1
    assert '--data-root DIR' in capsys.readouterr().err


def test_a_classifier_keeps_its_numbering_on_data_that_lacks_a_class(tmp_path):
    classes = write_identities(tmp_path / 'all', identities=3, images=20)
    shutil.copytree(classes / 'person02', tmp_path / 'other/test/person02')
    shutil.copytree(classes / 'person01', tmp_path / 'other/test/person01')
    for image in tmp_path.glob('other/*/*/*'):
        image.write_bytes(image.read_bytes() + b'other')
    (config := tmp_path / 'colours.py').write_text(f"""
pipeline = [dict(type='LoadImages'), dict(type='PackBatch')]
data = dict(type='ClassificationDataset', data_root={str(classes)!r}, pipeline=pipeline)
train_dataloader = dict(batch_size=16, dataset=dict(data, split='train'))
test_dataloader = dict(batch_size=16, dataset=dict(data, split='test'))
test_evaluator, test_cfg = dict(type='ClassificationMetric'), dict()
model = dict(type='Classifier', backbone=dict(type='ConvNet', widths=(8,)), num_classes='auto')
train_cfg, randomness = dict(by_epoch=True, max_epochs=15), dict(seed=0)
default_hooks = dict(checkpoint=dict(type='CheckpointHook', interval=15))
optim_wrapper = dict(optimizer=dict(type='Adam', lr=0.03))
""")
    assert mmdata('train', config, '--work-dir', tmp_path / 'run') == 0
    found = figures(tmp_path / 'run', '--data-root', tmp_path / 'other', work_dir=tmp_path / 'out')
    assert found['accuracy'] == 1


@pytest.mark.slow
def test_a_model_of_a_published_set_reads_that_sets_files(real_data, tmp_path):
    data, short = ('--data-root', real_data / 'mnist'), 'train_cfg.by_epoch=False'
    options = short, 'train_cfg.max_epochs=None', 'train_cfg.max_iters=2', 'param_scheduler=None'
    assert mmdata('train', 'mnist', *data, '--work-dir', tmp_path, '--cfg-options', *options) == 0
    expected = json.loads((tmp_path / 'metrics.json').read_text())
    assert figures(tmp_path, *data, work_dir=tmp_path / 'again') == pytest.approx(expected)


def config_with(text, others, folder):
    path = folder / 'sets.py'
    path.write_text(f"""
_base_ = ['mmdata_ext::reid_triplet.py']
loader = _base_.test_dataloader
east = dict(loader['dataset'], data_root={str(others / 'east')!r})
west = dict(east, data_root={str(others / 'west')!r})
del _base_.test_dataloader
{text}
""")
    return path


@pytest.mark.parametrize(
    'text',
    [
        'test_dataloader = [dict(loader, dataset=east), dict(loader, dataset=west)]',
        'test_dataloader = dict(loader, dataset=[east, west])',
    ],
)
def test_each_listed_set_gets_the_figures_that_it_has_alone(text, trained, others, tmp_path):
    model, config = trained / 'run', config_with(text, others, tmp_path)
    expected = {
        f'{name}/{key}': value
        for name in ('east', 'west')
        for key, value in figures(model, '--data-root', others / name, work_dir=tmp_path).items()
    }
    assert figures(config, model, '--report', work_dir=tmp_path) == pytest.approx(expected)
    assert str(others / 'west') in (tmp_path / 'report_west.html').read_text()


def test_a_run_ends_with_each_set_under_its_own_name_and_metric(others, tmp_path, capsys):
    text = """
test_dataloader = [
    dict(loader, dataset=east),
    dict(loader, dataset=west, name='far', evaluator=dict(type='ReIDMetric', ranks=[3])),
]
train_dataloader = dict(dataset=dict(data_root=east['data_root']))
val_dataloader = dict(dataset=dict(data_root=east['data_root']))
train_cfg = dict(max_iters=2)
"""
    config = config_with(text, others, tmp_path)
    assert mmdata('train', config, '--work-dir', tmp_path / 'run') == 0
    found = json.loads((tmp_path / 'run/metrics.json').read_text())
    assert {'east/rank1', 'far/rank3'} <= found.keys() and 'far/rank1' not in found
    assert mmdata('check', config) == 0
    assert 'test far' in capsys.readouterr().out
    assert mmdata('test', config, '--data-root', others / 'east') == 1
    assert 'test_dataloader.0.dataset.data_root' in capsys.readouterr().err
