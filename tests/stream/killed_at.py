"""Run a script, and kill it in the optimizer step KILL_AT_STEP: killed_at.py SCRIPT [ARGUMENTS]"""

import itertools
import os
import runpy
import signal
import sys

from torch.optim.optimizer import register_optimizer_step_post_hook

steps = itertools.count(1)


def kill_if_due(*_):
    if str(next(steps)) == os.environ.get('KILL_AT_STEP'):
        os.kill(os.getpid(), signal.SIGKILL)


register_optimizer_step_post_hook(kill_if_due)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name='__main__')
