"""Open a checkpoint as a model with its preprocessing, and run it on photographs."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import itertools
import os
import tempfile
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope
from scipy.special import softmax
from tqdm import tqdm

from ..codecs.checkpoints import load_checkpoint, run_record
from ..core.batch import Batch, RowsDropped, concatenate
from ..core.threads import map_in_threads
from ..datasets.foreign import adapt
from ..datasets.published import PublishedDataset
from ..engine import load_config, load_model
from ..engine.checkpoints import find_checkpoint
from ..engine.recipe import (
    Recipe,
    evaluation_dataset,
    image_shape_of,
    loading_steps,
    point_out_differences,
)
from ..errors import ConfigError, DataError, MissingFileError, check_count, inform, warn
from ..models import ImagePreprocessor
from ..registry import DATASETS, type_of
from ..storage.files import StrPath
from ..storage.outputs import holds, mark
from ..stream.config import build_dataset
from ..transforms import LoadImages, Pipeline
from .photos import Photo, digest_of

_NO_KEY = np.zeros(1, np.uint64)


@runtime_checkable
class SaysIfCalibrated(Protocol):
    calibrated: bool


class Output(NamedTuple):
    """A photograph, a hash of its bytes, and the model's ``values`` unless it was known."""

    photo: Photo
    digest: str
    values: np.ndarray | None


class TrainedModel:
    """An image model and its preprocessing, from a checkpoint. It reads no training data.

    Without ``config``, only registered parts are built, and no code of the file's is run.

    Args:
        model: A checkpoint, or the work folder of a run.
        config: Replaces the checkpoint's own description: a config, its file or a shipped name.
        batch_size: Images in one pass through the model.

    Attributes:
        model: The torch module, ready to evaluate.
        recipe: The model's config, preprocessing and class names.
        classifies: Whether the module gives class probabilities. If not, it gives embeddings.
        classes: A classifier's class names, by label.
        is_calibrated: Whether a classifier's probabilities were fitted on held-out data.
        temperature: Divides a classifier's logits.
    """

    model: Any

    def __init__(
        self, model: StrPath, config: Config | StrPath | None = None, batch_size: int = 64
    ) -> None:
        self.batch_size = check_count('batch_size', batch_size)
        self.path = find_checkpoint(model)
        cfg = config if config is None or isinstance(config, Config) else load_config(config)
        recipe = _read_recipe(self.path, cfg)
        with DefaultScope.overwrite_default_scope(recipe.scope):
            self._pipeline = Pipeline(recipe.pipeline)
            if not _reads_files(self._pipeline):
                shape = recipe.image_shape or self._find_image_shape(cfg)
                steps = [*loading_steps(shape), *(recipe.pipeline or ())]
                recipe, self._pipeline = (
                    dataclasses.replace(recipe, pipeline=steps),
                    Pipeline(steps),
                )
        self.model = load_model({'model': recipe.model, 'default_scope': recipe.scope}, self.path)
        self.recipe = _with_normalisation_of(self.model, recipe)
        trial = self._predict(self.prepare(trial_photo(224, 224)))[0]
        self.classifies = 'embedding' not in trial
        if self.classifies and 'pred_score' not in trial:
            raise ConfigError(f'The model in {self.path} gives no embedding and no class scores.')
        count = len(trial.get('pred_score')) if self.classifies else 0
        self.classes = [*recipe.classes[:count], *map(str, range(len(recipe.classes), count))]
        self.is_calibrated = isinstance(self.model, SaysIfCalibrated) and self.model.calibrated
        self.temperature = 1.0

    @property
    def gives_classes(self) -> bool:
        """Whether the outputs are probabilities."""
        return self.classifies

    @functools.cached_property
    def weights_hash(self) -> str:
        """Differs when the weights do."""
        state = hashlib.blake2b(digest_size=10)
        for _, tensor in sorted(self.model.state_dict().items()):
            state.update(tensor.detach().float().cpu().numpy().tobytes())
        return state.hexdigest()

    def prepare(self, photo: Photo, content: bytes | None = None) -> Batch:
        """A batch of one photograph, after the pipeline."""
        content = photo.read() if content is None else content
        # Stock packing transforms insist on a label.
        row = {'img_path': [photo.path], 'gt_label': np.zeros(1, np.int64)}
        if isinstance(self._pipeline.transforms[0], LoadImages):
            row['pixel_range'] = [self.recipe.pixel_range]
            return self._pipeline.run({**row, 'img_bytes': [content]}, _NO_KEY)
        if os.path.isfile(photo.path):
            return self._pipeline.run(row, _NO_KEY)
        with tempfile.TemporaryDirectory() as folder:  # another library's loader needs a file
            Path(folder, 'image').write_bytes(content)
            return self._pipeline.run({**row, 'img_path': [f'{folder}/image']}, _NO_KEY)

    def run(
        self, photos: Sequence[Photo], skip_broken: bool = False, known: Container[str] = ()
    ) -> Iterator[Output]:
        """Each photograph's output, in order. Those whose hash is ``known`` are not decoded."""

        # One at a time, so that a batch of large photos is never in memory at full size.
        def load(photo: Photo) -> tuple[Photo, str, Batch | None] | None:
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
                batches = [batch for _, _, batch in part if batch]
                rows = iter(self.forward(concatenate(batches)) if batches else ())
                for photo, digest, batch in part:
                    yield Output(photo, digest, next(rows) if batch else None)
                count += len(part)
                bar.update(len(part))
        if not count:
            raise DataError(
                f'None of the {len(photos)} images can be read, such as {photos[0].path}.'
            )
        if broken:
            warn(f'Skipped {len(broken)} of {len(photos)} images.')

    def answer(self, module: Any, inputs: torch.Tensor) -> torch.Tensor:
        """The outputs for normalised images in plain torch, from ``model`` or a copy of it."""
        values = module(inputs, mode='tensor')
        if self.gives_classes:
            return (values / self.temperature).softmax(1)
        return torch.nn.functional.normalize(values)

    def forward(self, batch: Batch) -> np.ndarray:
        """N×C probabilities, or N×D embeddings of unit length, for a prepared batch."""
        with torch.no_grad(), np.errstate(all='ignore'):
            values = self._raw_outputs(batch)
            if self.gives_classes:
                values = softmax(np.log(values.astype(float)) / self.temperature, axis=1)
            else:
                values = values.astype(np.float32)
                values /= np.linalg.norm(values, axis=1, keepdims=True)
        if not np.isfinite(values).all():
            raise DataError(
                f'The model in {self.path} gives NaN or zero '
                f'{"scores" if self.gives_classes else "embeddings"}. Train it at a lower rate.'
            )
        return values

    @torch.no_grad()
    def _predict(self, batch: Batch) -> list[Any]:
        return self.model.test_step(batch)

    def _raw_outputs(self, batch: Batch) -> np.ndarray:
        name = 'pred_score' if self.classifies else 'embedding'
        rows = self._predict(batch)
        return np.stack([torch.as_tensor(row.get(name)).cpu().numpy() for row in rows])

    def _find_image_shape(self, cfg: Config | None) -> tuple[int, ...]:
        """For a checkpoint that does not record it: look at one image of the config's dataset."""
        dataset = None if cfg is None else evaluation_dataset(cfg)
        if dataset is None or not issubclass(type_of(DATASETS, dataset), PublishedDataset):
            raise ConfigError(
                f'{self.path} does not say how to read an image file. It needs an image model, and '
                'a config (--config) whose test_dataloader has a pipeline that starts with '
                'LoadImages. For a separation model, use "mmdata separate".'
            )
        try:
            built = build_dataset({'dataset': {**dataset, 'download': False}})
        except MissingFileError as error:
            raise MissingFileError(
                f'{self.path} does not record the size of its images, so it is taken from the '
                f"config's dataset: name its folder with --data-root. {error}"
            ) from None
        return image_shape_of(adapt(built)) or ()


