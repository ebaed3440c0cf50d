"""Save the batch that training sees at one step."""

from __future__ import annotations

from pathlib import Path

from mmengine.config import Config
from mmengine.registry import DefaultScope

from ..datasets.source import traits_of
from ..engine.loaders import build_loader, custom_part
from ..engine.specs import RunData
from ..errors import ConfigError, check_count
from ..storage.files import StrPath
from ..stream import StreamLoader
from ..visualization.sheets import picture_format
from .task import task_named


def save_batch(cfg: Config, step: int, path: StrPath, seed: int | None = None) -> list[Path]:
    """Draw the batch of ``step``, which counts from 0, and return the files written.

    For stems, the audio goes into a folder named as the picture without its suffix.

    Args:
        path: A ``.png`` or ``.jpg`` file.
        seed: By default the config's.
    """
    picture_format(path := Path(path))
    check_count('step', step, least=0)
    if not (loader_cfg := cfg.get('train_dataloader')):
        raise ConfigError(f'{cfg.filename} has no train_dataloader to browse.')
    if part := custom_part(loader_cfg):
        raise ConfigError(
            f'With this train_dataloader.{part}, only MMEngine can make the batches, and one '
            'depends on more than its step. So there is no batch of a step to show.'
        )
    seed = (cfg.get('randomness') or {}).get('seed') if seed is None else seed
    if seed is None:
        raise ConfigError("The config fixes no seed. Pass --seed, with the one in the run's log.")
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        loader_cfg = RunData.of_config(cfg).loader('train')
        loader = build_loader({**loader_cfg, 'num_workers': 0}, seed, training=True)
        source = None
        if isinstance(loader, StreamLoader):
            source = loader.stream.source
            loader.stream.collate_fn = None  # the same rows, as columns
        batch = next(iter(loader.batches(step)))
    task = task_named(traits_of(loader.dataset).task)
    return task.browse(batch, source, f'Step {step}, seed {seed}', path)
