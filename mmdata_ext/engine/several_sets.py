"""Score each of a config's test sets by itself."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from mmengine.runner import BaseLoop

from ..errors import ConfigError
from .config import leaf_datasets


def several_sets(loader: Any) -> dict[str, dict[str, Any]]:
    """The config of each set by name, if there is a list of loaders or of datasets. Else empty."""
    if isinstance(loader, Mapping) and isinstance(loader.get('dataset'), list | tuple):
        loader = [{**loader, 'dataset': dataset} for dataset in loader['dataset']]
    if not isinstance(loader, list | tuple):
        return {}
    if not loader or not all(isinstance(own, Mapping) for own in loader):
        raise ConfigError('A list of test sets must hold one or more dict(dataset=..., ...).')
    stated = [str(own['name']) for own in loader if own.get('name')]
    if len(set(stated)) < len(stated):
        raise ConfigError(f'Each test set needs a name of its own, but they are {stated}.')
    names = [str(own.get('name') or name_of_data(own)) for own in loader]
    sets = {}
    for number, (name, own) in enumerate(zip(names, loader), 1):
        is_taken = names.count(name) > 1 and not own.get('name')
        sets[f'{name}_{number}' if is_taken else name] = {k: own[k] for k in own if k != 'name'}
    return sets


def name_of_data(loader: Mapping[str, Any]) -> str:
    """The name of the first dataset's folder, or else of its list."""
    leaf = next(leaf_datasets(loader), {})
    place = str(leaf.get('data_root') or leaf.get('ann_file') or '').partition('?')[0]
    return PurePath(place.replace(':', '/')).name or 'test'


class SeveralSetsLoop(BaseLoop):
    """Runs a test loop for each set, and puts the set's name before its figures.

    Attributes:
        loops: By the name of the set.
        figures: Those of each set, without its name.
    """

    def __init__(self, runner: Any, loops: Mapping[str, Any]) -> None:
        self._runner, self.loops = runner, loops
        self.figures: dict[str, dict[str, Any]] = {}
        for name, loop in loops.items():
            for metric in loop.evaluator.metrics:  # so that the log tells the sets apart
                metric.prefix = f'{name}/{metric.prefix}' if metric.prefix else name
        self._turn_to(next(iter(loops.values())))

    def _turn_to(self, loop: Any) -> None:
        """Hooks ask the runner for the loader and the evaluator at work."""
        self.dataloader, self.evaluator = loop.dataloader, loop.evaluator

    def run(self) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for name, loop in self.loops.items():
            self._turn_to(loop)
            own = {key.replace(f'{name}/', '', 1): value for key, value in loop.run().items()}
            self.figures[name] = own
            merged |= {f'{name}/{key}': value for key, value in own.items()}
        self.runner.last_metrics = merged
        return merged
