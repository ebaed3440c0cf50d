"""Run a script, and say if gloo's threads end with the group: ends_its_threads.py SCRIPT [ARGS]"""

import contextlib
import runpy
import sys
import time
from pathlib import Path

import torch.distributed as dist

destroy = dist.destroy_process_group


def gloo_is_running():
    for name in Path('/proc/self/task').glob('*/comm'):
        with contextlib.suppress(OSError):
            if 'gloo' in name.read_text():
                return True
    return False


def destroy_and_look():
    assert gloo_is_running()
    destroy()
    patience = time.monotonic() + 10  # a joined thread stays listed for a moment
    while gloo_is_running() and time.monotonic() < patience:
        time.sleep(0.01)
    print('threads left' if gloo_is_running() else 'threads ended')


dist.destroy_process_group = destroy_and_look
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name='__main__')
