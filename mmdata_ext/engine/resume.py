"""Put a runner back where a checkpoint left it."""

from __future__ import annotations

from typing import Any

from mmengine.runner.checkpoint import load_state_dict

from ..codecs.checkpoints import FORMAT_VERSION, run_record, weights_of
from ..core.protocols import TrainingLoader
from ..errors import ConfigError
from ..models.weights import load_all_weights
from .checkpoints import Start
from .recipe import point_out_differences, record_recipe
from .stock import early_stopping_state, resume_early_stopping


def load_start(runner: Any, start: Start) -> None:
    """Load a checkpoint in order to evaluate it, to resume it, or to fine-tune it."""
    path, checkpoint, resumes = start
    runner.call_hook('after_load_checkpoint', checkpoint=checkpoint)
    if runner._train_loop is None or isinstance(runner._train_loop, dict):
        load_all_weights(runner.bare_model, checkpoint, path)
        point_out_differences(runner.cfg, checkpoint, path)
    elif resumes:
        _resume(runner, checkpoint, path)
    else:  # fine-tuning may leave out or reshape some weights
        load_state_dict(runner.bare_model, weights_of(checkpoint), logger=runner.logger)
    runner.logger.info(f'Loaded {path}')


def record_of(runner: Any) -> dict[str, Any]:
    """What our runner adds to a checkpoint."""
    loader = runner.train_dataloader
    record = {
        'version': FORMAT_VERSION,
        'started': runner.started,
        'facts': runner._facts,
        'schedule': schedule_of(runner),
        'steps': runner.max_iters,
        'recipe': record_recipe(runner.cfg, runner.bare_model, runner._facts, loader.dataset),
        'early_stopping': early_stopping_state(runner),
        'history': runner.data.history.to_dict(),
    }
    if isinstance(loader, TrainingLoader):
        record |= {'data': loader.signature(), 'loader': loader.state_dict()}
    return record


def schedule_of(runner: Any) -> str:
    """Differs when the learning rates would."""
    scaling = runner.auto_scale_lr or {}
    base = [scaling['base_batch_size']] if scaling.get('enable') else []
    return repr(
        (*map(runner.cfg.get, ('param_scheduler', 'optim_wrapper')), runner.max_iters, *base)
    )


def _resume(runner: Any, checkpoint: dict[str, Any], path: str) -> None:
    """Restore weights, optimizer, schedule, step and seed. The loops and optimizer are built."""
    if 'optimizer' not in checkpoint:
        raise ConfigError(
            f'{path} has no optimizer state, so it cannot be resumed. To start from its weights, '
            f'use --cfg-options load_from={path}.'
        )
    meta, record, loader = checkpoint['meta'], run_record(checkpoint), runner.train_dataloader
    if isinstance(loader, TrainingLoader) and record.get('data'):
        _refuse_changes(record['data'], loader.signature(), path)
        if record['loader']:  # the first checkpoints hold only the step
            loader.load_state_dict(record['loader'])
    load_all_weights(runner.bare_model, checkpoint, path)
    runner.train_loop._epoch, runner.train_loop._iter = meta['epoch'], meta['iter']
    runner.started = record.get('started', runner.started)
    resume_early_stopping(runner, record.get('early_stopping', []))
    runner.message_hub.load_state_dict(checkpoint['message_hub'])
    runner.message_hub.update_info('last_ckpt', path)
    if meta['seed'] != runner.data_seed:
        runner.logger.info(f"Going on with the checkpoint's seed, {meta['seed']}.")
        runner.set_randomness(**{**runner._randomness_cfg, 'seed': meta['seed']})

    schedulers, schedule = _flat(runner.param_schedulers), schedule_of(runner)
    for scheduler in schedulers:
        scheduler.optimizer._global_step = 0  # or it warns that the optimizer has not stepped
    if record.get('schedule', schedule) == schedule and 'param_schedulers' in checkpoint:
        runner.optim_wrapper.load_state_dict(checkpoint['optimizer'])
        for scheduler, state in zip(schedulers, _flat(checkpoint['param_schedulers'])):
            scheduler.load_state_dict(state)
    else:
        if schedulers:
            runner.logger.info("Following the config's schedule, from the checkpoint's step on.")
        runner.optim_wrapper.load_state_dict(
            _with_settings_of(runner.optim_wrapper.state_dict(), checkpoint['optimizer'])
        )
        _replay(schedulers, meta['epoch'], meta['iter'], len(loader))
    runner.logger.info(f'Resuming at step {meta["iter"]}.')


def _refuse_changes(before: dict[str, Any], now: dict[str, Any], path: str) -> None:
    changes = [
        f'the {name} was {before[name]} and is now {value}'
        for name, value in now.items()
        if before.get(name, value) != value
    ]
    if changes:
        raise ConfigError(
            f'Cannot resume {path}, because its steps would mean other batches: '
            f'{"; ".join(changes)}. Undo the change, or start a new run from these weights with '
            f'--cfg-options load_from={path}.'
        )


def _flat(schedulers: Any) -> list[Any]:
    if isinstance(schedulers, dict):
        return [scheduler for group in schedulers.values() for scheduler in group]
    return list(schedulers or ())


def _with_settings_of(fresh: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
    """The saved optimizer's moments, under the config's rates."""
    if 'param_groups' not in fresh:
        return {name: _with_settings_of(fresh[name], saved[name]) for name in fresh}
    return {**saved, **{k: fresh[k] for k in ('param_groups', 'base_param_settings') if k in fresh}}


def _replay(schedulers: list[Any], epochs: int, steps: int, epoch_length: int) -> None:
    """Step the schedulers in the order that training would have."""
    schedulers = [s for s in schedulers if not getattr(s, 'need_val_args', False)]
    for done in range(1, steps + 1):
        ends_epoch = done % epoch_length == 0 and done // epoch_length <= epochs
        for by_epoch in (False, True) if ends_epoch else (False,):
            for scheduler in schedulers:
                if scheduler.by_epoch == by_epoch:
                    scheduler.step()
