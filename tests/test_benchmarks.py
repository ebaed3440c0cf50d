import json
import sys
import threading
import time

import numpy as np
import pytest

from benchmarks import measure, report
from benchmarks.measure import Row, cost
from benchmarks.races import race
from tests.support import ROOT, run

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')


def test_the_table_shows_a_missed_target():
    rows = [Row('A', 'x', {'ours': 30, 'peer': 10}, 'peer', at_least=least) for least in (3, 4)]
    assert ['missed' in line for line in report.table(rows).splitlines()[2:]] == [False, True]


def test_the_page_takes_new_rows_in_the_form_that_is_printed():
    def rows(rate):
        return [
            Row('A', 'x', {'ours': rate, 'DALI': 10}, 'DALI', table='photographs'),
            Row('A, cached', 'x', {'ours': rate, 'peer': 20}, 'peer'),
        ]

    old, new = (f'# Page\n\n{report.table(rows(rate))}\n' for rate in (30, 50))
    assert '**5×** DALI' in new and report.updated(old, rows(50)) == new
    assert '**3×** DALI' in report.updated(old, rows(50)[1:])


def test_memory_is_measured_at_its_peak():
    assert 95 < cost(lambda: np.ones(10**8, np.uint8).sum())[1] < 130


def test_a_race_counts_other_threads_and_reports_a_failure(monkeypatch):
    def spin():
        while time.thread_time() < 0.02:
            pass

    monkeypatch.setattr(measure, 'TURN_SECONDS', 0)
    monkeypatch.setattr(measure, 'REPEATS', 1)
    with pytest.raises(RuntimeError, match='broken failed'):
        race({'broken': lambda: 1 / 0})

    def in_a_thread():
        thread = threading.Thread(target=spin)
        thread.start()
        thread.join()

    assert race({'threaded': lambda: in_a_thread})['threaded'] >= 0.02


@pytest.mark.slow
def test_a_run_writes_its_results_and_says_what_it_skips(tmp_path):
    options = ('--only', 'resume', 'web', '--turn', '0.01', '--out', str(tmp_path))
    done = run('-m', 'benchmarks', *options, cwd=ROOT, env={'MMDATA_TEST_DATA': str(tmp_path)})
    assert 'web: skipped: it needs the photographs' in done.stderr
    (row,) = json.loads((tmp_path / 'results.json').read_text())['rows']
    assert row['result'] == row['values']['ours'] / row['values']['at step 10']
    assert (tmp_path / 'chart.png').read_bytes().startswith(b'\x89PNG')
