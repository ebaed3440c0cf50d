import re
import sys
from pathlib import Path

import pytest

from mmdata_ext import __version__
from tests.support import ROOT, run

SCRIPT = Path(sys.executable).with_name('mmdata')
REPORT = """
import os, torch
print(os.environ.get('GOMP_SPINCOUNT'), os.environ.get('OMP_WAIT_POLICY'), torch.get_num_threads())
raise SystemExit
"""


@pytest.mark.parametrize(
    ('arguments', 'shown'),
    [
        (['-m', 'mmdata_ext', '--help'], 'identify'),
        ([SCRIPT, '--version'], f'mmdata_ext {__version__}'),
        ([SCRIPT, 'trian'], 'invalid choice'),
        ([ROOT / 'tools/train.py'], 'required: config'),
        ([ROOT / 'tools/test.py', '--help'], '--report'),
    ],
)
def test_help_and_usage_errors_import_nothing_heavy(arguments, shown):
    done = run('-X', 'importtime', *arguments, check=False)
    imported = set(re.findall(r'\| +(\S+)$', done.stderr, re.MULTILINE))
    assert 'mmdata_ext.cli.main' in imported and not imported & {'torch', 'numpy', 'mmengine'}
    assert shown in done.stdout + done.stderr


@pytest.mark.parametrize(
    ('env', 'expected'),
    [
        ({'OMP_NUM_THREADS': '2'}, r'\d+ None \d'),
        ({'OMP_WAIT_POLICY': 'ACTIVE'}, 'None ACTIVE 1'),
    ],
)
def test_threads_spin_briefly_unless_the_user_has_chosen(tmp_path, env, expected):
    (tmp_path / 'report.py').write_text(REPORT)
    (tmp_path / 'config.py').write_text("custom_imports = dict(imports=['report'])")
    done = run(SCRIPT, 'train', 'config.py', env=env, cwd=tmp_path)
    assert re.fullmatch(expected, done.stdout.strip())
