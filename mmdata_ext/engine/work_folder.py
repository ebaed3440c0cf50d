"""A work folder: one run at a time, its results, and no run written over by the next."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import numbers
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ..errors import TrainingError, inform, warn
from ..storage.files import lock, remove, write_text
from ..storage.outputs import mark, require_writable

EARLIER = 'earlier'
PATIENCE_SECONDS = 8.0  # the workers of a killed run hold its lock until they notice

_RESULTS = ('metrics.json', 'report.html', 'last_checkpoint')
_METRICS = r'\A\{(\n  "[^\n]*": -?\d+[.e][-+\de]*,?)*\n?\}\n\Z'
_SPEC = r'\A\{\n  "version": \d+,\n  "task"'
_DUMP = mark('train') + r"|\nlauncher = '\w+'\n.*\nwork_dir = "  # ours, or any MMEngine job's


@contextlib.contextmanager
def occupying(folder: Path) -> Iterator[None]:
    """Hold the folder's lock."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(lock(folder / 'training', patience=PATIENCE_SECONDS))
        except TimeoutError as error:
            raise TrainingError(
                f'Another run is training in {folder}. Wait for it to end, or give this one a '
                f'folder of its own with --work-dir. ({error})'
            ) from None
        yield


def clear_unfinished_saves(folder: Path) -> None:
    for pattern in ('.*.pth.tmp', '.metrics.json.*.tmp'):
        for path in folder.glob(pattern):
            remove(path)


def check_files(folder: Path, config: Path | None = None) -> None:
    """Refuse a folder whose own file has the name of a result, or of a new run's ``config``."""
    require_writable(folder / 'metrics.json', _METRICS, "a run's metrics")
    if config is not None:
        require_writable(config, _DUMP, "a run's copy of its config")
        for path in folder.glob('dataset_spec*.json'):
            require_writable(path, _SPEC, "a run's spec")


def set_aside(folder: Path, checkpoints: Iterable[Path], config: Path) -> None:
    """Move checkpoints and results into ``earlier/``, with a copy of the config. Logs stay."""
    files = [path for path in (*checkpoints, *(folder / n for n in _RESULTS)) if path.is_file()]
    if not files:
        return
    ended = time.strftime('%Y%m%d_%H%M%S', time.localtime(max(f.stat().st_mtime for f in files)))
    names = itertools.chain([ended], (f'{ended}_{number}' for number in itertools.count(1)))
    home = next(path for name in names if not (path := folder / EARLIER / name).exists())
    home.mkdir(parents=True)
    for path in files + list(folder.glob('dataset_spec*.json')):
        path.rename(home / path.name)
    if config.is_file():
        shutil.copy2(config, home)
    inform(f'Moved the files of an earlier run to {home}. To go on with a run, pass --resume.')


def mention_of_earlier_runs(folder: Path) -> str:
    """The end of a message about a folder whose own run is unfinished."""
    earlier = sorted(folder.glob(f'{EARLIER}/*/'))
    return f' The run before it is in {earlier[-1]}.' if earlier else ''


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


def write_specs(folder: Path, specs: Iterable[Mapping[str, Any] | None]) -> None:
    """Save the spec of each of the run's sets of data, the training data's first."""
    for number, spec in enumerate(filter(None, specs), 1):
        name = 'dataset_spec.json' if number == 1 else f'dataset_spec_{number}.json'
        write_text(folder / name, json.dumps(spec, indent=2) + '\n')
