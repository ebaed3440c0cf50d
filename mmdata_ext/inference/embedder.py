"""Turn photographs into embeddings with a trained model."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from ..codecs.images import is_image_name
from ..errors import ConfigError, check_count, inform, warn
from ..storage.files import StrPath
from ..storage.stores import is_file, is_folder
from .embeddings import Embeddings, check_comparable
from .matches import Match, check_searchable, search
from .model_file import TrainedModel
from .photos import Images, list_photos

if TYPE_CHECKING:
    from mmengine.config import Config

    from ..matching.reranking import Reranking

_RECHECKED_PHOTOS, _SAME_COSINE = 3, 0.9999


class Embedder(TrainedModel):
    """Embeds photographs. The arguments are ``TrainedModel``'s.

    Images are files, folders, archives, URLs, PIL images, encoded bytes, or uint8 arrays in RGB
    order. A classifier's embedding is the input of its last layer.
    """

    _embeds = True

    def __init__(
        self, model: StrPath, config: Config | StrPath | None = None, batch_size: int = 64
    ) -> None:
        if not isinstance(model, str | os.PathLike) or os.fspath(model).endswith('.py'):
            raise ConfigError('The model comes first: Embedder(MODEL, CONFIG), or MODEL --config.')
        super().__init__(model, config, batch_size)
        if self.classifies:
            inform('This is a classifier, so the input of its last layer serves as the embedding.')

    def embed(self, images: Images, skip_broken: bool = False) -> Embeddings:
        """Embed images, and every image below folders.

        Args:
            skip_broken: Leave out, with a warning, the files that cannot be read.
        """
        photos, digests, rows, patterns = zip(*self.run(list_photos(images), skip_broken))
        return Embeddings(
            [photo.path for photo in photos],
            np.stack(rows),
            self.weights_hash,
            self.file.preprocessing,
            list(digests),
            patterns=np.stack(patterns) if self.file.pattern_weight else None,
            pattern_weight=self.file.pattern_weight,
            strangers=self.file.strangers,
        )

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
        return search(self.embed(photos, skip_broken), gallery, top, rerank)

    def check_gallery(self, gallery: Embeddings) -> None:
        """Raise if it was made with other weights or preprocessing.

        Where a file records no preprocessing, a few of its photographs are embedded again.
        """
        check_comparable(self.weights_hash, self.file.preprocessing, gallery)
        if gallery.preprocessing and self.file.preprocessing:
            return
        present = (row for row, path in enumerate(gallery.paths[:20]) if is_file(path))
        if not (old := gallery.take(list(present)[:_RECHECKED_PHOTOS])):
            return warn('The preprocessing is not on record, so the gallery cannot be checked.')
        check_searchable(now := self.embed(old.paths, skip_broken=True), old)
        if (cosine := (now.features @ old.features.T).max()) < _SAME_COSINE:
            raise ConfigError(
                f'{old.paths[0]} gives another embedding than the gallery holds (cosine '
                f'{cosine:.4f}): it has changed, or it had other preprocessing. Embed it again.'
            )


def _is_saved(path: str) -> bool:
    if path.lower().endswith('.npz'):
        return not is_folder(path)
    return not is_image_name(path) and Embeddings.is_in(path)
