"""Checking, browsing and reporting source separation."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...codecs.audio import write_wav
from ...core.batch import Batch
from ...datasets.source import Source
from ...engine.config import leaf_datasets
from ...evaluation import SDRMetric
from ...registry import DATASETS, TASKS, register
from ...storage.outputs import mark, require_writable
from ...visualization import (
    Page,
    Row,
    Tile,
    bar_chart,
    contact_sheet,
    save_picture,
    spectrogram,
)
from ..checks.songs import SongSurvey
from ..task import Evaluation, SplitToCheck


@register(TASKS, 'separation')
class SeparationTask:
    """Songs as stems."""

    def check(self, split: SplitToCheck) -> SongSurvey:
        leaves = leaf_datasets(split.loader.get('dataset'))
        survey = SongSurvey(split, [DATASETS.build({**leaf, 'lazy_init': True}) for leaf in leaves])
        split.count(**survey.counts())
        return survey

    def browse(self, batch: Batch, source: Source | None, title: str, path: Path) -> list[Path]:
        assert source is not None
        facts = source.facts()
        names, rate = ['mixture', *facts['sources']], facts['sample_rate']
        safe = [n if re.fullmatch(r'\w[\w -]*', n) else f'source.{i}' for i, n in enumerate(names)]
        slots, rows = range(len(batch['mixture'])), []
        files = [path.with_suffix('') / f'{slot:02d}_{name}.wav' for slot in slots for name in safe]
        for file in files:
            require_writable(file, mark('browse'), 'a sound of "mmdata browse"')
        for slot in slots:
            tiles = []
            for name, file in zip(names, files[slot * len(names) :]):
                write_wav(file, audio := np.asarray(batch[name][slot]), rate, mark('browse'))
                tiles.append(Tile(spectrogram(audio), f'{name}, peak {np.abs(audio).max():.2f}'))
            rows.append(Row(f'{slot:02d}', tiles))
        title += f': {audio.shape[1] / rate:g} s across, 0 to {rate / 2000:g} kHz upward'
        save_picture(contact_sheet(rows, title, side=None), path)
        return [path, *files]

    def report(self, page: Page, evaluation: Evaluation) -> None:
        for metric in evaluation.metrics_of(SDRMetric):
            _add_separation(page, metric.per_song)


def _add_separation(page: Page, per_song: Mapping[str, Mapping[str, float]]) -> None:
    whole = {
        song: {key[4:]: value for key, value in scores.items() if key.startswith('sdr/')}
        for song, scores in per_song.items()
    }
    sources = list(dict.fromkeys(source for scores in whole.values() for source in scores))
    songs = sorted(whole, key=lambda song: np.mean(list(whole[song].values()) or np.inf))
    for key, heading, text in (
        ('sdr', 'SDR for each song', 'In decibels, over the whole song. The worst song is first.'),
        (
            'museval_sdr',
            'museval SDR for each song',
            'The median over seconds in which every source sounds.',
        ),
    ):
        values = [[per_song[song].get(f'{key}/{s}', np.nan) for s in sources] for song in songs]
        page.section(heading, text)
        page.add(bar_chart(['Song', *sources], songs, np.array(values)))
