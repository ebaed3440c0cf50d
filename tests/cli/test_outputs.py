"""A command replaces only its own earlier output of the same kind."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image

from mmdata_ext.cli.main import COMMANDS, build_parser
from mmdata_ext.codecs.audio import write_wav
from mmdata_ext.models import OSNet
from tests.support import command, environment, mmdata, write_identities

MODEL = 'run', 'photos'
JOB = 'reid_triplet', '--data-root', 'photos'
# Each output flag, after the arguments that it needs, and a file that it writes.
OUTPUTS = {
    ('check', 'photos', '--copies'): 'copies.png',
    ('browse', *JOB, '--out'): 'batch.jpg',
    ('pack', 'photos', '--out'): 'pack',
    ('test', JOB[0], 'run', *JOB[1:], '--work-dir', 'tested', '--report'): 'report.html',
    ('test', JOB[0], 'run', *JOB[1:], '--work-dir', 'tested', '--out'): 'predictions.pkl',
    ('enroll', *MODEL, '--gallery'): 'known.npz',
    ('identify', *MODEL, '--gallery', 'known.npz', '--threshold', '0.5', '--csv'): 'who.csv',
    ('identify', *MODEL, '--gallery', 'known.npz', '--threshold', '0.5', '--out'): 'who.png',
    ('cluster', *MODEL, '--out'): 'clusters.png',
    ('cluster', *MODEL, '--csv'): 'clusters.csv',
    ('embed', *MODEL, '--out'): 'all.npz',
    ('search', *MODEL, '--gallery', 'all.npz', '--out'): 'search.png',
    ('search', *MODEL, '--gallery', 'all.npz', '--csv'): 'search.csv',
    ('predict', *MODEL, '--csv'): None,
    ('export', 'run', '--out'): 'model.onnx',
    ('import', 'weights.pth', '--out'): 'imported.pth',
    ('separate', 'separation_stems', 'run', 'song.wav', '--out'): None,
    ('train', *JOB, '--work-dir'): None,
    ('test', JOB[0], 'run', *JOB[1:], '--work-dir'): None,
}


def contents(folder):
    files = (path for path in folder.rglob('*') if path.is_file() and path.suffix != '.log')
    return {path: path.read_bytes() for path in files}


def test_the_list_has_every_output_flag():
    (commands,) = (a for a in build_parser(COMMANDS)._actions if a.dest == 'command')
    flags = {'--out', '--csv', '--copies', '--report', '--work-dir'}
    for name, parser in commands.choices.items():
        listed = {own[-1] for own in OUTPUTS if own[0] == name}
        assert flags & parser._option_string_actions.keys() <= listed


@pytest.mark.slow
def test_no_output_flag_destroys_any_kind_of_file(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    photos = write_identities(tmp_path / 'photos', 12, 3)
    shutil.copy(photos / 'person00/0.png', photos / 'person00/copy.png')
    shutil.copytree(trained / 'run', 'run')
    torch.save(OSNet(width=0.25).state_dict(), 'weights.pth')
    for arguments, name in OUTPUTS.items():
        for _ in range(2 if name else 0):
            assert mmdata(*arguments, name) == 0, capsys.readouterr().err

    texts = {
        'labels.csv': 'path,name,similarity\r\n',
        'my.py': 'a = 1',
        'my.pkl': '.',
        'my.onnx': '\x08 net',
    }
    texts |= {'page.html': '<!doctype html>', 'spec.json': json.dumps({'task': 'reid'})}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    Image.open('photos/person01/0.png').save('holiday.jpg')
    np.savez('arrays.npz', paths=[1], features=[[1.0]])
    write_wav('song.wav', np.zeros((1, 800), np.float32), 8000)
    shutil.make_archive('backup', 'zip', '.', 'clusters.png')
    os.symlink('holiday.jpg', 'link.jpg')
    theirs = [*texts, 'holiday.jpg', 'arrays.npz', 'weights.pth', 'song.wav', 'backup.zip']
    theirs += ['link.jpg', 'photos/person02/1.png', 'run/iter_4.pth', 'run/metrics.json']
    before = contents(tmp_path)
    for arguments, own in OUTPUTS.items():
        others = [name for name in OUTPUTS.values() if name not in (own, None, 'pack')]
        folders = [] if arguments[-1] == '--work-dir' else ['photos', 'run']
        for target in (*theirs, *others, *folders):
            if (arguments[0], target) != ('enroll', 'all.npz'):  # which would only gain names
                assert mmdata(*arguments, target) == 1, (arguments, target)
    assert contents(tmp_path).items() >= before.items()


def test_the_name_of_the_table_is_forgotten(trained, tmp_path, capsys):
    photos = sorted(write_identities(tmp_path, 1, 3).glob('*/*'))
    before = contents(tmp_path)
    assert mmdata('cluster', trained / 'run', '--csv', *photos) == 1
    assert 'would be lost' in capsys.readouterr().err and contents(tmp_path) == before


def test_a_sheet_among_the_photographs_is_not_one_of_them(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write_identities(tmp_path, 2, 3))
    for sheet in ('clusters.png', 'clusters.png', 'other.jpg', 'clusters.png'):
        assert mmdata('cluster', trained / 'run', '.', '--out', sheet) == 0
        assert '6 photo(s) in' in capsys.readouterr().out


@pytest.mark.slow
def test_a_reader_that_leaves_stops_nothing(trained, tmp_path):
    photos = write_identities(tmp_path / 'photos', 2, 3)
    gone, pipe = os.pipe()
    os.close(gone)
    line = command('-m', 'mmdata_ext', 'cluster', trained / 'run', photos, '--csv', 'a.csv')
    done = subprocess.run(
        line, stdout=pipe, stderr=subprocess.PIPE, cwd=tmp_path, env=environment()
    )
    os.close(pipe)
    assert (done.returncode, done.stderr) == (0, b'') and (tmp_path / 'a.csv').exists()