def trial_photo(height: int, width: int, seed: int = 0) -> Photo:
    """A generated picture of coloured squares."""
    squares = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    rows, columns = np.arange(height) * 8 // height, np.arange(width) * 8 // width
    return Photo(f'<image {seed}>', squares[rows][:, columns])


def _read_recipe(path: Path, cfg: Config | None) -> Recipe:
    checkpoint = load_checkpoint(path)
    if cfg is None:
        return Recipe.required_of(checkpoint, path)
    stored = Recipe.stored_in(checkpoint, path)
    if cfg.get('model') is None:
        raise ConfigError(f'{cfg.filename} has no model, which this command needs.')
    point_out_differences(cfg, checkpoint, path)
    recipe = Recipe.of_config(cfg, run_record(checkpoint).get('facts', {}))
    if stored is None:
        classes = checkpoint.get('meta', {}).get('dataset_meta', {}).get('classes') or ()
        return dataclasses.replace(recipe, classes=list(map(str, classes)))
    of_data = {name: getattr(stored, name) for name in ('classes', 'image_shape', 'pixel_range')}
    return dataclasses.replace(recipe, **of_data)


def _with_normalisation_of(model: Any, recipe: Recipe) -> Recipe:
    """With the mean and std that are really used, which may have come with the weights."""
    if not isinstance(used := model.data_preprocessor, ImagePreprocessor):
        return recipe
    mean, std = (values if len(set(values)) > 1 else values[0] for values in (used.mean, used.std))
    stated = recipe.normalisation or {}
    return dataclasses.replace(recipe, normalisation={**stated, 'mean': mean, 'std': std})


def _reads_files(pipeline: Pipeline) -> bool:
    try:
        pipeline.run({'img_path': ['']}, _NO_KEY)
    except (RowsDropped, OSError):
        return True  # it looked for the file
    except (ConfigError, KeyError):
        pass
    return False
