"""``mmdata check DIR``, and the checks that compare splits."""

import json
import re
import shlex
import shutil

import cv2
import pytest
from mmengine.config import Config
from PIL import Image

from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.engine.config import read_config
from mmdata_ext.inspection import check_data, check_folder
from mmdata_ext.stream.config import build_dataset
from tests.inspection.scenes import class_files, degraded, scene, write_scenes
from tests.support import mmdata


@pytest.fixture
def pets(tmp_path):
    names = class_files(['cat', 'dog'], dict(train=4, val=2, test=2))
    return write_scenes(tmp_path / "Ann's pets", names)


def faults(report):
    return {(f.split, f.kind): f.items for f in report.findings if f.severity != 'note'}


@pytest.mark.parametrize('form', ['folder', 'zip', 'tar'])
def test_copies_within_and_across_splits_in_any_store(pets, tmp_path, check, form):
    for copy, seed in (('train/dog/9.png', 0), ('val/cat/9.png', 1), ('test/cat/9.png', 8)):
        cv2.imwrite(str(pets / copy), degraded(scene(seed)))
    shutil.copy(pets / 'val/dog/0.png', pets / 'test/dog/9.png')
    (pets / 'train/cat/3.png').write_text('no image')
    root = pets if form == 'folder' else shutil.make_archive(tmp_path / 'pets', form, pets)
    status, splits, found = check(root, '--copies', tmp_path / 'copies.png')
    assert status == 1 and splits['val']['images_by_class'] == dict(cat=3, dog=2)
    assert 'train/cat/3.png' in found.pop(('error', 'train', 'undecodable'))[0]
    assert {key[1:]: [i.replace(f'{root}/', '') for i in found[key]] for key in found} == {
        ('train', 'near_duplicate'): ['train/dog/9.png (dog) ~ train/cat/0.png (cat)'],
        ('val', 'leaked_near_duplicate'): ['val/cat/9.png ~ train/cat/1.png'],
        ('test', 'leaked_near_duplicate'): ['test/cat/9.png ~ val/cat/0.png (in val)'],
        ('test', 'leaked'): ['test/dog/9.png = val/dog/0.png (in val)'],
    }
    assert Image.open(tmp_path / 'copies.png').width > 8 * 128


def test_the_printed_config_reads_the_same_data(pets, tmp_path, capsys):
    assert mmdata('check', pets) == 0
    printed = capsys.readouterr().out
    assert printed.startswith('Taken as classes: ') and '0 error(s), 0 warning(s)' in printed
    (tmp_path / 'pasted.py').write_text(printed[printed.index('_base_') :])
    cfg = read_config(tmp_path / 'pasted.py')
    for split, size in dict(train=8, test=4).items():
        config = {**cfg[f'{split}_dataloader'].dataset, 'pipeline': []}
        dataset = build_dataset({'dataset': config})
        assert len(dataset) == size and dataset.metainfo['classes'] == ('cat', 'dog')
        assert f'/{split}/' in dataset[0]['img_path']


def test_a_folder_for_each_name_can_be_either_task_and_made_splits_do_not_leak(tmp_path, capsys):
    write_scenes(tmp_path, [f'name{i}/{n}.png' for i in range(12) for n in range(5)], size=(32, 32))
    likeliest, other = check_folder(tmp_path), check_folder(tmp_path, 'classification')
    assert (likeliest.task, likeliest.other_tasks) == ('reid', ['classification'])
    assert other.dataset == dict(type='ClassificationDataset', data_root=str(tmp_path))
    for found in (likeliest, other):
        assert not faults(found.report)
        assert sum(split['images'] for split in found.report.splits.values()) == 60
    assert mmdata('check', tmp_path, '--json', '--task', 'classification') == 0
    assert json.loads(capsys.readouterr().out)['reading']['dataset'] == other.dataset


@pytest.fixture
def parks(tmp_path):
    """Either level of folders could be the identity."""
    names = [f'{park}/{dog}/{n}.png' for park in 'nsew' for dog in range(6) for n in range(2)]
    return write_scenes(tmp_path / "Ann's dogs", names, size=(32, 32))


def pasted(printed, tmp_path, split='train'):
    (tmp_path / 'pasted.py').write_text(printed[printed.index('_base_') :])
    config = read_config(tmp_path / 'pasted.py')[f'{split}_dataloader'].dataset
    return build_dataset({'dataset': {**config, 'pipeline': []}})


def test_the_offered_flags_work_and_reach_the_printed_config(parks, tmp_path, capsys):
    assert mmdata('check', parks, '--task', 'reid') == 1
    counts = []
    for flags, count in re.findall(r'^  (--.*?)  for (\d+) ', capsys.readouterr().err, re.M):
        assert mmdata('check', parks, *shlex.split(flags)) == 0
        printed = capsys.readouterr().out
        found = [len(pasted(printed, tmp_path, split).pids) for split in ('train', 'test')]
        assert printed.startswith('Taken as identities') and sum(found) == int(count)
        counts.append(int(count))
    assert set(counts) == {4, 6} and not (parks / 'mmdata.json').exists()


def test_a_list_and_its_columns_reach_the_printed_config(parks, tmp_path, capsys):
    paths = sorted(file.relative_to(parks) for file in parks.glob('*/*/*'))
    lines = [f'{path},{path.parts[0]},d{path.parts[1]}\n' for path in paths]
    (parks / 'my list.csv').write_text('file,label,who is it\n' + ''.join(lines))
    flags = '--ann-file', 'my list.csv', '--columns', 'identity=who is it'
    assert mmdata('check', parks, *flags, '--cfg-options', 'test_share=0.5') == 0
    printed = capsys.readouterr().out
    train, test = (
        set(pasted(printed, tmp_path, split).read_column('identity')) for split in ('train', 'test')
    )
    assert 'test_share=0.5' in printed and sorted([*train, *test]) == [f'd{n}' for n in range(6)]


def test_a_saved_spec_is_used_unasked_and_an_edited_one_is_kept(parks, tmp_path, capsys):
    before, path = set(parks.rglob('*')), parks / 'mmdata.json'
    for _ in range(2):
        assert mmdata('check', parks, '--layout', '*/{identity}/*', '--save') == 0
        assert set(parks.rglob('*')) == before | {path}
    assert 'says so already' in capsys.readouterr().out
    assert len(ReIDDataset(data_root=parks, test_share=0).pids) == 6
    path.write_text(edited := json.dumps(json.loads(path.read_text()) | {'placeholders': ['0']}))
    found = check_folder(parks)
    assert sum(split['identities'] for split in found.report.splits.values()) == 5
    assert not faults(found.report)
    assert mmdata('check', parks, '--task', 'classification') == 1
    assert path.read_text() == edited
    flags = '--task', 'classification', '--layout', '{label}/**', '--save'
    assert mmdata('check', parks, *flags) == 0
    printed = capsys.readouterr().out
    assert 'mmdata.json.old1' in printed and (parks / 'mmdata.json.old1').read_text() == edited
    assert pasted(printed, tmp_path).metainfo['classes'] == tuple('ensw')
    assert mmdata('check', shutil.make_archive(tmp_path / 'all', 'zip', parks), '--save') == 1
    assert 'local folder' in capsys.readouterr().err


def test_a_choice_of_lists_is_offered_as_flags(tmp_path, capsys):
    write_scenes(tmp_path, [f'{n}.png' for n in range(24)], size=(32, 32))
    for name, count in (('my labels', 4), ('other', 6)):
        lines = (f'{n}.png,dog{n % count}\n' for n in range(24))
        (tmp_path / f'{name}.csv').write_text('path,identity\n' + ''.join(lines))
    assert mmdata('check', tmp_path) == 1
    found = []
    for flags in re.findall(r'^  (--.*?)  for ', capsys.readouterr().err, re.M):
        assert mmdata('check', tmp_path, '--json', *shlex.split(flags)) == 0
        splits = json.loads(capsys.readouterr().out)['splits']
        found.append(sum(split['identities'] for split in splits.values()))
    assert sorted(found) == [4, 6]


def test_saving_for_another_task_reads_past_the_saved_spec(pets):
    assert check_folder(pets, save=True).task == 'classification'
    assert check_folder(pets, 'reid', save=True).task == check_folder(pets).task == 'reid'


