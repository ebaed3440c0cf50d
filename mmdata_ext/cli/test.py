"""Evaluate a checkpoint. This needs no training data."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import ConfigError
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'config',
        help='a config file or a shipped name; or a MODEL, which --data-root is enough for',
    )
    options.add_config_changes(parser)
    parser.add_argument(
        'checkpoint',
        nargs='?',
        help='a .pth file, or a work folder for its best one (default: the work folder)',
    )
    options.add_job_arguments(parser)
    options.add_data_arguments(parser.add_argument_group('how to read --data-root, with a MODEL'))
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
    parser.add_argument('--out', metavar='FILE.pkl', help='save the predictions, as a pickled list')
    parser.add_argument(
        '--tta', action='store_true', help="use the config's test-time augmentation"
    )


def run(args: argparse.Namespace) -> None:
    from ..engine.config import with_options
    from ..engine.model_config import config_of_model, names_a_model
    from ..engine.predictions import PredictionsHook
    from ..engine.stock import enable_tta
    from ..inspection import write_report

    cfg, reading = None, options.data_arguments(args)
    if names_a_model(args.config):
        if args.checkpoint or args.resume:
            raise ConfigError(
                f'{args.config} is a MODEL. Name no other checkpoint, or a config first.'
            )
        cfg = config_of_model(args.config, args.data_root)
        cfg.test_dataloader.dataset.update(reading)
        cfg = with_options(cfg, options.parse_options('--cfg-options', args.cfg_options))
        args.checkpoint = cfg.load_from
    elif reading:
        raise ConfigError(f'With a config, set {next(iter(reading))} on its dataset.')
    cfg = options.job_config_from(args, cfg)
    options.require_keys(cfg, 'model', 'test_dataloader', 'test_evaluator')
    cfg.trained_on = cfg.get('train_dataloader')  # it has a say in what the data is
    for key in ('train_dataloader', 'train_cfg', 'optim_wrapper', 'param_scheduler'):
        cfg[key] = None
    cfg.load_from = args.checkpoint or cfg.work_dir
    cfg.resume = args.resume and not args.checkpoint
    cfg.test_cfg = {**(cfg.get('test_cfg') or {}), **({'fp16': True} if args.amp else {})}
    if args.report == '':
        args.report = Path(cfg.work_dir, 'report.html')
    if args.out and not args.out.endswith(('.pkl', '.pickle')):
        raise ConfigError(f'--out must end with .pkl, but is "{args.out}".')
    if args.tta:
        enable_tta(cfg)
    options.check_outputs(args)
    with options.running(cfg) as runner:
        if args.out:
            runner.register_hook(PredictionsHook(args.out))
        metrics = runner.test()
        if args.report is not None and runner.rank == 0:
            for written in write_report(runner, metrics, args.report):
                runner.logger.info(f'Wrote {written}')
