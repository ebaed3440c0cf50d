"""Keep what tells the user nothing out of a run's log."""

from __future__ import annotations

import importlib.util
import logging
from typing import Any

import torch
from mmengine.runner import LogProcessor, Runner

from ..evaluation.classification import is_of_one_class
from ..evaluation.intervals import with_bounds

# MMEngine's checkpoint code warns of its own use of these, which no user can change.
_OWN_WARNINGS = ('"FileClient" will be deprecated', '"HardDiskBackend" is the alias')
_DATA_NOTES = (': read as ', 'Using generated drawings')


class QuietFilter(logging.Filter):
    """Also drops a description of data that repeats the last, as each of its splits would give."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[str, str] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if not (kind := next((words for words in _DATA_NOTES if words in text), '')):
            return not text.startswith(_OWN_WARNINGS)
        is_new, self._last[kind] = text != self._last.get(kind), text
        return is_new


class BriefLogProcessor(LogProcessor):
    """MMEngine's ``LogProcessor``, with each interval beside its figure and no figure of a class.

    ``metrics.json`` and TensorBoard still get every value.
    """

    def get_log_after_epoch(self, *args: Any, **kwargs: Any) -> tuple[dict, str]:
        tag, line = super().get_log_after_epoch(*args, **kwargs)
        numbers = {name: value for name, value in tag.items() if isinstance(value, float)}
        figures, digits = with_bounds(numbers), self.num_digits
        for name, value in numbers.items():
            item = f'  {name}: {value:.{digits}f}'
            if name not in figures or is_of_one_class(name):
                line = line.replace(item, '', 1)
            elif bounds := figures[name][1]:
                line = line.replace(item, f'{item} ({bounds[0]:.3f} to {bounds[1]:.3f})', 1)
        return tag, line


class BriefLogRunner(Runner):
    """The stock ``Runner`` with a short log, and TensorBoard's curves where that is installed."""

    def _log_env(self, env_cfg: dict) -> None:
        device = torch.cuda.get_device_name() if torch.cuda.is_available() else 'the CPU'
        self.logger.info(
            f'torch {torch.__version__} on {device}, {self.world_size} process(es), seed '
            f'{self.seed}. The full config, log and checkpoints are in {self.work_dir}'
        )

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        logger = super().build_logger(*args, **kwargs)
        logger.addFilter(QuietFilter())
        return logger

    def build_log_processor(self, log_processor: Any) -> Any:
        if isinstance(log_processor, dict) and 'type' not in log_processor:
            return BriefLogProcessor(**log_processor)
        return super().build_log_processor(log_processor)

    def get_hooks_info(self) -> str:
        return ', '.join(type(hook).__name__ for hook in self.hooks)

    def build_visualizer(self, visualizer: Any = None) -> Any:
        if visualizer is None and importlib.util.find_spec('tensorboard'):
            backends = [dict(type='LocalVisBackend'), dict(type='TensorboardVisBackend')]
            visualizer = dict(type='mmengine.Visualizer', vis_backends=backends)
        return super().build_visualizer(visualizer)
