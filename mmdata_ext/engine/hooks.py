"""MMEngine's checkpoint hook, made safe against kills and moved folders."""

from __future__ import annotations

import inspect
import os
from typing import Any

from mmengine.hooks import CheckpointHook

from ..errors import check_choice
from ..registry import HOOKS, register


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

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        self._training = True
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
        # Gradients that are still accumulating are in no checkpoint.
        if self._postponed and getattr(runner.optim_wrapper, 'should_update', lambda: True)():
            self._postponed = False
            self._save_checkpoint(runner)

    def _save_checkpoint(self, runner: Any) -> None:
        super()._save_checkpoint(runner)
        self._remove_old()

    def after_val_epoch(self, runner: Any, metrics: dict) -> None:
        if not self._training:
            return
        for name in self.save_best or ():
            check_choice('save_best', name, [*metrics, 'auto'])
        super().after_val_epoch(runner, metrics)
        self._remove_old()

    def after_train(self, runner: Any) -> None:
        self._training = False
        super().after_train(runner)

    def _remove_old(self) -> None:
        best = getattr(self, 'best_ckpt_path_dict', {}).values()
        self.file_backend.finish({self.last_ckpt, getattr(self, 'best_ckpt_path', None), *best})
