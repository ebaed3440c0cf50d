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