def test_songs(songs):
    found = check_folder(songs)
    assert found.task == 'separation' and 'separation_stems.py' in found.config_text()
    assert [split['songs'] for split in found.report.splits.values()] == [4, 2]
    assert not faults(found.report)
    shutil.copytree(songs / 'train/a', songs / 'valid/again')
    assert list(faults(check_folder(songs).report)) == [('val', 'leaked')]


def test_a_val_split_that_searches_train_is_no_leak_but_its_queries_can_be(tmp_path):
    names = [f'train/{dog}_c{n}s1_{n}.png' for dog in range(1, 5) for n in (1, 2, 3)]
    names += [f'val/{dog}_c4s1_0.png' for dog in range(1, 5)]
    names += ['query/9_c1s1_0.png', 'gallery/9_c2s1_0.png', 'gallery/8_c2s1_0.png']
    write_scenes(tmp_path, names)
    assert not faults(check_folder(tmp_path).report)
    shutil.copy(tmp_path / names[0], tmp_path / 'val/1_c4s1_0.png')
    cv2.imwrite(str(tmp_path / 'val/2_c4s1_0.png'), degraded(scene(3)))
    found = faults(check_folder(tmp_path).report)
    assert {key: len(items) for key, items in found.items()} == {
        ('val', 'leaked'): 1,
        ('val', 'leaked_near_duplicate'): 1,
    }


@pytest.mark.parametrize('heading', ['patient_id', 'Slide', 'group', 'ward'])
def test_groups_that_span_splits(tmp_path, heading):
    rows = [('train', 'p1'), ('train', 'p2'), ('train', 'unknown'), ('val', 'p3'), ('val', 'p4')]
    rows += [('test', 'p2'), ('test', 'p3'), ('test', 'p5'), ('test', 'unknown')]
    lines = [f'{n}.png,{"ab"[n % 2]},{split},{group}\n' for n, (split, group) in enumerate(rows)]
    write_scenes(tmp_path, [f'{n}.png' for n in range(len(rows))])
    (tmp_path / 'labels.csv').write_text(f'path,label,split,{heading}\n' + ''.join(lines))
    report, name = check_folder(tmp_path, 'classification').report, heading
    if heading == 'ward':  # no usual heading, so only group_by says that it is a group
        assert not faults(report)
        dataset = dict(type='ClassificationDataset', data_root=str(tmp_path), group_by='ward')
        loaders = {f'{s}_dataloader': dict(dataset=dict(dataset, split=s)) for s, _ in rows}
        report, name = check_data(Config(loaders)), 'group'
    expected = [f'{name} p2: also in train', f'{name} p3: also in val']
    assert faults(report)['test', 'shared_group'] == expected
    assert ('val', 'shared_group') not in faults(report)


def test_labels_that_mean_another_class_than_in_train(tmp_path):
    write_scenes(tmp_path / 'a', class_files(['cat', 'dog', 'emu'], dict(train=2)))
    write_scenes(tmp_path / 'b', class_files(['cat', 'emu'], dict(train=2)), 50)
    train, test = (
        dict(dataset=dict(type='ClassificationDataset', data_root=str(tmp_path / name / 'train')))
        for name in 'ab'
    )
    for loader in (train, test):
        loader['dataset'] |= dict(val_share=0, test_share=0)
    found = faults(check_data(Config(dict(train_dataloader=train, test_dataloader=test))))
    assert found == {('test', 'shifted_label'): ['label 1 is emu here, and dog in train']}


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['gone/folder'], 'does not exist'),
        (['notes.txt'], 'is not a folder'),
        (['empty'], 'empty'),
        (['digits'], 'mmdata check mnist --data-root digits'),
        (['empty', '--data-root', 'x'], 'change a config'),
        (["Ann's pets", '--columns', 'label'], 'expected KEY=VALUE'),
        (['mnist', '--save'], './mnist'),
        (['mnist', '--task', 'reid'], './mnist'),
        (["Ann's pets", '--task', 'separation'], 'holds no songs'),
        (["Ann's pets", '--copies', 'a.txt'], '.png or .jpg'),
    ],
)
def test_mistakes(pets, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(pets.parent)
    for folder in ('empty', 'digits', 'mnist'):
        (pets.parent / folder).mkdir()
    for file in ('notes.txt', 'digits/t10k-images-idx3-ubyte.gz'):
        (pets.parent / file).touch()
    assert mmdata('check', *arguments) == 1
    assert message in capsys.readouterr().err
