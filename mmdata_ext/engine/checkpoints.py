"""Choose a checkpoint in a work folder, and put its weights into a model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.dist import get_world_size
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope

from ..codecs.checkpoints import load_checkpoint, locate_weights, require_intact, run_record
from ..core.device import default_device
from ..core.ranks import from_rank_zero
from ..errors import DataError, MissingFileError, inform, warn
from ..models.base import with_stored_description
from ..models.weights import load_all_weights
from .work_folder import mention_of_earlier_runs


class Saved(NamedTuple):
    """A checkpoint in a work folder. Sorting puts the latest run's last step last."""

    started: float
    step: int
    resumes: bool
    path: Path
    planned_steps: int


def readable_checkpoints(folder: Path) -> list[Saved]:
    found = []
    for path in sorted(folder.glob('*.pth')):
        try:
            checkpoint = load_checkpoint(path, mmap=True)
        except DataError as error:
            warn(f'Passing over a checkpoint: {error}')
            continue
        record, step = run_record(checkpoint), checkpoint.get('meta', {}).get('iter', 0)
        started, planned = record.get('started', 0.0), record.get('steps', 0)
        found.append(Saved(started, step, 'optimizer' in checkpoint, path, planned))
    return sorted(found)


def leading_to(folder: Path, started: float, step: int) -> set[Path]:
    """The checkpoints of the run that ``started`` then, up to this step."""
    found = readable_checkpoints(folder)
    return {own.path for own in found if own.started in (started, 0.0) and 0 < own.step <= step}


def latest_checkpoint(folder: str | os.PathLike) -> Path | None:
    """The newest whole checkpoint to resume from. None if the folder has no checkpoints at all."""
    for saved in reversed(readable_checkpoints(Path(folder))):
        try:
            if saved.resumes:
                require_intact(saved.path)
                return saved.path
        except DataError as error:
            warn(f'Passing over a checkpoint: {error}')
    if any(Path(folder).glob('*.pth')):
        raise DataError(
            f'No checkpoint in {folder} can be resumed: each is damaged or has no optimizer state. '
            'Leave out --resume to start again.'
        )
    return None


def find_checkpoint(source: str | os.PathLike) -> Path:
    """The file itself; or in a work folder, its latest run's best checkpoint, else its last."""
    path = Path(locate_weights(os.fspath(source)))
    if not path.is_dir():
        if not path.exists():
            raise MissingFileError(
                f'The checkpoint {source} does not exist. Give a .pth file or a work folder.'
            )
        return path
    found = readable_checkpoints(path)
    if not found:
        raise MissingFileError(
            f'{source} holds no checkpoint. Train first, or give a .pth file.'
            + mention_of_earlier_runs(path)
        )
    last = found[-1]
    if 0 < last.step < last.planned_steps:
        warn(
            f'The run in {path} has saved only {last.step} of its {last.planned_steps} steps.'
            + mention_of_earlier_runs(path)
        )
    latest_run = [saved.path for saved in found if saved.started == last.started]
    chosen = ([file for file in latest_run if file.name.startswith('best_')] or latest_run)[-1]
    inform(f'Using the checkpoint {chosen}')
    return chosen


def open_questions(node: Any) -> set[str]:
    """The keys of a model config whose value is ``'auto'``."""
    if isinstance(node, Mapping):
        own = {key for key, value in node.items() if isinstance(value, str) and value == 'auto'}
        return own.union(*map(open_questions, node.values()))
    return set().union(*map(open_questions, node)) if isinstance(node, list | tuple) else set()


def fill_in(node: Any, facts: Mapping[str, Any]) -> Any:
    """A copy of a model config, with each ``'auto'`` that ``facts`` can answer replaced."""
    if isinstance(node, Mapping):
        known = open_questions(node) & facts.keys()
        return type(node)(  # type: ignore[call-arg]
            {
                key: facts[key] if key in known and value == 'auto' else fill_in(value, facts)
                for key, value in node.items()
            }
        )
    return (
        type(node)(fill_in(item, facts) for item in node)
        if isinstance(node, list | tuple)
        else node
    )


def as_trained(model_cfg: Any, checkpoint: dict[str, Any]) -> Any:
    """With the checkpoint's own description of a hub backbone, so that no network is needed."""
    recipe = run_record(checkpoint).get('recipe') or {}
    return with_stored_description(model_cfg, recipe.get('model'))


def load_model(cfg: Config, checkpoint: str | os.PathLike) -> torch.nn.Module:
    """The trained model, ready to evaluate, on CUDA if there is one. It needs no training data."""
    path = find_checkpoint(checkpoint)
    content = load_checkpoint(path)
    model_cfg = fill_in(as_trained(cfg['model'], content), run_record(content).get('facts', {}))
    if cfg.get('data_preprocessor'):
        model_cfg.setdefault('data_preprocessor', cfg['data_preprocessor'])
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        model = MODELS.build(model_cfg)
    load_all_weights(model, content, path)
    return revert_sync_batchnorm(model).to(default_device()).eval()


class Start(NamedTuple):
    path: str
    checkpoint: dict[str, Any]
    resumes: bool


def choose_start(resume: bool | str, load_from: str | None, work_dir: str) -> Start | None:
    """Rank 0 chooses and reads it, so other machines need no copy.

    Args:
        resume: A checkpoint or a folder to resume. ``'auto'`` takes the work folder's latest, and
            so does True, unless ``load_from`` names one that can be resumed.
        load_from: Weights to start from, if nothing is resumed.
    """

    def read() -> tuple[str, bytes | None, bool] | None:
        path = _to_resume(resume, load_from, work_dir)
        resumes = path is not None
        if path is None and load_from:
            path = find_checkpoint(load_from)
        if path is None:
            return None
        return str(path), path.read_bytes() if get_world_size() > 1 else None, resumes

    chosen = from_rank_zero(read)
    return Start(chosen[0], load_checkpoint(*chosen[:2]), chosen[2]) if chosen else None


def _to_resume(resume: bool | str, load_from: str | None, work_dir: str) -> Path | None:
    if isinstance(resume, str) and resume != 'auto':
        return _latest_of(resume)
    if (
        resume is True
        and load_from
        and 'optimizer' in load_checkpoint(named := _latest_of(load_from))
    ):
        return named
    return latest_checkpoint(work_dir) if resume else None


def _latest_of(source: str) -> Path:
    return (Path(source).is_dir() and latest_checkpoint(source)) or find_checkpoint(source)
