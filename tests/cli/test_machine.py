import json
import os
from pathlib import Path

import pytest

from tests.support import run

CORES = sorted(os.sched_getaffinity(0))[:2]
pytestmark = pytest.mark.skipif(
    len(CORES) < 2 or not Path('/proc/self/schedstat').exists(),
    reason="needs two cores and the scheduler's statistics",
)

LAUNCH = f"""
import os, sys
os.sched_setaffinity(0, {CORES})
os.execv(sys.executable, [sys.executable, '-m', 'mmdata_ext', 'train', 'config.py'])
"""
PROBE = """
import json, os, resource, subprocess, sys, time
import torch

values = torch.randn(200_000)
sums = set()

def threads_sleep_between_operations():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(20):
        sums.add(values.sin().sum().item())
        gap = time.perf_counter() + 0.0003
        while time.perf_counter() < gap:
            pass
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before >= 20

def threads_spin_after_a_rest():
    time.sleep(2.5)
    return not threads_sleep_between_operations()

def happens(check, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        if check():
            return True
    return False

threads_sleep_between_operations()
busy = [subprocess.Popen([sys.executable, '-c', 'while True: pass']) for _ in range(3)]
try:
    slept = happens(threads_sleep_between_operations, float(os.environ['PATIENCE']))
finally:
    for process in busy:
        process.kill()
        process.wait()
print(json.dumps([slept, happens(threads_spin_after_a_rest, 120), len(sums)]))
raise SystemExit
"""


@pytest.mark.parametrize(
    'chosen', [{}, {'OMP_WAIT_POLICY': 'ACTIVE'}, {'GOMP_SPINCOUNT': 'INFINITE'}], ids=str
)
def test_threads_stop_spinning_while_cores_are_scarce_unless_the_user_has_chosen(tmp_path, chosen):
    (tmp_path / 'probe.py').write_text(PROBE)
    (tmp_path / 'config.py').write_text("custom_imports = dict(imports=['probe'])")
    env = {'OMP_NUM_THREADS': '2', 'PATIENCE': '3' if chosen else '60', **chosen}
    done = run('-c', LAUNCH, env=env, cwd=tmp_path)
    slept_when_busy, spun_afterwards, distinct_sums = json.loads(done.stdout)
    assert slept_when_busy == (not chosen) and spun_afterwards and distinct_sums == 1
