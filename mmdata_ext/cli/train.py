"""Train a model from a config."""

from __future__ import annotations

import argparse

from .options import add_config_arguments, add_job_arguments, job_config_from, require_keys, running


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_job_arguments(parser)
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help="go on from the work folder's latest checkpoint, or from this one",
    )
    parser.add_argument(
        '--auto-scale-lr',
        action='store_true',
        help="scale the learning rate by the global batch over the config's base_batch_size",
    )


def run(args: argparse.Namespace) -> None:
    from ..engine.amp import enable_amp

    cfg = job_config_from(args)
    require_keys(cfg, 'model', 'train_dataloader', 'train_cfg')
    if args.resume:
        cfg.resume = args.resume
    if args.auto_scale_lr:
        cfg.auto_scale_lr = {**cfg.get('auto_scale_lr', {}), 'enable': True}
    if args.amp:
        enable_amp(cfg)
    with running(cfg) as runner:
        runner.train()
