"""Describe a finished evaluation in one HTML page."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..datasets.source import traits_of
from ..engine.config import leaf_datasets
from ..engine.several_sets import SeveralSetsLoop, several_sets
from ..evaluation import SampleMetric
from ..evaluation.classification import is_of_one_class
from ..evaluation.intervals import with_bounds
from ..storage.files import StrPath
from ..storage.outputs import REPORT, require_writable
from ..visualization import Page
from .task import Evaluation, task_named


def write_report(runner: Any, metrics: Mapping[str, Any], path: StrPath) -> list[Path]:
    """Call this on rank 0, with what ``runner.test()`` returned. Gives the files written.

    Each of several test sets gets a page, with its name in the file's.
    """
    path = Path(path)
    if not isinstance(runner.test_loop, SeveralSetsLoop):
        _write(runner, runner.test_loop, runner.cfg.get('test_dataloader'), metrics, path)
        return [path]
    paths = []
    for name, loader in several_sets(runner.data.loaders['test']).items():
        paths.append(path.with_stem(f'{path.stem}_{name.replace("/", "_")}'))
        _write(
            runner, runner.test_loop.loops[name], loader, runner.test_loop.figures[name], paths[-1]
        )
    return paths


def _write(runner: Any, loop: Any, loader: Any, metrics: Mapping[str, Any], path: StrPath) -> None:
    require_writable(path, REPORT, 'a report')
    page = Page(f'Test report: {Path(runner.cfg.filename or "model").stem}')
    dataset, leaves = loop.dataloader.dataset, leaf_datasets(loader)
    places = (leaf.get('ann_file') or leaf.get('data_root') or leaf['type'] for leaf in leaves)
    page.text(f'Data: {", ".join(dict.fromkeys(map(str, places))) or type(dataset).__name__}')
    page.text(f'Weights: {runner.cfg.get("load_from") or runner.work_dir}')
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    figures = {n: both for n, both in with_bounds(numbers).items() if not is_of_one_class(n)}
    notes = {name: '{:.3f} to {:.3f}'.format(*ends) for name, (_, ends) in figures.items() if ends}
    texts = {n: f'{v:,}' if isinstance(v, int) else f'{v:.4f}' for n, (v, _) in figures.items()}
    page.figures(texts, notes)
    if 'left_out_samples' in metrics:
        page.text('What the model has seen is left out. Only figures named as_given/ count it.')
    if notes:
        page.text(
            'Below each figure is its 95% interval: how far it could move on other test data of '
            'the same kind. It does not cover training again with another seed.'
        )
    evaluation = Evaluation(dataset, loop.evaluator.metrics)
    tasks = [metric.TASK for metric in evaluation.metrics_of(SampleMetric)]
    for name in dict.fromkeys([traits_of(dataset).task, *tasks]):
        if name:
            task_named(name).report(page, evaluation)
    page.save(path)
