"""Use a trained re-identification model on image files."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from tqdm import tqdm

from ..engine import load_config, load_model
from ..engine.config import leaf_datasets
from ..errors import ConfigError, DataError, MissingFileError, check_count, warn
from ..io.files import StrPath
from ..io.images import find_images, read_image
from ..transforms.batch import Batch, RowsDropped, concatenate
from ..transforms.pipeline import Pipeline
from ..visualization import Row, Tile, contact_sheet, save_picture
from ..visualization.sheets import thumbnail
from .embeddings import Embeddings

MAX_DRAWN_QUERIES, MAX_DRAWN_MATCHES = 50, 20

Images = StrPath | Sequence[StrPath]


@dataclass(frozen=True)
class Match:
    """A gallery image, its ``rank`` from 1, and its cosine ``similarity`` to the query."""

    rank: int
    path: str
    similarity: float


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
        progress = tqdm(total=len(paths), desc='Embedding', unit='image', leave=False, disable=None)
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool, progress:
            for start in range(0, len(paths), self.batch_size):
                part = paths[start : start + self.batch_size]
                loaded = dict(zip(part, pool.map(self._load, part, [skip_broken] * len(part))))
                if batches := {path: batch for path, batch in loaded.items() if batch}:
                    features.append(self._forward(concatenate(list(batches.values()))))
                    kept += batches
                progress.update(len(part))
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
    if not any(type(step).__name__.startswith('LoadImage') for step in pipeline.transforms):
        raise ConfigError(
            'Embedding needs a ReID config, such as reid_triplet: one whose test_dataloader has a '
            'pipeline that starts with LoadImages.'
        )
    return pipeline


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


def search(queries: Embeddings, gallery: Embeddings, top: int = 10) -> dict[str, list[Match]]:
    """The ``top`` matches for each query's path, best first. A file is not its own match."""
    top = check_count('top', top)
    if queries.model != gallery.model or queries.features.shape[1] != gallery.features.shape[1]:
        raise ConfigError(
            'The gallery was embedded with other weights than the queries. '
            'Use the same checkpoint, or run "mmdata embed" again.'
        )
    results = {}
    block, count = max(1, 2**24 // len(gallery)), min(top + 1, len(gallery))
    for start in range(0, len(queries), block):
        scores = queries.features[start : start + block] @ gallery.features.T
        for query, line in zip(queries.paths[start:], scores):
            near = np.flatnonzero(line >= np.partition(line, -count)[-count])
            near = near[np.argsort(-line[near], kind='stable')][:count]
            own = os.path.realpath(query)
            others = [row for row in near if os.path.realpath(gallery.paths[row]) != own]
            results[query] = [
                Match(rank, gallery.paths[row], float(line[row]))
                for rank, row in enumerate(others[:top], 1)
            ]
    return results


def draw_matches(results: dict[str, list[Match]], path: StrPath) -> None:
    """Save a picture with one row a query: the query, then its matches."""
    gone = []

    def tile(file: str, caption: str) -> Tile:
        try:
            image = thumbnail(read_image(file)[..., ::-1])
        except (DataError, MissingFileError):
            gone.append(file)
            image = np.full((128, 64), 200, np.uint8)
        folder, name = os.path.split(file)
        return Tile(image, f'{caption}\n{os.path.basename(folder)}/\n{name}')

    rows = []
    for query, matches in list(results.items())[:MAX_DRAWN_QUERIES]:
        found = [tile(m.path, f'{m.rank}: {m.similarity:.3f}') for m in matches[:MAX_DRAWN_MATCHES]]
        rows.append(Row('', [tile(query, 'Query'), *found]))
    if gone:
        warn(f'{len(gone)} image(s) can no longer be read and are drawn grey, such as {gone[0]}.')
    title = 'Matches by cosine similarity'
    if len(rows) < len(results):
        title += f', for the first {len(rows)} of {len(results)} queries'
    save_picture(contact_sheet(rows, title, side=None), path)
