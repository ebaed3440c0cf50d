"""Turn photographs into embeddings with a trained model."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from mmengine.config import Config

from ..codecs.images import is_image_name
from ..core.batch import Batch
from ..errors import ConfigError, DataError, MissingFileError, check_count, inform, warn
from ..evaluation import Reranking
from ..storage.files import StrPath
from ..storage.stores import is_folder
from .embeddings import Embeddings, check_comparable
from .matches import Match, search
from .model_file import Output, TrainedModel
from .photos import Images, is_in_memory, list_photos

_RECHECKED_PHOTOS, _SAME_COSINE = 3, 0.9999


@runtime_checkable
class HasFeatures(Protocol):
    """A classifier that shows what its last layer sees."""

    def extract_features(self, inputs: torch.Tensor) -> torch.Tensor: ...


class Embedder(TrainedModel):
    """Embeds photographs: ``Embedder(model)``, or ``Embedder(config, checkpoint)``.

    Images are files, folders, archives, URLs, PIL images, encoded bytes, or uint8 arrays in RGB
    order. A classifier's embedding is the input of its last layer.

    Args:
        config: A checkpoint or work folder, if it stands alone. Beside ``checkpoint``: a config,
            its file, or the name of a shipped one.
        checkpoint: A checkpoint, or the work folder of a run.
        batch_size: Images in one pass through the model.
    """

    def __init__(
        self,
        config: Config | StrPath | None,
        checkpoint: StrPath | None = None,
        batch_size: int = 64,
    ) -> None:
        if checkpoint is not None:
            super().__init__(checkpoint, config, batch_size)
        elif isinstance(config, str | os.PathLike):
            super().__init__(config, None, batch_size)
        else:
            raise ConfigError('Embedder needs a checkpoint, or the work folder of a run.')
        if self.classifies:
            if not isinstance(self.model, HasFeatures):
                raise ConfigError(f'The model in {self.path} gives no embedding. Use a ReID model.')
            inform('This is a classifier, so the input of its last layer serves as the embedding.')

    def embed(self, images: Images, skip_broken: bool = False) -> Embeddings:
        """Embed images, and every image below folders.

        Args:
            skip_broken: Leave out, with a warning, the files that cannot be read.
        """
        return self.collect(list(self.run(list_photos(images), skip_broken)))

    def collect(self, outputs: Sequence[Output]) -> Embeddings:
        """Outputs of :meth:`run` as embeddings."""
        photos, digests, rows = zip(*outputs)
        paths, stated = [photo.path for photo in photos], self.recipe.preprocessing
        return Embeddings(paths, np.stack(rows), self.weights_hash, stated, list(digests))

    def search(
        self,
        queries: Images,
        gallery: Images | Embeddings,
        top: int = 10,
        skip_broken: bool = False,
        rerank: bool | Reranking = False,
    ) -> dict[str, list[Match]]:
        """The ``top`` matches of each query. ``gallery`` may also be a saved or enrolled file."""
        check_count('top', top)
        photos = list_photos(queries)
        if isinstance(gallery, str | os.PathLike) and _is_saved(os.fspath(gallery)):
            gallery = Embeddings.load(gallery)
        if isinstance(gallery, Embeddings):
            self.check_gallery(gallery)
        else:
            gallery = self.embed(gallery, skip_broken)
        return search(self.collect(list(self.run(photos, skip_broken))), gallery, top, rerank)

    def check_gallery(self, gallery: Embeddings) -> bool:
        """Raise if it records other weights or preprocessing. False if it only seems to differ.

        An older file records no preprocessing, so a few of its photographs are embedded again.
        """
        check_comparable(self.weights_hash, self.recipe.preprocessing, gallery)
        if gallery.preprocessing is not None:
            return True
        cosines: list[float] = []
        for path, stored in itertools.islice(zip(gallery.paths, gallery.features), 20):
            try:
                if len(cosines) < _RECHECKED_PHOTOS and not is_in_memory(path):
                    now = self.embed(path).features[0]
                    cosines.append(float(now @ stored) if now.shape == stored.shape else 0)
            except (DataError, MissingFileError):
                continue
        if not cosines:
            warn('The gallery does not record its preprocessing: it cannot be checked.')
        elif max(cosines) < _SAME_COSINE:
            warn(
                'Photographs of the gallery now give other embeddings than it holds (cosine '
                f'{max(cosines):.4f}): they have changed, or it was made with other preprocessing. '
                'Matches may be wrong. Embed it again.'
            )
            return False
        return True

    @property
    def gives_classes(self) -> bool:
        return False

    def answer(self, module: Any, inputs: torch.Tensor) -> torch.Tensor:
        if self.classifies:
            return torch.nn.functional.normalize(module.extract_features(inputs))
        return super().answer(module, inputs)

    def _raw_outputs(self, batch: Batch) -> np.ndarray:
        if self.classifies:
            inputs = self.model.data_preprocessor(batch)['inputs']
            return self.model.extract_features(inputs).float().cpu().numpy()
        return super()._raw_outputs(batch)

    def _find_image_shape(self, cfg: Config | None) -> tuple[int, ...]:
        raise ConfigError(
            'Embedding needs a ReID config, such as reid_triplet: one whose test_dataloader has a '
            'pipeline that starts with LoadImages.'
        )


def _is_saved(path: str) -> bool:
    if path.lower().endswith('.npz'):
        return not is_folder(path)
    return not is_image_name(path) and Embeddings.is_in(path)
