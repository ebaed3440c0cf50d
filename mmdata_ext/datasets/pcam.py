"""PatchCamelyon: patches of lymph node sections, with and without tumour."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..codecs.hdf5 import HDF5Array
from ..core.columns import Constant
from ..download import RemoteFile
from ..errors import DataError
from ..registry import DATASETS, register
from .published import PublishedDataset

_PATCH_SHAPE = (96, 96, 3)
_LENGTHS = {'train': 262_144, 'val': 32_768, 'test': 32_768}
# The Google Drive id and the sha256 of each .gz. PCam's own md5 table swaps valid and test.
_PUBLISHED = {
    'train_x': (
        '1Ka0XfEMiwgCYPdTI-vv6eUElOBnKFKQ2',
        'd619e741468a7ab35c7e4a75e6821b7e7e6c9411705d45708f2a0efc8960656c',
    ),
    'train_y': (
        '1269yhu3pZDP8UYFQs-NYs3FPwuK-nGSG',
        'b74126d2c01b20d3661f9b46765d29cf4e4fba6faba29c8e0d09d406331ab75a',
    ),
    'valid_x': (
        '1hgshYGWK8V-eGRy8LToWJJgDU_rXWVJ3',
        'f82ee1670d027b4ec388048d9eabc2186b77c009655dae76d624c0ecb053ccb2',
    ),
    'valid_y': (
        '1bH8ZRbhSVAhScTS0p9-ZzGnX91cHT3uO',
        'ce1ae30f08feb468447971cfd0472e7becd0ad96d877c64120c72571439ae48c',
    ),
    'test_x': (
        '1qV65ZqZvWzuIVthK8eVDhIwrbnsJdbg_',
        '79174c2201ad521602a5888be8f36ee10875f37403dd3f2086caf2182ef87245',
    ),
    'test_y': (
        '17BHrSrwWKjYsOgTMmoqrIjDy6Fa2o_gP',
        '0a522005fccc8bbd04c5a117bfaf81d8da2676f03a29d7499f71d0a0bd6068ef',
    ),
}


def _remote(part: str) -> RemoteFile:
    name, (drive_id, sha256) = f'camelyonpatch_level_2_split_{part}.h5.gz', _PUBLISHED[part]
    urls = [
        f'https://zenodo.org/records/2546921/files/{name}?download=1',
        f'https://drive.usercontent.google.com/download?id={drive_id}&export=download&confirm=t',
    ]
    return RemoteFile(name, urls, f'sha256:{sha256}', 'decompress', max_bytes=8 * 2**30)


@register(DATASETS)
class PCAM(PublishedDataset):
    """PatchCamelyon (Veeling et al. 2018), in the splits ``'train'``, ``'val'`` and ``'test'``.

    Items have ``img`` (96×96×3 uint8), ``channel_order`` (``'rgb'``) and ``gt_label`` (1 for tumour
    in the central 32×32 pixels). See :class:`PublishedDataset` for arguments.
    """

    METAINFO = {'classes': ('normal', 'tumor')}
    SUBFOLDERS = ('pcam',)
    CONSTANTS = {'channel_order': Constant('rgb')}
    copies_pixels = True
    FILES = {
        split: [_remote(f'{stem}_x'), _remote(f'{stem}_y')]
        for split, stem in (('train', 'train'), ('val', 'valid'), ('test', 'test'))
    }

    def load_data_list(self) -> list[dict]:
        """A dict for each patch, with its ``gt_label`` and its ``file_row``. Fetches the files."""
        return self.parse_rows(self.load_table())

    def prepare_data(self, idx: int) -> Any:
        """One row with its ``img``, after the pipeline."""
        return super().prepare_data(idx)

    def open_files(self, images: Path, labels: Path) -> tuple[HDF5Array, np.ndarray]:
        x, y = HDF5Array.open(images, 'x'), HDF5Array.open(labels, 'y')
        if x.shape[3:] != (3,) or x.dtype != np.uint8:
            raise DataError(
                f'{images}: "x" is {x.dtype} {x.shape}. Expected uint8 (N, height, width, 3).'
            )
        if not y.shape or not y.shape[0] or set(y.shape[1:]) - {1} or y.dtype.kind not in 'biuf':
            raise DataError(f'{labels}: "y" is {y.dtype} {y.shape}. Expected one number a patch.')
        published = (_LENGTHS[self.split], *_PATCH_SHAPE)
        # Unequal lengths have a message of their own, which skipping this check would not cure.
        if self.downloader.verify and len(x) == len(y) and x.shape != published:
            raise DataError(
                f'{images}: "x" has shape {x.shape}, but the {self.split} split has {published}. '
                'Pass skip_integrity_check=True to read a subset.'
            )
        return x, y[:].reshape(-1)
