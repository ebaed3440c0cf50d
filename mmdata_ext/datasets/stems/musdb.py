"""MUSDB18 and MUSDB18-HQ (Rafii et al. 2017)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...errors import DataError, check_choice
from ...io.audio_songs import Song, find_songs
from ...io.stores import require_folder
from ...registry import DATASETS, register
from .dataset import StemDataset

__all__ = ['MUSDB18']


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
        if root != Path(self.data_root):
            return super().list_songs(root, split)
        folder = root / ('test' if split == 'test' else 'train')
        require_folder(
            folder,
            'data_root (--data-root) must be the folder with train/ and test/ of MUSDB18, which '
            'you can request at https://sigsep.github.io/datasets/musdb.html',
        )
        songs = find_songs(folder)
        if split in ('train', 'val'):
            songs = [s for s in songs if (s.name in self.VALIDATION_TRACKS) == (split == 'val')]
        if not songs:
            raise DataError(
                f'{folder} has none of the songs of the split "{split}". Add them, or set '
                "split='trainval' to use all that it has."
            )
        return songs
