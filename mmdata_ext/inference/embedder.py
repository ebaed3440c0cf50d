"""Use a trained re-identification model on image files."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Sequence

import numpy as np
import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from tqdm import tqdm

from ..core.batch import Batch, RowsDropped, concatenate
from ..core.threads import map_in_threads
from ..engine import load_config, load_model
from ..engine.config import leaf_datasets
from ..errors import ConfigError, DataError, MissingFileError, check_count, warn
from ..io.files import StrPath
from ..io.images import find_images
from ..transforms.pipeline import Pipeline
from .embeddings import Embeddings
from .matches import Match, search

Images = StrPath | Sequence[StrPath]


class Embedder:
    """A trained model with its config's test pipeline. It reads no training data.

    Args:
        config: A config, its file, or the name of a shipped one.
        checkpoint: A checkpoint, or the work folder of a run.
        batch_size: Images in one pass through the model.
    """

    def __init__(self, config: Config | StrPath, checkpoint: StrPath, batch_size: int = 64) -> None:
        self.batch_size = check_count('batch_size', batch_size)
        cfg = config if isinstance(config, Config) else load_config(os.fspath(config))
        self._pipeline = _test_pipeline(cfg)
        self.model: BaseModel = load_model(cfg, os.fspath(checkpoint))
        state = hashlib.blake2b(digest_size=10)
        for _, tensor in sorted(self.model.state_dict().items()):
            state.update(tensor.detach().float().cpu().numpy().tobytes())
        self._weights = state.hexdigest()

    def embed(self, images: Images, skip_broken: bool = False) -> Embeddings:
        """Embed image files, and every image below folders.

        Args:
            skip_broken: Leave out, with a warning, the files that cannot be read.
        """
        paths = list_images(images)
        kept: list[str] = []
        features = []
        loaded = map_in_threads(lambda path: (path, self._load(path, skip_broken)), paths)
        with tqdm(
            total=len(paths), desc='Embedding', unit='image', leave=False, disable=None
        ) as bar:
            while part := dict(itertools.islice(loaded, self.batch_size)):
                if batches := {path: batch for path, batch in part.items() if batch}:
                    features.append(self._forward(concatenate(list(batches.values()))))
                    kept += batches
                bar.update(len(part))
        if not kept:
            raise DataError(f'None of the {len(paths)} images can be read, such as {paths[0]}.')
        if len(kept) < len(paths):
            warn(f'Skipped {len(paths) - len(kept)} of {len(paths)} images.')
        return Embeddings(kept, np.concatenate(features), self._weights)

    def search(
        self,
        queries: Images,
        gallery: Images | Embeddings,
        top: int = 10,
        skip_broken: bool = False,
    ) -> dict[str, list[Match]]:
        """The ``top`` matches of each query. ``gallery`` may also be a saved ``.npz`` file."""
        check_count('top', top)
        embedded = self.embed(queries, skip_broken)
        if isinstance(gallery, str | os.PathLike) and _is_saved(gallery):
            gallery = Embeddings.load(gallery)
        elif not isinstance(gallery, Embeddings):
            gallery = self.embed(gallery, skip_broken)
        return search(embedded, gallery, top)

    def _load(self, path: str, skip_broken: bool) -> Batch | None:
        # One at a time, so that a batch of large photos is never in memory at full size.
        try:
            return self._pipeline.run({'img_path': [path]}, np.zeros(1, np.uint64))
        except RowsDropped as dropped:
            if not skip_broken:
                raise DataError(f'{dropped} To leave such files out, pass --skip-broken.') from None
            warn(f'Skipped: {dropped}')
            return None

    @torch.no_grad()
    def _forward(self, batch: Batch) -> np.ndarray:
        predictions = self.model.test_step(batch)
        if not isinstance(predictions[0], dict) or 'embedding' not in predictions[0]:
            raise ConfigError(f'{type(self.model).__name__} gives no embedding. Use a ReID config.')
        features = np.stack([np.asarray(row['embedding'], np.float32) for row in predictions])
        lengths = np.linalg.norm(features, axis=1, keepdims=True)
        if not (np.isfinite(lengths) & (lengths > 0)).all():
            raise DataError('The model gives NaN or zero embeddings. Train it at a lower rate.')
        return features / lengths


def _is_saved(path: StrPath) -> bool:
    return os.fspath(path).lower().endswith('.npz') and not os.path.isdir(path)


def _test_pipeline(cfg: Config) -> Pipeline:
    loader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
    steps = next(leaf_datasets(loader['dataset'])).get('pipeline') if loader else None
    pipeline = Pipeline(steps)
    try:
        pipeline.run({'img_path': ['']}, np.zeros(1, np.uint64))
    except (RowsDropped, OSError):
        return pipeline  # it looked for the file
    except (ConfigError, KeyError):
        pass
    raise ConfigError(
        'Embedding needs a ReID config, such as reid_triplet: one whose test_dataloader has a '
        'pipeline that starts with LoadImages.'
    )


def list_images(images: Images) -> list[str]:
    """Absolute paths of the files, and of the images below the folders, each once."""
    paths = []
    for given in [images] if isinstance(images, str | os.PathLike) else images:
        path = os.path.abspath(given)
        if os.path.isdir(path):
            if not (found := find_images(path)):
                raise DataError(f'There are no images below {given}.')
            paths += [os.path.join(path, name) for name in found]
        elif os.path.isfile(path):
            paths.append(path)
        else:
            raise MissingFileError(f'"{given}" does not exist. Give an image file or a folder.')
    if not paths:
        raise ConfigError('The list of images is empty.')
    return list(dict.fromkeys(paths))
