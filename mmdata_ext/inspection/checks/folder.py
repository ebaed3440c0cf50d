"""Say what a folder holds, and check it with no config."""

from __future__ import annotations

import contextlib
import dataclasses
import fnmatch
import itertools
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...annotations.index import FileIndex
from ...annotations.spec import SPEC_FILE, DatasetSpec
from ...detect.choose import Ambiguous
from ...detect.task import looks_like_identities, possible_tasks
from ...engine.specs import STAGES
from ...errors import ConfigError, DataError, check_choice
from ...opening import describe_spec
from ...registry import DATASETS
from ...storage.files import StrPath
from ...storage.storage import locate
from ...storage.stores import require_folder
from ...visualization.tables import printable
from ..findings import DataReport, diverting
from .config import check_data

_PUBLISHED = {
    '*-images-idx3-ubyte*': ('mnist', 'fashion_mnist'),
    'camelyonpatch_*.h5*': ('pcam',),
    'images_background*.zip': ('reid_omniglot',),
}
# For each task: what the data is then called, its dataset, and its shipped config.
_TASKS = {
    'reid': ('identities', 'ReIDDataset', 'reid_photos'),
    'classification': ('classes', 'ClassificationDataset', 'classify_photos'),
    'separation': ('stems', 'StemDataset', 'separation_stems'),
}
# The arguments that would overrule a saved spec.
_DESCRIBING = {'layout', 'ann_file', 'columns', 'data_prefix', 'spec'}
_IMAGES = [
    dict(type='LoadImages', at_least=64),
    dict(type='ResizeImages', height=64, width=64),
    dict(type='PackBatch'),
]
_STEMS = dict(segment_seconds=1, pipeline=[dict(type='PackAudio')])


@dataclasses.dataclass
class FolderCheck:
    """What a folder is taken to be, and the faults of that reading.

    Attributes:
        task: The task that it is read for.
        description: What was recognised.
        dataset: Its dataset's config, with no ``split`` or ``pipeline``.
        spec: Its ``DatasetSpec``, as a dict.
        other_tasks: The tasks that could read it too.
        report: As from ``check_data``.
    """

    task: str
    description: str
    dataset: dict[str, Any]
    spec: dict[str, Any]
    other_tasks: list[str]
    report: DataReport

    def config_text(self) -> str:
        """A whole config file that trains on the folder."""
        arguments = ', '.join(f'{name}={value!r}' for name, value in self.dataset.items())
        loaders = (f'{split}_dataloader = dict(dataset=dataset)' for split in STAGES)
        base = f"_base_ = ['mmdata_ext::{_TASKS[self.task][2]}.py']"
        return '\n'.join([base, f'dataset = dict({arguments})', *loaders])

    def to_dict(self) -> dict[str, Any]:
        reading = {name: value for name, value in vars(self).items() if name != 'report'}
        return {**self.report.to_dict(), 'reading': {**reading, 'config': self.config_text()}}

    def format(self) -> str:
        lines = [printable(f'Taken as {_TASKS[self.task][0]}: {self.description}.')]
        lines += [f'To take it as {_TASKS[t][0]}, add --task {t}.' for t in self.other_tasks]
        advice = 'To train on it, save this as my_config.py, and run: mmdata train my_config.py'
        return '\n'.join([*lines, '', self.report.format(), '', advice, '', self.config_text()])


def check_folder(
    folder: StrPath, task: str | None = None, save: bool = False, **arguments: Any
) -> FolderCheck:
    """Recognise a folder, archive or URL, and check all its splits.

    Args:
        folder: What would be the ``data_root``.
        task: ``'reid'``, ``'classification'`` or ``'separation'``. By default the likeliest.
        save: Write the spec as ``mmdata.json`` in the folder. One that differs is kept beside it.
        **arguments: The dataset's, such as ``layout``, ``ann_file``, ``columns`` or ``group_by``.
    """
    index = FileIndex(root := locate(folder))
    require_folder(root, 'Give a folder, a .zip or .tar, a URL, or a config.')
    if save and not os.path.isdir(root):
        raise ConfigError(f'--save needs a local folder. For {root}, use the printed config.')
    # The datasets log the same again, and the report has it from them.
    with diverting(lambda entry: None):
        tasks = _tasks_to_try(index, task, arguments)
        # A spec that names only its task reads past a saved one of another task.
        afresh = {'spec': {'task': task}} if save and task else {}
        opened, *others = _open(root, tasks, afresh | arguments)
    spec, task = opened.spec, opened.TASK
    dataset, description = dict(type=_TASKS[task][1], data_root=root), describe_spec(spec)
    if save:
        description += _save(spec, Path(root, SPEC_FILE))
    dataset |= {name: own for name, own in arguments.items() if not (save and name in _DESCRIBING)}
    common = dataset | (_STEMS if task == 'separation' else {'pipeline': _IMAGES})
    present = {name if name in STAGES else 'test' for name in opened.splits}
    each = {name: dict(common, split=name, test_mode=name != 'train') for name in present}
    loaders = {f'{name}_dataloader': dict(batch_size=2, dataset=each[name]) for name in each}
    report = check_data(Config(loaders))
    return FolderCheck(task, description, dataset, spec.to_dict(), [o.TASK for o in others], report)


def _tasks_to_try(index: FileIndex, task: str | None, arguments: dict[str, Any]) -> list[str]:
    for pattern, configs in _PUBLISHED.items():
        if not arguments and (names := fnmatch.filter(index.files(''), pattern)):
            runs = (f'mmdata check {c} --data-root {shlex.quote(index.root)}' for c in configs)
            raise ConfigError(
                f'{index.root} has {names[0]}, a file of a published set with a config of its own. '
                f'Run: {", or ".join(runs)}'
            )
    if task is not None:
        check_choice('task', task, _TASKS)
        return [task]
    if not arguments.keys() & _DESCRIBING and SPEC_FILE in index.files(''):
        return [DatasetSpec.load(index.whole(SPEC_FILE)).task]
    return possible_tasks(index, arguments)


def _open(root: str, tasks: list[str], arguments: dict[str, Any]) -> list[Any]:
    """A dataset for each task that can read the data, likeliest first."""
    opened, errors = [], []
    for task in tasks:
        config = dict(arguments, type=_TASKS[task][1], data_root=root, split='train')
        dataset = DATASETS.build(config | {'lazy_init': True})
        try:
            _ = dataset.spec
            opened.append(dataset)
        except (ConfigError, DataError) as error:
            errors.append(error)
    if not opened:
        raise next((error for error in errors if isinstance(error, Ambiguous)), errors[0])
    is_first = len(opened) == 1 or looks_like_identities(*opened[0].read_all_splits()[:2])
    return opened if is_first else opened[::-1]


def _save(spec: DatasetSpec, path: Path) -> str:
    """Write the spec, and say so. A file that says anything else may hold a person's work."""
    kept = ''
    if path.exists():
        with contextlib.suppress(DataError):
            if DatasetSpec.load(path).to_dict() == spec.to_dict():
                return f'. {path} says so already'
        names = (f'{path}.old{number}' for number in itertools.count(1))
        kept = shutil.copy2(path, next(name for name in names if not os.path.exists(name)))
    spec.save(path)
    return f'. Wrote {path}' + f', and kept the earlier one as {kept}' * bool(kept)
