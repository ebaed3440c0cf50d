"""MNIST, Fashion-MNIST, and the base for other sets in the IDX format."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..codecs.idx import IDXArray, read_idx
from ..download import RemoteFile
from ..errors import DataError
from ..registry import DATASETS, register
from .published import PublishedDataset

_Checksums = tuple[str | None, str | None]
_UNCHECKED = (None, None)
_DIGITS = ('zero', 'one', 'two', 'three', 'four', 'five', 'six', 'seven', 'eight', 'nine')


def idx_files(
    mirrors: Sequence[str],
    train_images: _Checksums = _UNCHECKED,
    train_labels: _Checksums = _UNCHECKED,
    test_images: _Checksums = _UNCHECKED,
    test_labels: _Checksums = _UNCHECKED,
) -> dict[str, list[RemoteFile]]:
    """``FILES`` for a set that names its files as MNIST does.

    Each file takes two checksums: of the published ``.gz``, and of its content.
    """

    def remote(name: str, checksums: _Checksums) -> RemoteFile:
        return RemoteFile(
            f'{name}.gz',
            [f'{mirror.rstrip("/")}/{name}.gz' for mirror in mirrors],
            checksum=checksums[0],
            unpack='decompress',
            content_checksum=checksums[1],
            aliases=[name.replace('-idx', '.idx')],
            max_bytes=2**30,
        )

    return {
        split: [
            remote(f'{stem}-images-idx3-ubyte', images),
            remote(f'{stem}-labels-idx1-ubyte', labels),
        ]
        for split, stem, images, labels in (
            ('train', 'train', train_images, train_labels),
            ('test', 't10k', test_images, test_labels),
        )
    }


@register(DATASETS)
class MNIST(PublishedDataset):
    """Handwritten digits (LeCun, Cortes and Burges): ``'train'`` has 60,000, ``'test'`` 10,000.

    Items have ``img`` (28×28 uint8) and ``gt_label``. See :class:`PublishedDataset` for arguments.
    """

    METAINFO = {'classes': tuple(f'{digit} - {word}' for digit, word in enumerate(_DIGITS))}
    SUBFOLDERS = ('MNIST/raw', 'raw')
    FILES = idx_files(
        [
            'https://ossci-datasets.s3.amazonaws.com/mnist/',
            'https://storage.googleapis.com/cvdf-datasets/mnist/',
        ],
        train_images=(
            'md5:f68b3c2dcbeaaa9fbdd348bbdeb94873',
            'sha256:ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db',
        ),
        train_labels=(
            'md5:d53e105ee54ea40749a09fcbcd1e9432',
            'sha256:65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5',
        ),
        test_images=(
            'md5:9fb629c4189551a2d022fa330f9573f3',
            'sha256:0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7',
        ),
        test_labels=(
            'md5:ec29112dd5afa0611ce80d1b7f02629c',
            'sha256:ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2',
        ),
    )

    def load_data_list(self) -> list[dict]:
        """A dict for each image, with its ``gt_label`` and its ``file_row``. Fetches the files."""
        return self.parse_rows(self.load_table())

    def prepare_data(self, idx: int) -> Any:
        """One row with its ``img``, after the pipeline."""
        return super().prepare_data(idx)

    def open_files(self, images: Path, labels: Path) -> tuple[IDXArray, np.ndarray]:
        pixels, numbers = IDXArray(images), read_idx(labels)
        for path, shape, ranks, kind in (
            (images, pixels.shape, (3, 4), 'images'),
            (labels, numbers.shape, (1,), 'labels'),
        ):
            if len(shape) not in ranks:
                raise DataError(
                    f'{path} holds an array of shape {shape}, which is not a list of {kind}. '
                    'Check that the files have the right names.'
                )
        return pixels, numbers


@register(DATASETS)
class FashionMNIST(MNIST):
    """Zalando's clothing pictures (Xiao, Rasul and Vollgraf 2017), in MNIST's sizes and format."""

    METAINFO = {
        'classes': (
            'T-shirt/top',
            'Trouser',
            'Pullover',
            'Dress',
            'Coat',
            'Sandal',
            'Shirt',
            'Sneaker',
            'Bag',
            'Ankle boot',
        )
    }
    SUBFOLDERS = ('FashionMNIST/raw', 'raw')
    FILES = idx_files(
        [
            'https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/',
            'http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/',
        ],
        train_images=(
            'md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d',
            'sha256:c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888',
        ),
        train_labels=(
            'md5:25c81989df183df01b3e8a0aad5dffbe',
            'sha256:bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9',
        ),
        test_images=(
            'md5:bef4ecab320f06d8554ea6380940ec79',
            'sha256:5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b',
        ),
        test_labels=(
            'md5:bb300cfdad3c16e7a12a480ee83cd310',
            'sha256:0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34',
        ),
    )
