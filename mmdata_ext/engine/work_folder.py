"""One run at a time in a work folder, and no run written over by the next."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import TrainingError, inform
from ..storage.files import lock, remove

EARLIER = 'earlier'
PATIENCE_SECONDS = 8.0  # the workers of a killed run hold its lock until they notice

_RESULTS = ('metrics.json', 'report.html', 'last_checkpoint')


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


def set_aside(folder: Path, checkpoints: Iterable[Path], config: Path) -> None:
    """Move a run's checkpoints, results and config into ``earlier/``. Logs have their own names."""
    files = [path for path in (*checkpoints, *(folder / n for n in _RESULTS)) if path.is_file()]
    if not files:
        return
    ended = time.strftime('%Y%m%d_%H%M%S', time.localtime(max(f.stat().st_mtime for f in files)))
    names = itertools.chain([ended], (f'{ended}_{number}' for number in itertools.count(1)))
    home = next(path for name in names if not (path := folder / EARLIER / name).exists())
    home.mkdir(parents=True)
    for path in files + [config] * config.is_file():
        path.rename(home / path.name)
    inform(f'Moved the files of an earlier run to {home}. To go on with a run, pass --resume.')


def mention_of_earlier_runs(folder: Path) -> str:
    """The end of a message about a folder whose own run is unfinished."""
    earlier = sorted(folder.glob(f'{EARLIER}/*/'))
    return f' The run before it is in {earlier[-1]}.' if earlier else ''
