import re
import sys
from pathlib import Path

import pytest

from mmdata_ext import __version__
from tests.support import ROOT, run

SCRIPT = Path(sys.executable).with_name('mmdata')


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


@pytest.mark.parametrize(('chosen', 'spins'), [({}, '1000'), ({'GOMP_SPINCOUNT': '77'}, '77')])
def test_torchs_threads_spin_briefly_unless_the_user_has_chosen(chosen, spins):
    code = 'import sys; sys.argv = ["mmdata"]; from mmdata_ext.cli.main import _share_the_machine'
    done = run('-c', f'{code}; _share_the_machine()', env={'OMP_DISPLAY_ENV': 'VERBOSE', **chosen})
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr
