"""The manual's own example, registered from a folder outside the package."""

import json
import re
import sys

import numpy as np
from PIL import Image

from tests.support import ROOT, mmdata


def test_a_new_dataset_and_task_train_check_browse_and_report(tmp_path, monkeypatch, capsys):
    page = (ROOT / 'docs/adding-a-task.md').read_text()
    module, config, commands = re.findall(r'^```(?:py|sh)\n(.*?)^```$', page, re.M | re.S)
    assert len(module.splitlines()) < 60
    (tmp_path / 'waves.py').write_text(module)
    (tmp_path / 'pitch.py').write_text(config)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, 'path', list(sys.path))
    for command in commands.splitlines():
        assert mmdata(*command.split()[1:]) == 0, command

    printed = capsys.readouterr().out
    assert 'train: 64 tones' in printed and 'WARNING in test: high tone (1)\n  row 19' in printed
    assert Image.open('batch_3.png').height > 16 * 32
    error = json.loads((tmp_path / 'work_dirs/pitch/metrics.json').read_text())['mae']
    assert error < 0.2  # the best constant has 0.79
    report = (tmp_path / 'work_dirs/pitch/report.html').read_text()
    shown = np.array(re.findall(r'>(-?[\d.]+)</td>', report), float)
    assert len(shown) == 20 and abs(np.abs(shown).mean() - error) < 0.01
