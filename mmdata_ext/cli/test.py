"""Evaluate a checkpoint. This needs no training data."""

from __future__ import annotations

import argparse
from pathlib import Path

from .options import add_config_arguments, add_job_arguments, job_config_from, require_keys, running


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        'checkpoint',
        nargs='?',
        help='a .pth file, or a work folder for its best one (default: the work folder)',
    )
    add_job_arguments(parser)
    parser.add_argument(
        '--resume', action='store_true', help="use the work folder's latest checkpoint"
    )
    parser.add_argument(
        '--report',
        nargs='?',
        const='',
        metavar='FILE',
        help='write an HTML page (default: report.html in the work folder)',
    )


def run(args: argparse.Namespace) -> None:
    from ..inspection import write_report

    cfg = job_config_from(args)
    require_keys(cfg, 'model', 'test_dataloader', 'test_evaluator')
    cfg.trained_on = cfg.get('train_dataloader')  # it has a say in what the data is
    for key in ('train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler'):
        cfg[key] = None
    cfg.load_from = args.checkpoint or cfg.work_dir
    cfg.resume = args.resume and not args.checkpoint
    cfg.test_cfg = {**(cfg.get('test_cfg') or {}), **({'fp16': True} if args.amp else {})}
    with running(cfg) as runner:
        metrics = runner.test()
        if args.report is not None and runner.rank == 0:
            path = Path(args.report or Path(runner.work_dir, 'report.html'))
            write_report(runner, metrics, path)
            runner.logger.info(f'Wrote {path}')
