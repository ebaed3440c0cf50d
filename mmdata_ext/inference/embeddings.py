"""Embeddings of image files, and the ``.npz`` file that stores them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..errors import DataError, MissingFileError
from ..io.files import StrPath, atomic_path

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Embeddings:
    """One unit-length row of ``features`` for each of ``paths``.

    Attributes:
        paths: Absolute, so that a search from any folder finds the pictures.
        features: N×D float32.
        model: A hash of the weights. Features from different weights cannot be compared.
    """

    paths: list[str]
    features: np.ndarray
    model: str

    def __len__(self) -> int:
        return len(self.paths)

    def save(self, path: StrPath) -> None:
        with atomic_path(path) as temporary, temporary.open('wb') as file:
            np.savez(
                file,
                version=FORMAT_VERSION,
                paths=np.array(self.paths),
                features=self.features,
                model=self.model,
            )

    @classmethod
    def load(cls, path: StrPath) -> Embeddings:
        wrong = f'{path} is not a complete file from "mmdata embed". Embed the images again.'
        try:
            with open(path, 'rb') as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                version = int(stored['version'])
                if version <= FORMAT_VERSION:
                    paths, features = np.asarray(stored['paths']), np.asarray(stored['features'])
                    model = str(stored['model'])
        except FileNotFoundError:
            raise MissingFileError(f'The embeddings {path} do not exist.') from None
        except Exception as error:  # zipfile, zlib and numpy's header parser raise many types
            raise DataError(wrong) from error
        if version > FORMAT_VERSION:
            raise DataError(f'{path} was written by a newer mmdata_ext. Upgrade, or embed again.')
        if (
            (paths.dtype.kind, features.dtype.kind, features.ndim) != ('U', 'f', 2)
            or paths.shape != features.shape[:1]
            or not features.size
            or not np.isfinite(features).all()
        ):
            raise DataError(wrong)
        return cls(paths.tolist(), features.astype(np.float32, copy=False), model)
