"""Keep what tells the user nothing out of a run's log."""

from __future__ import annotations

import logging
from typing import Any

from mmengine.runner import LogProcessor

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
