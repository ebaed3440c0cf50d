"""Keep a frozen backbone's features on disk, so that each picture is embedded once.

A row's key is a hash of the very numbers that enter the backbone. So it follows the file, its box
and all preprocessing, whatever the dataset, and a cache can never be stale.
"""

from __future__ import annotations

import functools
import hashlib
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from ..errors import MMDataError, warn
from ..models.backbones import Backbone
from ..models.photos import PhotoModel
from ..storage import caches, files

FORMAT_VERSION = 1

_KEY_BYTES = 16
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


def _hash(*tensors: torch.Tensor, salt: str = '') -> bytes:
    state = hashlib.sha256(salt.encode())
    for tensor in tensors:
        state.update(f'{tuple(tensor.shape)}{tensor.dtype}'.encode())
        state.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return state.digest()[:_KEY_BYTES]


def _read_member(path: Path, name: str) -> np.ndarray:
    with path.open('rb') as file, np.load(file) as part:
        return part[name]


class FeatureCache:
    """Called with a batch of inputs, gives its features, and computes only those it lacks.

    Each batch that is computed becomes a small file of its own, renamed into place. So a kill
    loses one batch at most, and processes share the folder with no lock. Inputs on a GPU pass it
    by: copying them back and hashing them would take longer than the backbone does.

    Args:
        compute: From N×C×H×W inputs to N×D features.
        name: Of the folder. It stands for ``compute``.

    Attributes:
        computed: The rows that were not in the cache.
    """

    def __init__(self, compute: Callable[[torch.Tensor], torch.Tensor], name: str) -> None:
        self._compute, self.computed = compute, 0
        self.folder = files.cache_root() / 'features' / f'v{FORMAT_VERSION}-{name}'
        self._places: dict[bytes, tuple[Path, int]] = {}
        self._writable, self._trimmed = True, False
        self._features_in = functools.lru_cache(64)(self._read_features)
        for path in self.folder.glob('[!.]*.npz'):
            try:
                self._note(path, [key.tobytes() for key in _read_member(path, 'keys')])
            except _UNREADABLE:
                self._discard(path)

    @classmethod
    def of(cls, model: PhotoModel) -> FeatureCache:
        """For the backbone's present weights and settings."""
        backbone = model.backbone
        described = backbone.portable_arguments() if isinstance(backbone, Backbone) else {}
        settings = repr((model.backbone_settings, described))
        name = _hash(*backbone.state_dict().values(), salt=settings).hex()
        return cls(model.backbone_features, name)

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        if not inputs.is_cpu:
            self.computed += len(inputs)
            return self._compute(inputs)
        precision = str(torch.get_autocast_dtype('cpu')) if torch.is_autocast_enabled('cpu') else ''
        # Our pipelines leave pixels channels-last, so this order needs no copy.
        keys = [_hash(row, salt=precision) for row in inputs.movedim(1, -1)]
        found = {key: row for key in keys if (row := self._find(key)) is not None}
        if missing := {key: slot for slot, key in enumerate(keys) if key not in found}:
            features = self._compute(inputs[list(missing.values())]).numpy()
            found |= zip(missing, features)
            self.computed += len(missing)
            self._store(list(missing), features)
        return torch.from_numpy(np.stack([found[key] for key in keys]))

    def _note(self, path: Path, keys: list[bytes]) -> None:
        self._places |= {key: (path, row) for row, key in enumerate(keys)}

    def _find(self, key: bytes) -> np.ndarray | None:
        if key not in self._places:
            return None
        path, row = self._places[key]
        features = self._features_in(path)
        return None if features is None else features[row]

    def _read_features(self, path: Path) -> np.ndarray | None:
        """None if the file has gone, or fails its checksum."""
        try:
            features = _read_member(path, 'features')
        except _UNREADABLE:
            self._discard(path)
            return None
        caches.mark_used(path)
        return features

    def _discard(self, path: Path) -> None:
        if files.is_writable(self.folder):
            files.remove(path)

    def _store(self, keys: list[bytes], features: np.ndarray) -> None:
        if not self._writable or not np.isfinite(features).all():
            return
        path = self.folder / f'{uuid.uuid4().hex}.npz'
        table = np.frombuffer(b''.join(keys), np.uint8).reshape(len(keys), -1)
        if not self._trimmed:
            caches.trim(self.folder.parent, keep=[self.folder])
            self._trimmed = True
        try:
            with files.atomic_path(path) as temporary, temporary.open('wb') as file:
                np.savez(file, keys=table, features=features)
        except (OSError, MMDataError) as error:
            self._writable = False
            warn(f'Going on without keeping features: {error} MMDATA_CACHE sets the folder.')
        else:
            self._note(path, keys)
