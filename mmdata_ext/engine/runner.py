"""MMEngine's Runner on Streams: CPU jobs, safe checkpoints and exact resuming."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import get_rank, master_only
from mmengine.fileio import LocalBackend, get_file_backend
from mmengine.hooks import CheckpointHook
from mmengine.model import BaseTTAModel, MMDistributedDataParallel, is_model_wrapper
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner, TestLoop, ValLoop

from ..codecs.checkpoints import META_KEY, load_checkpoint, run_record
from ..core.protocols import TrainingLoader
from ..core.ranks import from_rank_zero
from ..datasets.foreign import classes_of
from ..datasets.source import facts_of
from ..errors import ConfigError, MMDataError
from ..models.weights import load_all_weights, pretrained_last
from ..registry import HOOKS, LOOPS, RUNNERS, register, type_of
from ..storage.files import atomic_path, write_text
from ..storage.outputs import mark
from ..storage.paths import canonical
from ..stream.config import build_dataset
from . import loaders
from .checkpoints import (
    Start,
    as_trained,
    choose_start,
    fill_in,
    find_checkpoint,
    leading_to,
    open_questions,
)
from .config import (
    DATALOADERS,
    check_length,
    fill_input_size,
    give_optimizer,
    safe_to_save,
    set_formatting,
)
from .distributed import applying_sync_bn, follow_global_batch, start_process_group
from .divergence import config_name
from .hooks import saving_hooks
from .log import BriefLogRunner
from .loops import STREAM_LOOPS
from .migration import history_of
from .recipe import resize_as_trained
from .resume import load_start, record_of
from .scoring import check_evaluation, note_training_data, plan_evaluation, refuse_test_data
from .several_sets import SeveralSetsLoop, several_sets
from .specs import RunData
from .stock import check_parts, keep_stock_colours, stating_batch_size
from .stopping import RunGuard
from .work_folder import (
    check_files,
    clear_unfinished_saves,
    occupying,
    set_aside,
    write_metrics,
    write_specs,
)

_runners_by_time: Counter[str] = Counter()


@register(RUNNERS)
class StreamRunner(BriefLogRunner):
    """Takes the stock ``Runner``'s config, and writes its final metrics to ``metrics.json``."""

    last_metrics: dict[str, Any] | None = None
    skipped_in_training = 0
    started = 0.0
    _has_loaded: bool
    _start: Start | None = None
    _last: tuple[str, Any] = '', None  # the stage that is scored after training, and its loop
    _is_built = _is_training = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._arguments = inspect.signature(Runner).bind(*args, **kwargs).arguments
        super().__init__(*args, **kwargs)

    @classmethod
    def from_cfg(cls, cfg: Any) -> Any:
        cfg = copy.deepcopy(cfg)
        give_optimizer(cfg)
        fill_input_size(cfg)
        check_parts(cfg)
        return super().from_cfg(cfg)

    def setup_env(self, env_cfg: dict) -> None:
        self.cfg: Config = safe_to_save(self.cfg)  # the copy that is logged and saved
        set_formatting(self.cfg, False)
        if self.distributed:
            start_process_group(self.launcher, env_cfg.get('dist_cfg', {}))
        super().setup_env(env_cfg)
        # The time names MMEngine's logger and message hub, which two runners must not share.
        earlier = _runners_by_time[self.timestamp]
        _runners_by_time[self.timestamp] += 1
        self._timestamp: str = f'{self.timestamp}_{earlier}' if earlier else self.timestamp

    @property
    def data_seed(self) -> int:
        """The same on every rank."""
        return self.seed - (get_rank() if self._randomness_cfg.get('diff_rank_seed') else 0)

    @property
    def bare_model(self) -> Any:
        model: Any = self.model
        while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
            model = model.module
        return model

    def dump_config(self) -> None:
        """Not while the runner is built: the work folder's copy may still be another run's."""
        if self._is_built:
            self.cfg.written_by = mark('train')
            set_formatting(self.cfg, True)
            if not self.rank:  # whole or not at all, as a part would not be known as ours
                write_text(Path(self.work_dir, config_name(self)), self.cfg.dump())
            set_formatting(self.cfg, False)
        self._is_built = True

    def register_default_hooks(self, hooks: Any = None) -> None:
        hooks = {'checkpoint': dict(type='CheckpointHook', interval=1), **(hooks or {})}
        saving = hooks['checkpoint']
        if isinstance(saving, dict) and type_of(HOOKS, saving) is CheckpointHook:
            hooks['checkpoint'] = {**saving, 'type': 'mmdata_ext.SafeCheckpointHook'}
        super().register_default_hooks(hooks)
        self._guard = RunGuard()
        self.register_hook(self._guard)

    def _open_data(self, start: Start | None) -> None:
        """Begin to decide what the data is, from what the checkpoint says of it."""
        self.data, trains = RunData.of_config(self._arguments), self._train_loop is not None
        loaders = self.data.loaders
        loaders['train'] = loaders['train'] or (self._arguments.get('cfg') or {}).get('trained_on')
        self._train_dataset: Any = None
        if start:
            self.data.history = history_of(start.checkpoint, loaders['train'])
            self.data.continues = start.resumes or not trains
            if self.data.continues:
                resize_as_trained(
                    [*loaders.values(), *map(self.cfg.get, DATALOADERS)], start.checkpoint
                )

    def _loader(self, stage: str) -> Any:
        """A stage's loader, or its config under the run's specs."""
        loader = self.data.loader(stage)
        if loader is None:
            raise ConfigError('The data has no val split. Make one with val_share=0.1.')
        if stage == 'train' and isinstance(loader, dict):
            if self._train_dataset is None:
                self._train_dataset = build_dataset(loader)
            return {**loader, 'dataset': self._train_dataset}
        return loader

    def build_model(self, model: Any) -> torch.nn.Module:
        self._facts: dict[str, Any] = {}
        start = None
        with contextlib.suppress(MMDataError):  # loading reports it, if it comes to that
            start = self._checkpoint_to_start_from()
        self._open_data(start)
        if start and (start.resumes or self._train_loop is None):
            model = as_trained(model, start.checkpoint)
        if open_questions(model):
            if isinstance(self._train_dataloader, dict):
                self._facts = facts_of(self._loader('train')['dataset'])
            elif start := self._checkpoint_to_start_from():
                self._facts = run_record(start.checkpoint).get('facts', {})
            model = fill_in(model, self._facts)
        return super().build_model(model)

    def _init_model_weights(self) -> None:
        with pretrained_last(self.bare_model):
            super()._init_model_weights()

    def wrap_model(self, model_wrapper_cfg: Any, model: torch.nn.Module) -> Any:
        if is_model_wrapper(model):
            return super().wrap_model(model_wrapper_cfg, model)
        with applying_sync_bn(model, self.cfg) as model:
            if torch.cuda.is_available():
                return super().wrap_model(model_wrapper_cfg, model)
            if not self.distributed:
                return model
            if model_wrapper_cfg is not None:
                return super().wrap_model({'device_ids': None, **model_wrapper_cfg}, model)
        unused = self.cfg.get('find_unused_parameters', False)
        return MMDistributedDataParallel(
            model, broadcast_buffers=False, find_unused_parameters=unused
        )

    def _stream_loop(self, loop: Any, stage: str, default_type: type, given: Any = None) -> Any:
        """Build a stage's loader, and swap a stock loop for ours."""
        if not isinstance(loop, dict):
            return loop
        loader = given = given or self._loader(stage)
        training = stage == 'train'
        kind = type_of(LOOPS, loop, default_type)
        if isinstance(loader, dict):
            loader = loaders.for_runner(
                loader, stage, self.data_seed, self.cfg.get('replace_transforms', True)
            )
        if hasattr(loader, 'stream'):
            keep_stock_colours(self.bare_model, loader.dataset)
        setattr(self, f'_{stage}_dataloader', loader)
        if training:
            follow_global_batch(self, given, loader)
        if kind not in STREAM_LOOPS or (training and not isinstance(loader, TrainingLoader)):
            return loop
        return {**{k: v for k, v in loop.items() if k != 'by_epoch'}, 'type': STREAM_LOOPS[kind]}

    def build_train_loop(self, loop: Any) -> Any:
        by_epoch = isinstance(loop, dict) and loop.get('by_epoch', 'max_epochs' in loop)
        if isinstance(loop, dict) and type_of(LOOPS, loop, EpochBasedTrainLoop) in STREAM_LOOPS:
            loop = {key: value for key, value in loop.items() if value is not None}
            check_length(loop, self.cfg.filename or 'The config')
        default = EpochBasedTrainLoop if by_epoch else IterBasedTrainLoop
        return super().build_train_loop(self._stream_loop(loop, 'train', default))

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: Any = None) -> None:
        with stating_batch_size(self, auto_scale_lr):
            super().scale_lr(optim_wrapper, auto_scale_lr)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        try:
            return super().build_param_scheduler(scheduler)
        except (ValueError, AssertionError) as error:
            raise ConfigError(
                f'{self.cfg.filename or "The config"}: param_scheduler does not fit a run of '
                f'{self.max_iters} steps ({error}). Raise train_cfg.max_iters or max_epochs, or '
                'change param_scheduler.'
            ) from error

    def build_val_loop(self, loop: Any) -> Any:
        return super().build_val_loop(self._stream_loop(loop, 'val', ValLoop))

    def build_test_loop(self, loop: Any) -> Any:
        if not (isinstance(loop, dict) and (sets := several_sets(self._loader('test')))):
            return super().build_test_loop(self._stream_loop(loop, 'test', TestLoop))
        loops = {}
        for name, own in sets.items():
            evaluator = own.pop('evaluator', None) or self._arguments['test_evaluator']
            self._test_evaluator = copy.deepcopy(evaluator)
            loops[name] = super().build_test_loop(self._stream_loop(loop, 'test', TestLoop, own))
        return SeveralSetsLoop(self, loops)

    def _checkpoint_to_start_from(self) -> Start | None:
        self._start = self._start or choose_start(self._resume, self._load_from, self.work_dir)
        return self._start

    def load_or_resume(self) -> None:
        start = None if self._has_loaded else self._checkpoint_to_start_from()
        if self._resume and not self._has_loaded and not (start and start.resumes):
            self.logger.warning(f'{self.work_dir} has no checkpoint to resume: starting at step 0.')
        meta = start.checkpoint.get('meta', {}) if start else {}
        learnt = meta.get('dataset_meta', {}).get('classes')
        if start:
            load_start(self, start)
            self._start, self._has_loaded = None, True
        if self._is_training:
            learnt = classes_of(self.train_dataloader.dataset)
            note_training_data(self, bool(start and start.resumes))
        for stage in ('val', 'test'):
            loop = self._last[1] if self._last[0] == stage else vars(self)[f'_{stage}_loop']
            check_evaluation(self, loop, f'{stage}_dataloader', learnt)
        if self._is_training:  # last, so that a mistake in the config displaces nothing
            from_rank_zero(self._take_over_work_folder)

    def _take_over_work_folder(self) -> None:
        work_dir = Path(self.work_dir)
        saved = {work_dir: [], **dict(h.saved_files(self.work_dir) for h in saving_hooks(self))}
        for folder, checkpoints in saved.items():
            clear_unfinished_saves(folder)
            kept = leading_to(folder, self.started, self.iter) if self._resume else set()
            if (others := set(checkpoints) - kept) or not kept:
                set_aside(folder, others, folder / config_name(self))
        if canonical(self.cfg.filename or '') != canonical(work_dir / config_name(self)):
            self.dump_config()
        write_specs(work_dir, self.data.specs.values())

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        """Make :meth:`train` continue from this checkpoint, not the work folder's latest."""
        self._resume: bool | str = os.fspath(filename)
        self._start = None
        self._open_data(self._checkpoint_to_start_from())

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = load_checkpoint(find_checkpoint(filename))
        self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        load_all_weights(self.bare_model, checkpoint, filename)
        self._has_loaded = True
        if not self._is_training:
            self._open_data(Start(filename, checkpoint, False))
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        kwargs['meta'] = {**(kwargs.get('meta') or {}), META_KEY: record_of(self)}
        if not isinstance(get_file_backend(out_dir), LocalBackend):
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        with atomic_path(os.path.join(out_dir, filename), locked=True) as temporary:
            super().save_checkpoint(str(temporary.parent), temporary.name, *args, **kwargs)

    def train(self) -> torch.nn.Module:
        folder = Path(self.work_dir)
        from_rank_zero(lambda: check_files(folder, folder / config_name(self)))
        with contextlib.ExitStack() as held:
            from_rank_zero(lambda: held.enter_context(occupying(folder)))
            held.callback(self._guard.release_signal)
            if self._train_loop is not None:
                refuse_test_data(self.train_dataloader.dataset)
            validates, last = plan_evaluation(self)
            self._last, val_loop = (last, last and getattr(self, f'{last}_loop')), self._val_loop
            self.started, self._is_training = time.time(), True
            self._val_loop: Any = val_loop if validates else None
            try:
                model = super().train()
            finally:
                self._val_loop, self._is_training = val_loop, False
            if last or (validates and self.last_metrics is None):
                (self._last[1] or val_loop).run()
            self._write_metrics()
        return model

    def test(self) -> dict:
        from_rank_zero(lambda: check_files(Path(self.work_dir)))
        metrics = super().test()
        self._write_metrics()
        return metrics

    def _write_metrics(self) -> None:
        skipped = {'skipped_in_training': self.skipped_in_training}
        metrics = {**(self.last_metrics or {}), **(skipped if self.skipped_in_training else {})}
        from_rank_zero(lambda: write_metrics(Path(self.work_dir, 'metrics.json'), metrics))
