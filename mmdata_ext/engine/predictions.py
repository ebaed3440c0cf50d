"""Save a test's predictions, as OpenMMLab's ``--out`` does."""

from __future__ import annotations

import itertools
import pickle
from typing import Any

from mmengine import dist
from mmengine.evaluator.metric import _to_cpu
from mmengine.hooks import Hook
from mmengine.structures import BaseDataElement

from ..core.ranks import from_rank_zero
from ..storage.files import atomic_path
from ..storage.outputs import mark


class PredictionsHook(Hook):
    """Writes a pickled list with a dict for each scored sample, in the order of the data."""

    def __init__(self, path: str) -> None:
        self._path, self._batches, self._rows = path, list[Any](), list[Any]()

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        rows = [own.to_dict() if isinstance(own, BaseDataElement) else own for own in outputs]
        self._batches.append(_to_cpu(rows))

    def after_test_epoch(self, runner: Any, metrics: Any = None) -> None:
        own, self._batches = self._batches, []
        ranks = dist.gather_object(own) if dist.get_world_size() > 1 else [own]
        turns = itertools.zip_longest(*ranks or (), fillvalue=())
        self._rows += [row for turn in turns for batch in turn for row in batch]
        from_rank_zero(self._write)

    def _write(self) -> None:
        with atomic_path(self._path) as temporary:  # a reader stops before the mark
            temporary.write_bytes(pickle.dumps(self._rows) + mark('test').encode())
