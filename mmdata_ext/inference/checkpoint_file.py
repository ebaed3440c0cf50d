"""Open a checkpoint as a model with its preprocessing."""

from __future__ import annotations

import copy
import dataclasses
import functools
import hashlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope

from ..annotations.trained_on import TrainedOn, name_digests
from ..codecs.checkpoints import load_checkpoint, run_record
from ..core.batch import Batch, RowsDropped, concatenate
from ..datasets.foreign import adapt
from ..datasets.published import PublishedDataset
from ..engine import load_config, load_model
from ..engine.checkpoints import find_checkpoint
from ..engine.config import DATALOADERS
from ..engine.history import History
from ..engine.recipe import (
    Recipe,
    evaluation_dataset,
    image_shape_of,
    loading_steps,
    point_out_differences,
    resize_as_trained,
)
from ..errors import ConfigError, MissingFileError
from ..matching.scores import Described
from ..models import ImagePreprocessor
from ..models.heads.strangers import StrangerScores
from ..registry import DATASETS, type_of
from ..storage.files import StrPath
from ..stream.config import build_dataset
from ..transforms import LoadImages, Pipeline
from .photos import Photo, trial_photo

_NO_KEY = np.zeros(1, np.uint64)


class CheckpointFile:
    """What ``TrainedModel`` runs for a checkpoint: the torch ``model`` and its ``recipe``."""

    model: Any

    def __init__(self, model: StrPath, config: Config | StrPath | None, embeds: bool) -> None:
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
        photo = trial_photo(224, 224)
        trial = self._predict(self.prepare(photo, photo.read()))[0]
        self.classifies = 'embedding' not in trial
        if self.classifies and 'pred_score' not in trial:
            raise ConfigError(f'The model in {self.path} gives no embedding and no class scores.')
        count = len(trial.get('pred_score')) if self.classifies else 0
        self.classes = [*recipe.classes[:count], *map(str, range(len(recipe.classes), count))]
        self.is_calibrated = bool(getattr(self.model, 'calibrated', False))
        self.preprocessing: str | None = self.recipe.preprocessing
        self.pattern_weight = trial.get('pattern_weight', 0.0)
        scores = getattr(self.model, 'strangers', None)
        is_fitted = isinstance(scores, StrangerScores) and scores.fitted
        self.strangers = self.model.strangers.table if is_fitted else None
        self._takes_last_input = embeds and self.classifies
        if self._takes_last_input and not hasattr(self.model, 'extract_features'):
            raise ConfigError(f'The model in {self.path} gives no embedding. Use a ReID model.')

    @functools.cached_property
    def weights_hash(self) -> str:
        """Differs when the weights do."""
        state = hashlib.blake2b(digest_size=10)
        for _, tensor in sorted(self.model.state_dict().items()):
            state.update(tensor.detach().float().cpu().numpy().tobytes())
        return state.hexdigest()

    def prepare(self, photo: Photo, content: bytes) -> Batch:
        """A batch of one photograph, after the pipeline."""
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

    def outputs(self, prepared: Sequence[Batch]) -> Described:
        batch = concatenate(prepared)
        if self._takes_last_input:
            with torch.no_grad():
                inputs = self.model.data_preprocessor(batch)['inputs']
                return Described(self.model.extract_features(inputs).float().cpu().numpy())
        rows, name = self._predict(batch), 'pred_score' if self.classifies else 'embedding'
        values = np.stack([torch.as_tensor(row.get(name)).cpu().numpy() for row in rows])
        patterns = np.stack([row['pattern'] for row in rows]) if self.pattern_weight else None
        return Described(values, patterns)

    def trained_on(self) -> TrainedOn | None:
        known = History(run_record(load_checkpoint(self.path)).get('history')).trained_on()
        classes = name_digests('', self.recipe.classes)
        return known._replace(identities=np.union1d(known.identities, classes))

    @torch.no_grad()
    def _predict(self, batch: Batch) -> list[Any]:
        return self.model.test_step(batch)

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


def _read_recipe(path: Path, cfg: Config | None) -> Recipe:
    checkpoint = load_checkpoint(path)
    if cfg is None:
        return Recipe.required_of(checkpoint, path)
    stored = Recipe.stored_in(checkpoint, path)
    if cfg.get('model') is None:
        raise ConfigError(f'{cfg.filename} has no model, which this command needs.')
    cfg = copy.deepcopy(cfg)
    resize_as_trained(list(map(cfg.get, DATALOADERS)), checkpoint)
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
