"""Write an evaluation's numbers to ``metrics.json``."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import TrainingError, inform, warn
from ..storage.files import write_text


def write_metrics(path: Path, metrics: Mapping[str, Any]) -> None:
    values = {
        name: float(value)
        for name, value in metrics.items()
        if isinstance(value, numbers.Real) or (torch.is_tensor(value) and value.numel() == 1)
    }
    finite = {name: value for name, value in values.items() if math.isfinite(value)}
    if left_out := ', '.join(name for name in values if name not in finite):
        if not finite:
            raise TrainingError(
                f'No metric is finite ({left_out}), so {path} was not written. If the model has '
                'diverged, train it again with a lower learning rate.'
            )
        warn(f'Left out of {path}, as not finite: {left_out}.')
    write_text(path, json.dumps(finite, indent=2) + '\n')
    inform(f'Wrote {path}')
