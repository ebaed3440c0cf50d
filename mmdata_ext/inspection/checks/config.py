"""Read all of a config's data before a job does."""

from __future__ import annotations

import copy
from typing import Any

from mmengine.config import Config
from mmengine.registry import DefaultScope

from ...core.batch import count_rows
from ...core.protocols import Traits
from ...datasets.foreign import task_of_type
from ...engine.config import leaf_datasets
from ...engine.loaders import build_loader, custom_part
from ...errors import ConfigError
from ...registry import DATASETS, type_of
from ..findings import DataReport, recording
from ..task import SplitToCheck, Survey, task_named

SPLITS = ('train', 'val', 'test')


def check_data(cfg: Config) -> DataReport:
    """Read every sample of the train, val and test datasets, and list what is wrong."""
    loaders = {s: loader for s in SPLITS if (loader := cfg.get(f'{s}_dataloader'))}
    if not loaders:
        raise ConfigError(f'{cfg.filename} has no dataloader, so there is nothing to check.')
    report = DataReport()
    if 'val' in loaders and loaders['val'].get('dataset') == loaders.get('test', {}).get('dataset'):
        del loaders['val']
    surveys: dict[str, Survey] = {}
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        for split, loader in loaders.items():
            with recording(report, split):
                task = task_named(_task_of(loader))
                metrics = _metrics(cfg.get(f'{split}_evaluator') or [])
                to_check = SplitToCheck(split, _without_cache(loader), metrics, report, {**surveys})
                if survey := task.check(to_check):
                    if type(survey) is type(surveys.get('train')):
                        survey.compare_with(surveys['train'])
                    surveys[split] = survey
                if report.has_errors(split):
                    continue
                # The faults are listed by now. What else is logged, as by packing, is no fault.
                with recording(report, split, loudest='note'):
                    _try_loader(split, loader, report, whole=split not in report.splits)
    return report


def _task_of(loader: dict) -> str:
    """From the datasets' classes, because building one may fail."""
    leaves = leaf_datasets(loader.get('dataset'))
    tasks = {task_of_type(type_of(DATASETS, leaf)) for leaf in leaves}
    return tasks.pop() if len(tasks) == 1 else Traits.task


def _metrics(evaluator: Any) -> list[dict]:
    return evaluator.get('metrics', [evaluator]) if isinstance(evaluator, dict) else evaluator


def _without_cache(loader: dict) -> dict:
    """A cache would be filled for nothing, and would stop at the first broken file."""
    loader = copy.deepcopy(loader)
    for leaf in leaf_datasets(loader.get('dataset')):
        if leaf.get('cache') in (True, 'auto'):
            leaf['cache'] = False
    return loader


def _try_loader(split: str, loader_cfg: dict, report: DataReport, whole: bool) -> None:
    """Run the pipeline as a job would: on one batch, or on all if nothing has read them yet."""
    loader_cfg = {**_without_cache(loader_cfg), 'num_workers': 0}
    if whole or custom_part(loader_cfg):
        loader_cfg = {k: loader_cfg.get(k) for k in ('dataset', 'batch_size', 'global_batch_size')}
    if whole:
        batches = build_loader(loader_cfg, 0, training=False)
        report.splits[split] = {'samples': sum(map(count_rows, batches))}
    else:
        next(iter(build_loader(loader_cfg, 0, training=split == 'train')))
