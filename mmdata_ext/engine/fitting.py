"""Train in one pass: embed each picture once, then fit the head in closed form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop
from tqdm import tqdm

from ..core.ranks import from_rank_zero, wait_for_all_ranks
from ..errors import ConfigError, DataError, inform, warn
from ..keys import spread
from ..models.photos import PhotoModel
from ..registry import HOOKS, LOOPS, register
from ..stream import StreamLoader
from ..stream.stream import SKIPPED
from .features import FeatureCache
from .loaders import loader_of_rows

CHECKPOINT = 'epoch_1.pth'

_COLUMNS = ('sample_idx', 'gt_label', 'class_index', 'camera')


def _progress(what: str, batches: int) -> tqdm:
    hidden = not dist.is_main_process()
    return tqdm(desc=f'Embedding the {what}', total=batches, unit='batch', delay=2, disable=hidden)


def _photo_model(runner: Any, user: object) -> PhotoModel:
    if not isinstance(runner.bare_model, PhotoModel):
        raise ConfigError(
            f'{type(user).__name__} needs the model PhotoReID or PhotoClassifier, not '
            f'{type(runner.bare_model).__name__}.'
        )
    return runner.bare_model


@register(LOOPS)
class FitHeadLoop(BaseLoop):
    """The ``train_cfg`` of ``PhotoReID`` and ``PhotoClassifier``. It writes ``epoch_1.pth``.

    Features go to a cache as they are computed, so a run that was killed, or one with other
    settings of the head, embeds only what is new. Processes share the pictures.
    """

    epoch = iter = _epoch = _iter = 0
    max_epochs = max_iters = 1

    def run(self) -> torch.nn.Module:
        runner, model = self.runner, _photo_model(self.runner, self)
        runner.call_hook('before_train')
        runner.model.eval()
        parts = self._embed(model)
        wait_for_all_ranks()  # some may have found their features in a cache
        ranks = dist.gather_object(parts) if dist.get_world_size() > 1 else [parts]
        from_rank_zero(lambda: self._fit(model, [part for own in ranks for part in own]))
        for tensor in model.state_dict().values():
            dist.broadcast(tensor)
        finished = {'epoch': 1, 'iter': 1}
        runner.save_checkpoint(
            runner.work_dir, CHECKPOINT, meta=finished, save_param_scheduler=False
        )
        inform(f'Wrote {runner.work_dir}/{CHECKPOINT}')
        runner.call_hook('after_train')
        return runner.model

    def _in_order(self) -> Any:
        """This rank's batches of one pass over the training set."""
        given = self.dataloader
        if not isinstance(given, StreamLoader) or given.stream.source.traits.triplet_shape:
            raise ConfigError(
                'FitHeadLoop reads each picture once, in order. Give train_dataloader a batch_size '
                'and a dataset with no triplet_sampler, and no sampler of its own.'
            )
        return loader_of_rows(given, np.arange(len(given.dataset)), self.runner.data_seed)

    def _embed(self, model: PhotoModel) -> list[dict[str, np.ndarray]]:
        loader, cache, parts = self._in_order(), FeatureCache.of(model), []
        with _progress('training pictures', len(loader)) as bar:
            for batch in loader:
                batch.pop(SKIPPED, None)
                if batch:
                    data = model.data_preprocessor(batch, False)
                    with self.runner.optim_wrapper.optim_context(model):  # for --amp
                        features = cache(data['inputs'])
                    columns = {k: v for k, v in data['data_samples'].items() if k in _COLUMNS}
                    part = {**columns, 'features': features}
                    parts.append({name: column.cpu().numpy() for name, column in part.items()})
                bar.update()
        rows = sum(len(part['features']) for part in parts)
        kept = f' Features are kept in {cache.folder}' if model.centre.is_cpu else ''
        inform(f'Embedded {cache.computed} of {rows} pictures.{kept}')
        return parts

    def _fit(self, model: PhotoModel, parts: list[dict[str, np.ndarray]]) -> None:
        source = self.dataloader.stream.source
        if not parts:
            raise DataError(f'None of the {source.size} training pictures can be read.')
        if 'sample_idx' not in parts[0]:
            raise ConfigError('FitHeadLoop needs "sample_idx" in each batch, as PackBatch keeps.')
        parts.sort(key=lambda part: part['sample_idx'][0])
        columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in [*parts[0]]}
        features = columns.pop('features')
        if skipped := source.size - len(features):
            self.runner.skipped_in_training = skipped
            warn(f'Skipped {skipped} broken image(s).')
        for name in ('group', 'encounter'):
            if all(leaf.read_column(name) is not None for leaf in source.parts):
                columns[name] = source.column(name)[columns['sample_idx']]
        model.read_rows = lambda rows: self._read(model, columns['sample_idx'][rows])
        try:
            model.fit(features, columns)
        finally:
            model.read_rows = None
        if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
            raise DataError('The fitted head is not finite. Set a larger model.shrinkage.')

    def _read(self, model: PhotoModel, indices: np.ndarray) -> Iterator[dict[str, Any]]:
        stream = self.dataloader.stream
        for part in np.array_split(indices, -(-len(indices) // stream.batch_size)):
            batch = stream.source.read_batch(part, spread(self.runner.data_seed, part))
            yield model.data_preprocessor(batch, False)


@register(HOOKS)
class FeatureCacheHook(Hook):
    """Evaluate a ``PhotoReID`` or ``PhotoClassifier`` through the feature cache, with a bar."""

    def before_val_epoch(self, runner: Any) -> None:
        self._begin(runner, runner.val_dataloader)

    def before_test_epoch(self, runner: Any) -> None:
        self._begin(runner, runner.test_dataloader)

    def _begin(self, runner: Any, loader: Any) -> None:
        model = _photo_model(runner, self)
        model.recall = FeatureCache.of(model)
        self._bar = _progress('evaluation pictures', len(loader))

    def _after_iter(self, runner: Any, *args: Any, mode: str = 'train', **kwargs: Any) -> None:
        if mode != 'train':
            self._bar.update()
            if self._bar.n == self._bar.total:
                self._bar.close()

    def _after_epoch(self, runner: Any, mode: str = 'train') -> None:
        if mode != 'train':
            runner.bare_model.recall = None
            self._bar.close()
