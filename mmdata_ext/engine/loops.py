"""MMEngine's loops, made to start at any step and to repeat exactly."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import torch
from mmengine.dist import all_reduce, broadcast, get_rank
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, TestLoop, ValLoop, autocast

from ..core.ranks import from_rank_zero, raise_together, wait_for_all_ranks
from ..errors import MMDataError
from ..keys import make_key, seed_globals
from ..registry import LOOPS, register
from ..stream.stream import SKIPPED
from .history import has_made_split
from .loaders import loader_of_rows


def _failing_together(batches: Iterator[Any]) -> Iterator[Any]:
    """For ranks that take each step together: a file that one cannot read stops all, plainly."""
    while True:
        try:
            batch = next(batches)
        except MMDataError as error:
            raise_together(error)
        raise_together(None)
        yield batch


class _Pass:
    """An evaluation's loader, which calls ``at_end`` once every rank has read all its batches."""

    def __init__(self, loader: Any, at_end: Callable[[], None] = lambda: None) -> None:
        self.loader, self._at_end = loader, at_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self.loader
        except MMDataError as error:
            wait_for_all_ranks()
            raise_together(error)
        wait_for_all_ranks()
        raise_together(None)
        self._at_end()


class _Loop:
    """What the training and evaluation loops share."""

    runner: Any
    dataloader: Any
    _skipped = 0

    def _count_skips(self, batch: Any) -> Any:
        if isinstance(batch, dict) and SKIPPED in batch:
            self._skipped += int(batch.pop(SKIPPED).sum())
        return batch

    def _total_skips(self) -> int:
        total = torch.tensor([self._skipped])
        all_reduce(total)
        self._skipped = 0
        if total:
            self.runner.logger.warning(f'Skipped a broken image {int(total)} time(s).')
        return int(total)


class _TrainLoop(_Loop):
    _iter: int
    _epoch: int

    def run(self) -> torch.nn.Module:
        with contextlib.closing(self._batches()) as batches:  # which ends the workers
            self._train_on(batches)
        self.runner.skipped_in_training = self._total_skips()
        self.runner.call_hook('after_train')
        return self.runner.model

    def _train_on(self, batches: Iterator[Any]) -> None:
        raise NotImplementedError

    def _batches(self) -> Generator[Any, None, None]:
        """No generator's state is saved: each step seeds them all from (seed, rank, step)."""
        self.dataloader.reseed(self.runner.data_seed)
        for batch in _failing_together(iter(self.dataloader.batches(self._iter))):
            key = make_key(self.runner.data_seed, get_rank(), self._iter, 3)
            seed_globals(key)
            if torch.cuda.is_available():
                torch.cuda.manual_seed(key >> 1)
            yield self._count_skips(batch)

    def _validate_if_due(self, done: int, total: int) -> None:
        """Also called on resuming, as a run may have been killed before it could validate."""
        loop: Any = self
        loop._decide_current_val_interval()
        due = done == total or (done >= loop.val_begin and done % loop.val_interval == 0)
        hub = self.runner.message_hub
        if (
            done
            and due
            and self.runner.val_loop
            and hub.get_info('last_validated_iter') != self._iter
        ):
            hub.update_info('last_validated_iter', self._iter)
            self.runner.val_loop.run()


@register(LOOPS)
class StreamEpochLoop(_TrainLoop, EpochBasedTrainLoop):
    """``EpochBasedTrainLoop`` that can begin in the middle of an epoch."""

    def _train_on(self, batches: Iterator[Any]) -> None:
        runner, length = self.runner, len(self.dataloader)
        runner.call_hook('before_train')
        if self._iter == self._epoch * length:
            self._validate_if_due(self._epoch, self._max_epochs)
        while self._epoch < self._max_epochs and not self.stop_training:
            runner.call_hook('before_train_epoch')
            runner.model.train()
            for at in range(self._iter - self._epoch * length, length):
                self.run_iter(at, next(batches))
            runner.call_hook('after_train_epoch')
            self._epoch += 1
            self._validate_if_due(self._epoch, self._max_epochs)


