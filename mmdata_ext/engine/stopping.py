"""Stop a run at the right moment: when its loss is not finite, and when it is told to."""

from __future__ import annotations

import signal
import threading
from typing import Any

from mmengine.hooks import Hook
from mmengine.logging import HistoryBuffer

from ..core.ranks import on_any_rank
from .divergence import bad_steps_allowed, diverged, has_finite_losses
from .hooks import saving_hooks

LOGGED_STEPS = 100


class RunGuard(Hook):
    """``StreamRunner`` adds this hook to every run."""

    priority = 85  # after the schedulers have stepped, and before a checkpoint is saved

    def __init__(self) -> None:
        self._told_to_stop = False
        self._earlier_handler: Any = None
        self._bad_steps = 0

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        """Until the first step there is nothing to save, and SIGTERM acts as it always does."""
        if self._earlier_handler is None and threading.current_thread() is threading.main_thread():
            self._earlier_handler = signal.signal(signal.SIGTERM, self._note) or signal.SIG_DFL

    def _note(self, number: int, frame: Any) -> None:
        self._told_to_stop = True

    def release_signal(self) -> None:
        if self._earlier_handler is not None:
            signal.signal(signal.SIGTERM, self._earlier_handler)
        self._earlier_handler, self._told_to_stop = None, False

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        is_bad, must_stop = on_any_rank(not has_finite_losses(outputs), self._told_to_stop)
        self._bad_steps = self._bad_steps + 1 if is_bad else 0
        if self._bad_steps > bad_steps_allowed(runner.optim_wrapper):
            raise diverged(runner, 'The loss', runner.iter + 1 - self._bad_steps)
        if must_stop and all([hook.save_now(runner) for hook in saving_hooks(runner)]):
            runner.logger.warning(
                f'Stopped by SIGTERM after step {runner.iter + 1}. To go on, pass --resume.'
            )
            if callable(self._earlier_handler):
                self._earlier_handler(signal.SIGTERM, None)
            raise SystemExit(128 + signal.SIGTERM)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        """MMEngine would save every value that was ever logged."""
        keep = max(LOGGED_STEPS, runner.log_processor.window_size)
        scalars = checkpoint['message_hub']['log_scalars']
        for name, history in scalars.items():
            scalars[name] = HistoryBuffer(*(column[-keep:] for column in history.data))
