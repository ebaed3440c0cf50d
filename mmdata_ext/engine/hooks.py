"""MMEngine's checkpoint hook, made safe against kills, NaNs and moved folders."""

from __future__ import annotations

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.hooks import CheckpointHook

from ..core.ranks import from_rank_zero
from ..errors import check_choice
from ..registry import HOOKS, register
from .divergence import diverged, weights_not_finite

_INTERRUPTED = 'interrupted.pth'


class _LateRemoval:
    """A file backend that removes old checkpoints only once the new one is written."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._doomed: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def remove(self, path: str) -> None:
        self._doomed.append(path)

    def finish(self, keep: set[Any]) -> None:
        for path in set(self._doomed) - keep:
            self._backend.remove(path)
        self._doomed.clear()


@register(HOOKS)
class SafeCheckpointHook(CheckpointHook):
    """Takes ``CheckpointHook``'s arguments. ``StreamRunner`` uses it in that one's place."""

    def __init__(self, **kwargs: Any) -> None:
        for name in kwargs:
            check_choice(
                'An argument of CheckpointHook', name, inspect.signature(CheckpointHook).parameters
            )
        super().__init__(**kwargs)
        self._training = self._postponed = False
        self._never_finite: set[str] = set()  # such as a mask of infinities
        self._given_out_dir = self.out_dir

    def saved_files(self, work_dir: str) -> tuple[Path, list[Path]]:
        """Where it saves, and the files there with a name that a run gives its checkpoints."""
        folder = Path(work_dir)
        if self._given_out_dir not in (None, work_dir):
            folder = Path(self._given_out_dir, folder.name)
        own = re.sub(r'\{.*?\}', '[0-9]*', self.filename_tmpl)
        patterns = (own, 'iter_[0-9]*.pth', 'epoch_[0-9]*.pth', 'best_*.pth', _INTERRUPTED)
        return folder, sorted({path for pattern in patterns for path in folder.glob(pattern)})

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        self._training = True
        self._never_finite = weights_not_finite(runner.model)
        self.file_backend: Any = _LateRemoval(self.file_backend)

        def moved_here(path: str | None) -> str | None:
            """A resumed path points into the old work folder, whose files are not ours."""
            return path and self.file_backend.join_path(self.out_dir, os.path.basename(path))

        if hasattr(self, 'best_ckpt_path'):
            self.best_ckpt_path: str | None = moved_here(self.best_ckpt_path)
        for name, path in getattr(self, 'best_ckpt_path_dict', {}).items():
            self.best_ckpt_path_dict[name] = moved_here(path)

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.by_epoch:
            return
        self._postponed |= self.every_n_train_iters(runner, self.interval, self.save_begin)
        self._postponed |= self.save_last and self.is_last_train_iter(runner)
        if self._postponed and self.save_now(runner):
            self._postponed = False

    def save_now(self, runner: Any) -> bool:
        """Save the step just taken, unless its gradients, which no file holds, still accumulate."""
        if not getattr(runner.optim_wrapper, 'should_update', lambda: True)():
            return False
        if self.by_epoch:
            meta = {'epoch': runner.epoch, 'iter': runner.iter + 1}
            save = functools.partial(runner.save_checkpoint, self.out_dir, _INTERRUPTED, meta=meta)
            self._saving(runner, runner.iter, save)
        else:
            self._save_checkpoint(runner)
        return True

    def _save_checkpoint(self, runner: Any) -> None:
        save = functools.partial(super()._save_checkpoint, runner)
        self._saving(runner, runner.iter - self.by_epoch, save)

    def _save_best_checkpoint(self, runner: Any, metrics: dict) -> None:
        save = functools.partial(super()._save_best_checkpoint, runner, metrics)
        self._saving(runner, runner.iter - 1, save)

    def _saving(self, runner: Any, last_step: int, save: Callable[[], None]) -> None:
        """Rank 0 saves. The others wait, and share its error."""

        def checked() -> None:
            if broken := weights_not_finite(runner.model) - self._never_finite:
                raise diverged(runner, f'The weight {min(broken)}', last_step)
            save()
            self._remove_old()

        from_rank_zero(checked)

    def after_val_epoch(self, runner: Any, metrics: dict) -> None:
        if not self._training:
            return
        for name in self.save_best or ():
            check_choice('save_best', name, [*metrics, 'auto'])
        super().after_val_epoch(runner, metrics)

    def after_train(self, runner: Any) -> None:
        self._training = False
        if getattr(runner.train_loop, 'stop_training', False) and self.save_last:
            self._save_stopped(runner)
        super().after_train(runner)

    def _save_stopped(self, runner: Any) -> None:
        """A run that stops early has passed the moment at which its last step would be saved."""
        step, meta = (
            runner.epoch if self.by_epoch else runner.iter,
            {'epoch': runner.epoch, 'iter': runner.iter},
        )
        save = functools.partial(self._save_checkpoint_with_step, runner, step, meta)
        self._saving(runner, runner.iter - 1, save)

    def _remove_old(self) -> None:
        best = getattr(self, 'best_ckpt_path_dict', {}).values()
        self.file_backend.finish({self.last_ckpt, getattr(self, 'best_ckpt_path', None), *best})


def saving_hooks(runner: Any) -> list[SafeCheckpointHook]:
    return [hook for hook in runner.hooks if isinstance(hook, SafeCheckpointHook)]