@register(LOOPS)
class StreamIterLoop(_TrainLoop, IterBasedTrainLoop):
    """``IterBasedTrainLoop`` that does not replay the batches before a resumed step."""

    def _train_on(self, batches: Iterator[Any]) -> None:
        runner = self.runner
        runner.call_hook('before_train')
        runner.call_hook('before_train_epoch')
        self._validate_if_due(self._iter, self._max_iters)
        while self._iter < self._max_iters and not self.stop_training:
            if not runner.model.training:
                runner.model.train()
            self.run_iter(next(batches))
            self._validate_if_due(self._iter, self._max_iters)
        runner.call_hook('after_train_epoch')


class _EvalLoop(_Loop):
    """Scores only what the model has not seen."""

    STAGE: str
    evaluator: Any
    fp16: bool

    def run(self) -> dict:
        # Each rank has its own batch-norm statistics, and a checkpoint holds rank 0's.
        for buffer in self.runner.model.buffers():
            broadcast(buffer)
        for metric in self.evaluator.metrics:
            if getattr(metric, 'collect_dir', None) is None:
                metric.collect_device = 'gpu'  # means "by collective": needs no shared folder
        loader, key = self.dataloader, f'{self.STAGE}_dataloader'
        found = self.runner.data.history.unseen_rows(loader.dataset, key)
        rows, more = from_rank_zero(lambda: found)
        self.dataloader = _Pass(loader)
        if rows is not None:
            self.runner.logger.warning(
                f'The model has seen {more["left_out_samples"]:,} of the samples in '
                f'{key}, or their identities or groups. The scores leave them out.'
            )
            unseen = loader_of_rows(loader, rows, self.runner.data_seed)
            self.dataloader = _Pass(unseen, lambda: more.update(self._as_given(loader, rows)))
        try:
            metrics = super().run()  # type: ignore[misc]
        finally:
            self.dataloader = loader
        if skipped := self._total_skips():
            more['skipped_in_evaluation'] = skipped
        self.runner.last_metrics = metrics | more
        return metrics | more

    @torch.no_grad()
    def _as_given(self, loader: Any, scored: np.ndarray) -> dict[str, Any]:
        """The figures with nothing left out, which compare with others' on the data's own split."""
        if has_made_split(loader.dataset):
            return {}
        results = [list(metric.results) for metric in self.evaluator.metrics]
        rest = np.setdiff1d(np.arange(len(loader.dataset)), scored)
        predict = getattr(self.runner.model, f'{self.STAGE}_step')
        for batch in _Pass(loader_of_rows(loader, rest, self.runner.data_seed)):
            if batch := self._count_skips(batch):
                with autocast(enabled=self.fp16):
                    outputs = predict(batch)
                self.evaluator.process(outputs, batch)
        figures = self.evaluator.evaluate(len(loader.dataset))
        for metric, own in zip(self.evaluator.metrics, results):
            metric.results[:] = own
        return {f'as_given/{name}': value for name, value in figures.items()}

    def run_iter(self, idx: int, data_batch: Any) -> None:
        data_batch = self._count_skips(data_batch)
        if not isinstance(data_batch, dict) or data_batch:
            super().run_iter(idx, data_batch)  # type: ignore[misc]


@register(LOOPS)
class StreamValLoop(_EvalLoop, ValLoop):
    """``ValLoop`` whose result does not depend on the number of ranks."""

    STAGE = 'val'


@register(LOOPS)
class StreamTestLoop(_EvalLoop, TestLoop):
    """``TestLoop`` whose result does not depend on the number of ranks."""

    STAGE = 'test'


STREAM_LOOPS = {
    EpochBasedTrainLoop: StreamEpochLoop,
    IterBasedTrainLoop: StreamIterLoop,
    ValLoop: StreamValLoop,
    TestLoop: StreamTestLoop,
}
