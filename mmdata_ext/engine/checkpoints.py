"""Choose a checkpoint in a work folder, and put its weights into a model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope

from ..core.device import default_device
from ..errors import DataError, MissingFileError, inform, warn
from ..io.checkpoints import load_checkpoint, locate_weights, run_record
from ..models.weights import load_all_weights


def _readable_checkpoints(folder: Path) -> list[tuple[tuple[float, int], bool, Path]]:
    """(run and step, whether it can resume, path) for each, oldest first."""
    found = []
    for path in sorted(folder.glob('*.pth')):
        try:
            checkpoint = load_checkpoint(path, mmap=True)
        except DataError as error:
            warn(f'Passing over a checkpoint: {error}')
            continue
        # A folder may still hold an older run's later steps.
        age = run_record(checkpoint).get('started', 0.0), checkpoint.get('meta', {}).get('iter', 0)
        found.append((age, 'optimizer' in checkpoint, path))
    return sorted(found)


def latest_checkpoint(folder: str | os.PathLike) -> Path | None:
    """The newest whole checkpoint to resume from. None if the folder has no checkpoints at all."""
    resumable = [path for _, resumes, path in _readable_checkpoints(Path(folder)) if resumes]
    if not resumable and any(Path(folder).glob('*.pth')):
        raise DataError(
            f'No checkpoint in {folder} can be resumed: each is damaged or has no optimizer state. '
            'Leave out --resume to start again.'
        )
    return resumable[-1] if resumable else None


def find_checkpoint(source: str | os.PathLike) -> Path:
    """The file itself; or in a work folder, its latest run's best checkpoint, else its last."""
    path = Path(locate_weights(os.fspath(source)))
    if not path.is_dir():
        if not path.exists():
            raise MissingFileError(
                f'The checkpoint {source} does not exist. Give a .pth file or a work folder.'
            )
        return path
    found = _readable_checkpoints(path)
    if not found:
        raise MissingFileError(f'{source} holds no checkpoint. Train first, or give a .pth file.')
    latest_run = [file for age, _, file in found if age[0] == found[-1][0][0]]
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


def load_model(cfg: Config, checkpoint: str | os.PathLike) -> torch.nn.Module:
    """The trained model, ready to evaluate, on CUDA if there is one. It needs no training data."""
    path = find_checkpoint(checkpoint)
    content = load_checkpoint(path)
    model_cfg = fill_in(cfg['model'], run_record(content).get('facts', {}))
    if cfg.get('data_preprocessor'):
        model_cfg.setdefault('data_preprocessor', cfg['data_preprocessor'])
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        model = MODELS.build(model_cfg)
    load_all_weights(model, content, path)
    return revert_sync_batchnorm(model).to(default_device()).eval()
