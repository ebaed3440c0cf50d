"""MUSDB18 and MUSDB18-HQ (Rafii et al. 2017)."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ...annotations.index import FileIndex
from ...annotations.request import Request
from ...codecs.audio_songs import Song
from ...errors import MissingFileError, check_choice
from ...opening import find_spec
from ...registry import DATASETS, register
from ...storage.stores import require_folder
from .dataset import StemDataset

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

    def full_request(self, index: FileIndex) -> Request:
        """The request, with the validation tracks written into its spec."""
        require_folder(index.whole(''), _WHERE)
        spec = find_spec(index, super().full_request(index))
        if not any(part.options.get('split_folders') for part in spec.parts):
            raise MissingFileError(f'{self.data_root} has no split folders. {_WHERE}')
        options = {'val_songs': list(self.VALIDATION_TRACKS)}
        parts = (dataclasses.replace(p, options={**options, **p.options}) for p in spec.parts)
        return dataclasses.replace(self.request, spec=spec.replace(parts=tuple(parts)))

    def list_songs(self, root: str, split: str | None) -> list[Song]:
        if (root, split) != (self.data_root, 'trainval'):
            return super().list_songs(root, split)
        folder = self._folder(root, split)
        return folder.songs_in(folder.table.stored('given_split').is_in('train', 'val'))
