"""Embeddings of photographs, and their ``.npz`` file. A gallery is such a file with names."""

from __future__ import annotations

import dataclasses
import json
import os
import shutil
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..core.threads import map_in_threads
from ..errors import ConfigError, DataError, MissingFileError, warn
from ..matching.patterns import POINT, POINTS
from ..matching.preprocessing import differing_steps
from ..matching.scores import Described
from ..matching.strangers import StrangerTable
from ..storage.files import StrPath, atomic_path
from ..storage.paths import is_url
from ..storage.stores import is_file, open_file
from .photos import Photo, is_in_memory

FORMAT_VERSION = 3

_TEXT_COLUMNS = ('paths', 'digests', 'names', 'read_names')


@dataclasses.dataclass(frozen=True)
class Embeddings:
    """One unit-length row of ``features`` for each of ``paths``.

    Attributes:
        paths: Absolute, so that a search from any folder finds the pictures.
        features: N×D float32.
        model: A hash of the weights. Features from different weights cannot be compared.
        preprocessing: The steps from a file to the network, as JSON. Older files lack it.
        digests: A hash of each file when it was embedded. Older files lack them.
        names: Who each photograph shows, in a gallery.
        read_names: The name that each one's place gave it, if that is known.
        corrections: By the hash of a name or of a file, the name that it gets. Empty is removed.
        patterns: The local features of each, from a model that matches patterns.
        pattern_weight: Their share of a similarity.
        strangers: The model's calibration, for clustering.
    """

    paths: list[str]
    features: np.ndarray
    model: str
    preprocessing: str | None = None
    digests: list[str] | None = None
    names: list[str] | None = None
    read_names: list[str] | None = None
    corrections: dict[str, str] | None = None
    patterns: np.ndarray | None = None
    pattern_weight: float = 0.0
    strangers: StrangerTable | None = None

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def described(self) -> Described:
        return Described(self.features, self.patterns, self.pattern_weight)

    def texts(self) -> dict[str, Any]:
        """Copies of ``paths``, ``digests``, ``names`` and ``read_names``, empty where unknown."""
        return {name: list(vars(self)[name] or [''] * len(self)) for name in _TEXT_COLUMNS}

    def take(self, rows: Sequence[int] | np.ndarray) -> Embeddings:
        """These rows alone."""
        changes: dict[str, Any] = {
            name: [column[row] for row in rows]
            for name in _TEXT_COLUMNS
            if (column := vars(self)[name]) is not None
        }
        return dataclasses.replace(
            self, **self.described.take(np.asarray(rows, int))._asdict(), **changes
        )

    def file_states(self, rows: Iterable[int]) -> dict[int, str]:
        """``'changed'`` or ``'missing'`` for each row whose file is not what was embedded."""

        def state(row: int) -> str:
            if not self.digests or not self.digests[row] or is_in_memory(self.paths[row]):
                return ''
            now = Photo(self.paths[row]).digest()
            return '' if now == self.digests[row] else 'changed' if now else 'missing'

        rows = sorted(set(rows))
        states = {row: found for row, found in zip(rows, map_in_threads(state, rows)) if found}
        for kind, what in (('changed', 'have changed'), ('missing', 'have been moved or removed')):
            if paths := [self.paths[row] for row in states if states[row] == kind]:
                warn(
                    f'{len(paths)} matched file(s) {what} since they were embedded, such as '
                    f'{paths[0]}. The match is with the picture as it was. Enroll or embed again.'
                )
        return states

    def save(self, path: StrPath, locked: bool = False) -> None:
        """Write a ``.npz`` file, whole or not at all. A holder of its lock passes ``locked``."""
        if is_url(path):
            raise ConfigError(f'Cannot write to {path}. Write a local file, and upload it.')
        if not _is_finite(self.features):
            raise DataError(f'Some embeddings are NaN or infinite, so {path} is not written.')
        arrays = {name: value for name, value in vars(self).items() if value is not None}
        arrays |= {name: np.array(arrays[name], str) for name in _TEXT_COLUMNS if name in arrays}
        if self.corrections is not None:
            arrays['corrections'] = json.dumps(self.corrections)
        if self.strangers is not None:
            arrays['strangers'] = self.strangers.flatten()
        version = FORMAT_VERSION if self.patterns is not None else 1 + (self.names is not None)
        with atomic_path(path, locked) as temporary, temporary.open('wb') as file:
            if os.path.isfile(path):
                shutil.copymode(path, temporary)  # a private gallery stays private
            np.savez(file, version=version, **arrays)

    @classmethod
    def load(cls, path: StrPath) -> Embeddings:
        """Read a file of ``mmdata embed`` or ``mmdata enroll``."""
        wrong = f'{path} is not a complete file from "mmdata embed" or "mmdata enroll".'
        if not is_file(path):
            raise MissingFileError(
                f'The embeddings {path} do not exist. Make them with "mmdata enroll" or '
                '"mmdata embed".'
            )
        with open_file(path) as file:
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                    version = int(stored['version'])
                    if version <= FORMAT_VERSION:
                        return cls._from_arrays(stored)
            except MemoryError:
                raise
            except Exception as error:  # zipfile, zlib and numpy's header parser raise many types
                raise DataError(f'{wrong} Check the name, or embed the images again.') from error
        raise DataError(f'{path} was written by a newer mmdata_ext. Upgrade, or embed again.')

    @classmethod
    def _from_arrays(cls, stored: Any) -> Embeddings:
        features, patterns = stored['features'], stored.get('patterns')
        columns = {name: stored[name] for name in _TEXT_COLUMNS if name in stored}
        if (
            (features.dtype.kind, features.ndim) != ('f', 2)
            or any((c.dtype.kind, c.shape) != ('U', features.shape[:1]) for c in columns.values())
            or not (features.size or 'names' in columns)
            or not _is_finite(features)
            or not (
                patterns is None
                or (patterns.dtype, *patterns.shape) == (POINT, len(features), POINTS)
            )
        ):
            raise ValueError('the arrays do not fit each other')
        preprocessing = str(stored['preprocessing']) if 'preprocessing' in stored else None
        if not all(isinstance(step, dict) for step in json.loads(preprocessing or '[]')):
            raise ValueError('the preprocessing is not a list of steps')
        corrections = json.loads(str(stored['corrections'])) if 'corrections' in stored else None
        return cls(
            corrections=corrections and {key: str(name) for key, name in corrections.items()},
            features=features.astype(np.float32, copy=False),
            model=str(stored['model']),
            preprocessing=preprocessing,
            patterns=patterns,
            pattern_weight=float(stored.get('pattern_weight', 0)),
            strangers=StrangerTable.unflatten(stored['strangers'])
            if 'strangers' in stored
            else None,
            **{name: column.tolist() for name, column in columns.items()},
        )

    @staticmethod
    def is_in(path: StrPath) -> bool:
        """Whether this is a file of embeddings, whatever its name."""
        if not is_file(path):
            return False
        try:
            with open_file(path) as file, zipfile.ZipFile(file) as archive:
                return 'features.npy' in archive.namelist()
        except zipfile.BadZipFile:
            return False


def check_comparable(model: str, preprocessing: str | None, gallery: Embeddings) -> None:
    if model != gallery.model:
        raise ConfigError(
            'The gallery was embedded with other weights than the queries. Use the same '
            'checkpoint, or run "mmdata embed" or "mmdata enroll" again into a new file.'
        )
    if preprocessing and gallery.preprocessing and preprocessing != gallery.preprocessing:
        now, then = differing_steps(preprocessing, gallery.preprocessing)
        raise ConfigError(
            f'The gallery was made with other preprocessing: {then}, where this model has {now}. '
            'Use the same config, or run "mmdata embed" or "mmdata enroll" again into a new file.'
        )


def _is_finite(values: np.ndarray) -> bool:
    """Without a second array of that size: a NaN spreads to the smallest and the largest."""
    return bool(np.isfinite([np.min(values, initial=0), np.max(values, initial=0)]).all())
