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
from ...engine.several_sets import several_sets
from ...engine.specs import RunData
from ...errors import ConfigError
from ...registry import DATASETS, type_of
from ..findings import DataReport, recording
from ..task import SplitToCheck, Survey, task_named


def check_data(cfg: Config) -> DataReport:
    """Read every sample of the train, val and test datasets, as a run would have them."""
    data, report = RunData.of_config(cfg), DataReport()
    named = {f'test {name}': name for name in several_sets(data.loaders['test'])}
    single = {s: own for s, own in data.loaders.items() if own and not (named and s == 'test')}
    datasets = {s: own.get('dataset') for s, own in single.items()} | named
    if not datasets:
        raise ConfigError(f'{cfg.filename} has no dataloader, so there is nothing to check.')
    if datasets.get('val') == datasets.get('test') and not data.selector:
        datasets.pop('val', None)
    surveys: dict[str, Survey] = {}
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        for split in datasets:
            with recording(report, split):
                stage = 'test' if split in named else split
                if (loader := data.loader(stage)) is None:
                    continue
                loader = several_sets(loader)[named[split]] if split in named else loader
                task = task_named(_task_of(loader))
                metrics = _metrics(loader.pop('evaluator', cfg.get(f'{stage}_evaluator')) or [])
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
