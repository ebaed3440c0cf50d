"""Run a checkpoint or an exported file on photographs."""

from __future__ import annotations

import itertools
import os
from collections.abc import Container, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..core.threads import map_in_threads
from ..errors import ConfigError, DataError, MissingFileError, check_count, inform, warn
from ..matching.scores import Described
from ..storage.files import StrPath
from ..storage.outputs import holds, mark
from .exported_file import ExportedFile
from .photos import Photo, digest_of

if TYPE_CHECKING:
    from mmengine.config import Config

    from ..engine.recipe import Recipe
    from .checkpoint_file import CheckpointFile


class Output(NamedTuple):
    """A photograph, a hash of its bytes, and the model's ``values`` unless it was known."""

    photo: Photo
    digest: str
    values: np.ndarray | None
    pattern: np.ndarray | None = None


class TrainedModel:
    """An image model and its preprocessing, from one file. It reads no training data.

    Without ``config``, only registered parts are built, and no code of the file's is run.

    Args:
        model: A checkpoint, the work folder of a run, or an ``.onnx`` file of ``export_onnx``.
        config: Replaces a checkpoint's own description: a config, its file or a shipped name.
        batch_size: Images in one pass through the model.

    Attributes:
        classifies: Whether the model gives class probabilities. If not, it gives embeddings.
        classes: A classifier's class names, by label.
        is_calibrated: Whether a classifier's probabilities were fitted on held-out data.
        temperature: Divides a classifier's logits.
    """

    _embeds = False
    file: CheckpointFile | ExportedFile

    def __init__(
        self, model: StrPath, config: Config | StrPath | None = None, batch_size: int = 64
    ) -> None:
        self.batch_size = check_count('batch_size', batch_size)
        if not os.fspath(model).lower().endswith('.onnx'):
            from . import checkpoint_file  # late: it imports torch

            self.file = checkpoint_file.CheckpointFile(model, config, self._embeds)
        elif config is None:
            self.file = ExportedFile(model, self._embeds)
        else:
            raise ConfigError(f'{model} describes itself, and takes no config.')
        self.path, self.classifies, self.classes = (
            self.file.path,
            self.file.classifies,
            self.file.classes,
        )
        self.is_calibrated, self.temperature = self.file.is_calibrated, 1.0

    @property
    def checkpoint(self) -> CheckpointFile:
        if isinstance(self.file, ExportedFile):
            raise ConfigError(f'{self.path} is exported already. This needs its checkpoint.')
        return self.file

    @property
    def model(self) -> Any:
        """A checkpoint's torch module, ready to evaluate."""
        return self.checkpoint.model

    @property
    def recipe(self) -> Recipe:
        """A checkpoint's config, preprocessing and class names."""
        return self.checkpoint.recipe

    @property
    def gives_classes(self) -> bool:
        """Whether the outputs are probabilities."""
        return self.classifies and not self._embeds

    @property
    def weights_hash(self) -> str:
        """Differs when the weights do. An exported file has its checkpoint's."""
        return self.file.weights_hash

    def prepare(self, photo: Photo, content: bytes | None = None) -> Any:
        """One photograph, ready for :meth:`forward`."""
        return self.file.prepare(photo, photo.read() if content is None else content)

    def run(
        self, photos: Sequence[Photo], skip_broken: bool = False, known: Container[str] = ()
    ) -> Iterator[Output]:
        """Each photograph's output, in order. Those whose hash is ``known`` are not decoded."""

        # One at a time, so that a batch of large photos is never in memory at full size.
        def load(photo: Photo) -> tuple[Photo, str, Any] | None:
            try:
                digest = digest_of(content := photo.read())
                if photo.storage and holds(content[:200], mark('')):
                    inform(f'Left out {photo.path}, which a command has drawn.')
                    return None
                return photo, digest, None if digest in known else self.prepare(photo, content)
            except (DataError, MissingFileError) as error:
                if not skip_broken:
                    raise DataError(
                        f'{error} To leave such files out, pass --skip-broken.'
                    ) from None
                warn(f'Skipped: {error}')
                broken.append(photo)
                return None

        broken: list[Photo] = []
        count, loaded = 0, filter(None, map_in_threads(load, photos))
        with tqdm(
            total=len(photos), desc='Reading', unit='image', leave=False, disable=None
        ) as bar:
            while part := list(itertools.islice(loaded, self.batch_size)):
                new, row = [ready for _, _, ready in part if ready is not None], itertools.count()
                found = self.forward(new) if new else None
                for photo, digest, ready in part:
                    if found is None or ready is None:
                        yield Output(photo, digest, None)
                    else:
                        yield Output(photo, digest, *found.take(next(row))[:2])
                count += len(part)
                bar.update(len(part))
        if not count:
            raise DataError(
                f'None of the {len(photos)} images can be read, such as {photos[0].path}.'
            )
        if broken:
            warn(f'Skipped {len(broken)} of {len(photos)} images.')

    def forward(self, prepared: Sequence[Any]) -> Described:
        """Its ``features`` are N×C probabilities, or N×D embeddings of unit length."""
        found = self.file.outputs(prepared)
        with np.errstate(all='ignore'):
            if self.gives_classes:
                values = found.features / found.features.max(1, keepdims=True).astype(float)
                values **= 1 / self.temperature
                values /= values.sum(1, keepdims=True)
            else:
                values = found.features.astype(np.float32)
                values /= np.linalg.norm(values, axis=1, keepdims=True)
        if not np.isfinite(values).all():
            raise DataError(
                f'The model in {self.path} gives NaN or zero '
                f'{"scores" if self.gives_classes else "embeddings"}. Train it at a lower rate.'
            )
        return found._replace(features=values)
