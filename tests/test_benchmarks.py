import json
import sys

import numpy as np
import pytest

from benchmarks.measure import Row, cost
from benchmarks.report import table
from tests.support import ROOT, run

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')


def test_the_table_shows_a_missed_target():
    rows = [Row('A', 'x', {'ours': 30, 'peer': 10}, 'peer', at_least=least) for least in (3, 4)]
    assert ['missed' in line for line in table(rows).splitlines()[2:]] == [False, True]


def test_memory_is_measured_at_its_peak():
    assert 95 < cost(lambda: np.ones(10**8, np.uint8).sum())[1] < 130


def test_a_run_writes_its_results(tmp_path):
    options = ('--only', 'resume', '--turn', '0.01', '--out', str(tmp_path))
    run('-m', 'benchmarks', *options, cwd=ROOT)
    (row,) = json.loads((tmp_path / 'results.json').read_text())['rows']
    assert row['result'] == row['values']['ours'] / row['values']['at step 10']
    assert (tmp_path / 'chart.png').read_bytes().startswith(b'\x89PNG')
