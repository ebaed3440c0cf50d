"""An evaluation's line in the log."""

from __future__ import annotations

from typing import Any

from mmengine.runner import LogProcessor

from .classification import is_of_one_class
from .intervals import with_bounds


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
