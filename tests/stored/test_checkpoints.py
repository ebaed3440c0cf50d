"""A checkpoint of each version is tested and resumed on the rows that it was trained with."""

import json
import shutil
from pathlib import Path

import pytest

from mmdata_ext.annotations import DatasetSpec
from mmdata_ext.codecs.checkpoints import load_checkpoint, run_record
from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.engine import StreamRunner, load_config
from mmdata_ext.engine.recipe import Recipe
from tests.support import mmdata, write_identities

HERE = Path(__file__).parent
JOB = HERE / 'v1/made_split.py'
TESTED = {
    'v1': {'person07', 'person09', 'person13'},
    'v2': {'person01', 'person04', 'person09', 'person12'},
}


@pytest.fixture(params=TESTED)
def version(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_identities('people', 14)
    Path('run').mkdir()
    shutil.copy(HERE / request.param / 'made_split.pth', 'run/iter_2.pth')
    return request.param


def scores_of(command, *flags):
    assert mmdata(command, JOB, '--work-dir', 'run', *flags) == 0
    return json.loads(Path('run/metrics.json').read_text())


def test_it_is_tested_and_resumed_on_its_own_split_of_moved_data(version):
    Path('people').rename('moved')
    runner = StreamRunner.from_cfg(load_config(JOB, 'moved', {'load_from': 'run', 'work_dir': 'x'}))
    assert set(runner.test_dataloader.dataset.read_column('identity')) == TESTED[version]
    assert 'left_out_samples' not in scores_of('train', '--data-root', 'moved', '--resume')
    history = run_record(load_checkpoint('run/iter_4.pth'))['history']
    trained = 14 - len(TESTED[version])
    assert (len(history['identities']), len(history['samples'])) == (trained, 6 * trained)
    spec = json.loads(Path('run/dataset_spec.json').read_text())
    assert spec['splitting']['rule'] == int(version[1])
    assert 'left_out_samples' not in scores_of('test', '--data-root', 'moved')


def test_a_trained_image_is_left_out_of_other_data(version):
    for name in TESTED[version]:
        shutil.copytree(f'people/{name}', f'other/test/{name}')
    shutil.copy('people/person00/0.png', f'other/test/{name}/copy.png')
    other = '--cfg-options', 'test_dataloader.dataset.data_root=other'
    assert scores_of('test', *other)['left_out_samples'] == 1


@pytest.mark.parametrize('version', ['v1'], indirect=True)
@pytest.mark.parametrize('folder', ['people', 'moved'])
def test_an_identity_that_new_ones_push_into_the_test_is_left_out(version, folder):
    shutil.rmtree('people')
    write_identities(folder, 24)
    scores = scores_of('test', '--data-root', folder)  # person02 has changed sides
    assert (scores['left_out_identities'], scores['left_out_samples']) == (1, 6)


@pytest.mark.parametrize('version', ['v1'], indirect=True)
def test_other_data_is_scored_whole(version):
    for number, folder in enumerate(sorted(write_identities('other', 24).iterdir())):
        folder.rename(f'other/dog{number}')
    assert 'left_out_samples' not in scores_of('test', '--data-root', 'other')


def test_its_recipe_states_how_images_shrink(version):
    recipe = Recipe.stored_in(load_checkpoint('run/iter_2.pth'), 'run')
    assert recipe.pipeline[1] == dict(type='ResizeImages', height=16, width=8, shrink='area')


def test_a_stored_spec_gives_the_same_split(tmp_path):
    spec = DatasetSpec.load(HERE / 'v2/dataset_spec.json')
    dataset = ReIDDataset(data_root=write_identities(tmp_path, 14), split='test', spec=spec)
    assert set(dataset.read_column('identity')) == TESTED['v2']
