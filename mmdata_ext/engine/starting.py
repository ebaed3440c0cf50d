"""Choose the checkpoint that a run starts from, for all of its ranks."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from mmengine.dist import get_world_size

from ..codecs.checkpoints import load_checkpoint
from ..core.ranks import from_rank_zero
from .checkpoints import find_checkpoint, latest_checkpoint

LATEST = 'auto'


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
    if isinstance(resume, str) and resume != LATEST:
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
