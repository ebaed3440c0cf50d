"""MUSDB18 and MUSDB18-HQ (Rafii et al. 2017)."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...codecs.audio_songs import Song, as_path
from ...errors import DataError, MissingFileError, check_choice
from ...registry import DATASETS, register
from ...storage.paths import join
from ...storage.stores import require_folder
from .dataset import StemDataset

__all__ = ['MUSDB18']

_WHERE = (
    'data_root (--data-root) must be the folder with train/ and test/ of MUSDB18, which you can '
    'request at https://sigsep.github.io/datasets/musdb.html'
)


@register(DATASETS)
class MUSDB18(StemDataset):
    """``{train,test}/<name>.stem.mp4``, ``{train,test}/<name>/<stem>.wav``, or packs of either.

    Args:
        split: ``'train'`` (86 songs), ``'val'`` (the other 14 in ``train/``), ``'trainval'``
            (all 100) or ``'test'``. By default ``'train'``, or in ``test_mode``, ``'test'``.
        sources: Of ``vocals``, ``drums``, ``bass``, ``other`` and ``accompaniment``.
        **kwargs: As for :class:`StemDataset`.
    """

    VALIDATION_TRACKS = (
        'ANiMAL - Rockshow',
        'Actions - One Minute Smile',
        'Alexander Ross - Goodbye Bolero',
        'Clara Berry And Wooldog - Waltz For My Victims',
        'Fergessen - Nos Palpitants',
        'James May - On The Line',
        'Johnny Lokke - Promises & Lies',
        'Leaf - Summerghost',
        'Meaxic - Take A Step',
        'Patrick Talbot - A Reason To Leave',
        'Skelpolu - Human Mistakes',
        'Traffic Experiment - Sirens',
        'Triviul - Angelsaint',
        'Young Griffo - Pennies',
    )

    def __init__(
        self,
        data_root: str = '',
        split: str | None = None,
        sources: Sequence[str] | Mapping[str, Any] = ('vocals', 'accompaniment'),
        sample_rate: int = 44100,
        channels: int = 2,
        **kwargs: Any,
    ) -> None:
        split = split or ('test' if kwargs.get('test_mode') else 'train')
        check_choice('split', split, ('train', 'val', 'trainval', 'test'))
        super().__init__(
            data_root, split, sources, sample_rate=sample_rate, channels=channels, **kwargs
        )

    def list_songs(self, root: Path, split: str | None) -> list[Song]:
        if root != as_path(self.data_root):
            return super().list_songs(root, split)
        require_folder(root, _WHERE)
        listing = self._library.listing(str(root))
        if ('test' if split == 'test' else 'train') not in listing.sides:
            folder = join(root, 'test' if split == 'test' else 'train')
            raise MissingFileError(f'"{folder}" holds no songs. {_WHERE}')
        if split == 'trainval':
            return self._library.noted(listing, split, listing.on('train', 'val'))
        sides = [
            'val' if side == 'train' and song.name in self.VALIDATION_TRACKS else side
            for song, side in zip(listing.songs, listing.sides)
        ]
        if split not in sides and not self._plan.is_asked_for:
            raise DataError(
                f'{root} has none of the songs of the split "{split}". Add them, or set '
                "split='trainval' to use all that it has."
            )
        return self._library.choose(dataclasses.replace(listing, sides=sides), str(split))
