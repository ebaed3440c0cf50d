import shutil

import pytest

from tests.support import mmdata, write_identities

CONFIG = """
_base_ = ['mmdata_ext::mnist.py']
steps = [dict(type='LoadImages', color='gray'), dict(type='ResizeImages', height=28, width=28),
         dict(type='PackBatch')]
own = dict(_delete_=True, type='ClassificationDataset', pipeline=steps)
train_dataloader = dict(global_batch_size=4, dataset=dict(own, data_root='a', split='train'))
val_dataloader = test_dataloader = dict(dataset=dict(own, data_root='b', split='train'))
train_cfg = dict(max_epochs=1)
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for root in 'ab':
        write_identities(tmp_path / root, identities=3)
    (tmp_path / 'job.py').write_text(CONFIG)
    assert mmdata('train', 'job.py') == 0
    return tmp_path


def test_labels_that_have_shifted_are_refused(job, capsys):
    shutil.rmtree(job / 'b/person00')
    for command in ('train', 'test'):
        assert mmdata(command, 'job.py') == 1
        assert 'label 0 is "person01", but to the model it is "person00"' in capsys.readouterr().err
    fix = 'test_dataloader.dataset.metainfo.classes=[person00,person01,person02]'
    assert mmdata('test', 'job.py', '--cfg-options', fix) == 0


def test_an_unknown_name_never_stands_for_a_known_one(job, capsys):
    (job / 'b/person02').rename(job / 'b/zebra')
    assert mmdata('test', 'job.py') == 1
    assert 'label 2 is "zebra", but to the model it is "person02"' in capsys.readouterr().err
    (job / 'b/zebra').rename(job / 'b/person_02')
    assert mmdata('test', 'job.py') == 0
