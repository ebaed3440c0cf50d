"""Say what a folder holds, and check it with no config."""

from __future__ import annotations

import dataclasses
import fnmatch
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from mmengine.config import Config

from ...catalog.songs import read_songs, recognise_stems
from ...datasets.recognition import recognise_folder
from ...engine.config import shipped_configs
from ...errors import ConfigError, check_choice
from ...storage.files import StrPath
from ...storage.paths import is_url
from ...storage.storage import Storage, locate
from ...storage.stores import list_folder, require_folder, stat_of
from ...visualization.tables import printable
from ..findings import DataReport, diverting
from .config import check_data

_SPLITS = ('train', 'val', 'test')
_CONFIG_SUFFIXES = ('.py', '.json', '.yaml', '.yml')
_PUBLISHED = {
    '*-images-idx3-ubyte*': ('mnist', 'fashion_mnist'),
    'camelyonpatch_*.h5*': ('pcam',),
    'images_background*.zip': ('reid_omniglot',),
}
_IMAGES = [
    dict(type='LoadImages', at_least=64),
    dict(type='ResizeImages', height=64, width=64),
    dict(type='PackBatch'),
]


class _Use(NamedTuple):
    name: str
    config: str
    arguments: dict[str, Any]


_USES = {
    'reid': _Use('identities', 'reid_photos', dict(pipeline=_IMAGES)),
    'classification': _Use('classes', 'classify_photos', dict(pipeline=_IMAGES)),
    'separation': _Use(
        'stems', 'separation_stems', dict(segment_seconds=1, pipeline=[dict(type='PackAudio')])
    ),
}


@dataclasses.dataclass
class FolderCheck:
    """What a folder is taken to be, and the faults of that reading.

    Attributes:
        task: The task that it is read for.
        description: What was recognised.
        dataset: Its dataset's config, with no ``split`` or ``pipeline``.
        other_tasks: The tasks that could read it too.
        report: As from ``check_data``.
    """

    task: str
    description: str
    dataset: dict[str, Any]
    other_tasks: list[str] = dataclasses.field(default_factory=list)
    report: DataReport = dataclasses.field(default_factory=DataReport)

    def config_text(self) -> str:
        """A whole config file that trains on the folder."""
        arguments = ', '.join(f'{name}={value!r}' for name, value in self.dataset.items())
        loaders = (f'{split}_dataloader = dict(dataset=dataset)' for split in _SPLITS)
        base = f"_base_ = ['mmdata_ext::{_USES[self.task].config}.py']"
        return '\n'.join([base, f'dataset = dict({arguments})', *loaders])

    def to_dict(self) -> dict[str, Any]:
        reading = {name: value for name, value in vars(self).items() if name != 'report'}
        return {**self.report.to_dict(), 'reading': {**reading, 'config': self.config_text()}}

    def format(self) -> str:
        lines = [printable(f'Taken as {_USES[self.task].name}: {self.description}.')]
        lines += [
            f'It could also be {_USES[task].name}. To check that, add --task {task}.'
            for task in self.other_tasks
        ]
        advice = 'To train on it, save this as my_config.py, and run: mmdata train my_config.py'
        return '\n'.join([*lines, '', self.report.format(), '', advice, '', self.config_text()])


def names_data(name: str) -> bool:
    """Whether a command's argument is data. A shipped config's name wins over a folder's."""
    shipped = (path.stem for path in shipped_configs().glob('*.py'))
    if name in shipped or name.endswith(_CONFIG_SUFFIXES):
        return False
    return is_url(name) or '/' in name.removeprefix('configs/') or stat_of(name) is not None


def check_folder(folder: StrPath, task: str | None = None) -> FolderCheck:
    """Recognise a folder, archive or URL, and check all its splits.

    Args:
        folder: What would be the ``data_root``.
        task: ``'reid'``, ``'classification'`` or ``'separation'``. By default the likeliest.
    """
    if task is not None:
        check_choice('task', task, _USES)
    # The datasets log the same again, and the report has it from them.
    with diverting(lambda entry: None):
        readings = _readings(locate(folder))
    task = task or next(iter(readings))
    if task not in readings:
        raise ConfigError(
            f'{locate(folder)} cannot be read as {_USES[task].name}. '
            f'Use --task {" or ".join(readings)}.'
        )
    description, dataset, splits = readings[task]
    common = {**dataset, **_USES[task].arguments}
    loaders = {
        f'{split}_dataloader': dict(
            batch_size=2, dataset=dict(common, split=split, test_mode=split != 'train')
        )
        for split in splits
    }
    others = [other for other in readings if other != task]
    return FolderCheck(task, description, dataset, others, check_data(Config(loaders)))


def _readings(folder: str) -> dict[str, tuple[str, dict[str, Any], Sequence[str]]]:
    _listed_once = Storage([folder])
    require_folder(folder, 'Give a folder, a .zip or .tar, a URL, or a config.')
    files = list_folder(folder)[1]
    for pattern, configs in _PUBLISHED.items():
        if names := fnmatch.filter(files, pattern):
            runs = (f'mmdata check {name} --data-root {shlex.quote(folder)}' for name in configs)
            raise ConfigError(
                f'{folder} has {names[0]}, a file of a published set with a config of its own. '
                f'Run: {", or ".join(runs)}'
            )
    if stems := recognise_stems(folder):
        has_val = 'val' in read_songs(folder).sides
        return {'separation': (*stems, _SPLITS if has_val else ('train', 'test'))}
    return {
        found.task: (found.description, found.dataset, _splits_of(found.counts))
        for found in recognise_folder(folder)
    }


def _splits_of(counts: dict[str, int]) -> list[str]:
    """A query and a gallery are read together, as the test split."""
    held = {split if split in _SPLITS else 'test' for split, count in counts.items() if count}
    return [split for split in _SPLITS if split in held]
