"""Say which datasets can read a folder, and with which arguments."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..catalog.headings import CLASS, key
from ..catalog.rows import Ambiguous
from ..catalog.sides import Sides
from ..errors import DataError
from .classification import ClassificationDataset
from .image_files import ImageFilesDataset
from .reid import ReIDDataset

_MOST_IMAGES_OF_AN_IDENTITY = 30


@dataclass(frozen=True)
class FolderReading:
    """One way to take a folder.

    Attributes:
        task: ``'reid'`` or ``'classification'``.
        dataset: The dataset's config, with no ``split`` or ``pipeline``.
        description: What was recognised.
        counts: The images in each split, made or given.
        num_labels: The identities or classes in all splits.
    """

    task: str
    dataset: dict[str, Any]
    description: str
    counts: dict[str, int]
    num_labels: int


def recognise_folder(folder: str | os.PathLike) -> list[FolderReading]:
    """The ways to read a folder of images, likeliest first. If there is none, an error says why."""
    found: list[tuple[FolderReading, Sides]] = []
    errors: list[DataError] = []
    for name, kind in (
        ('ReIDDataset', ReIDDataset),
        ('ClassificationDataset', ClassificationDataset),
    ):
        dataset: ImageFilesDataset = kind(data_root=folder, lazy_init=True)
        _, request = dataset.storage, dataset.catalog_request()
        try:
            sides = Sides(dataset.find_reading(request), request)
            sides.divide()
        except DataError as error:
            errors.append(error)
            continue
        config = {'type': name, 'data_root': dataset.data_root}
        labels = len(sides.rows.labels.texts)
        found.append(
            (FolderReading(kind.TASK, config, sides.reading.how, sides.counts(), labels), sides)
        )
    if not found:
        raise next((error for error in errors if isinstance(error, Ambiguous)), errors[0])
    if len(found) == 2 and not _looks_like_identities(found[0][1]):
        found.reverse()
    return [reading for reading, _ in found]


def _looks_like_identities(sides: Sides) -> bool:
    rows, given = sides.rows, sides.given
    if (rows.cameras >= 0).any() and not sides.reading.is_listed:
        return True
    if given.is_in('query', 'gallery').any() or 'is_query' in rows.columns:
        return True
    trains = given.is_in('train')
    if trains.any() and not trains.all():
        is_new = ~np.isin(rows.identities[~trains], rows.identities[trains])
        if is_new.mean() > 0.5:
            return True
    if sides.reading.label_heading:
        return not any(form.fullmatch(key(sides.reading.label_heading)) for form in CLASS[:2])
    return bool(
        trains.all() and np.median(np.bincount(rows.identities)) < _MOST_IMAGES_OF_AN_IDENTITY
    )
