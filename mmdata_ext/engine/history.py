"""What a model has seen, as digests, and the samples that its scores must therefore leave out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from ..annotations.spec import DatasetSpec
from ..annotations.splitter import TEST_SPLITS
from ..annotations.trained_on import TrainedOn, name_digests
from ..datasets.foreign import adapt
from ..datasets.source import WRAPPERS, Source
from ..datasets.stems import StemDataset
from ..errors import DataError
from ..keys import fold
from ..storage.digests import NO_CONTENT
from ..storage.files import digest
from ..storage.paths import canonical

_KINDS = ('samples', 'identities', 'chosen_on')


def datasets_in(dataset: Any) -> list[Any]:
    """Those inside any wrappers."""
    return Source(dataset).datasets if isinstance(dataset, WRAPPERS) else [dataset]


def digests_of(dataset: Any) -> np.ndarray:
    """Of all that training on a dataset shows a model. Empty if it does not say."""
    read = getattr(dataset, 'trained_digests', None) or getattr(dataset, 'digests', list)
    return np.asarray(read(), np.uint64)


def individuals_of(dataset: Any) -> np.ndarray | None:
    """Who each row shows: its identity, or else its group under ``group_by``, such as a patient."""
    part = adapt(dataset)
    if (names := part.read_column('identity')) is not None:
        return names
    spec = getattr(dataset, 'spec', None)
    if not (isinstance(spec, DatasetSpec) and spec.splitting.group_by):
        return None
    return dataset.song_groups() if isinstance(dataset, StemDataset) else part.read_column('group')


def place_of(dataset: Any) -> str:
    """A digest of where a dataset's rows come from."""
    prefix = getattr(dataset, 'data_prefix', {}).get('img_path')
    places = getattr(dataset, 'data_root', ''), getattr(dataset, 'ann_file', ''), prefix
    return digest(*(canonical(place or '') for place in places))


class History:
    """What a checkpoint keeps of its data, through all the runs that led to it.

    Attributes:
        digests: Of the ``samples`` and ``identities`` that were trained on, and of the samples
            that a checkpoint or a schedule was ``chosen_on``.
        data: For each dataset, its ``spec``, its ``place``, what it names ``within`` its root, and
            a ``name`` that stays when it moves. ``inherited`` has those of the checkpoint alone.
        rule: The rule of splitting for data that it has no spec of.
    """

    rule = 2

    def __init__(self, stored: Mapping[str, Any] | None = None) -> None:
        self.digests = {
            kind: stored[kind].numpy().view(np.uint64) if stored else np.empty(0, np.uint64)
            for kind in _KINDS
        }
        self.data: list[dict[str, Any]] = list(stored['data']) if stored else []
        self.inherited = self.data

    def to_dict(self) -> dict[str, Any]:
        arrays = {kind: torch.from_numpy(own.view(np.int64)) for kind, own in self.digests.items()}
        return {**arrays, 'data': self.data}

    def has(self, kind: str, digests: np.ndarray) -> np.ndarray:
        return np.isin(digests, self.digests[kind])

    def add(self, kind: str, digests: np.ndarray) -> None:
        self.digests[kind] = np.union1d(self.digests[kind], digests[digests != NO_CONTENT])

    def add_data(self, dataset: Any, within: str, spec: dict[str, Any], name: str = '') -> None:
        place = place_of(dataset)
        entry = {'name': name or place, 'place': place, 'within': within, 'spec': spec}
        others = (own for own in self.data if (own['place'], own['within']) != (place, within))
        self.data = [*others, entry]

    def add_trained(self, dataset: Any) -> None:
        for part in datasets_in(dataset):
            self.add('samples', digests_of(part))
            if (names := individuals_of(part)) is not None:
                self.add('identities', self.identity_digests(part, np.unique(names)))

    def identity_digests(self, dataset: Any, names: Iterable[Any]) -> np.ndarray:
        """A name with a digit, such as ``17`` or ``dog3``, means somebody only in its own data."""
        place = place_of(dataset)
        home = next((own['name'] for own in reversed(self.data) if own['place'] == place), place)
        return name_digests(home, names)

    def trained_on(self) -> TrainedOn:
        homes = {'', *(own[key] for own in self.data for key in ('name', 'place'))}
        return TrainedOn(sorted(homes), self.digests['identities'], self.digests['samples'])

    def unseen_rows(self, dataset: Any, key: str) -> tuple[np.ndarray | None, dict[str, int]]:
        """The indices that a score may count (None for all), and the numbers left out."""
        parts = datasets_in(dataset)
        guarded = [hasattr(p, 'digests') and getattr(p, 'split', None) != 'train' for p in parts]
        if not (any(guarded) and any(map(len, self.digests.values()))):
            return None, {}
        source = Source(dataset)
        seen, identities = np.zeros(source.size, bool), np.zeros(source.size, np.uint64)
        for number, indices, rows in source.by_part():
            if guarded[number]:
                part = parts[number]
                digests = np.asarray(part.digests(), np.uint64)[rows]
                side = getattr(part, 'side', getattr(part, 'split', None))
                is_val = side == 'val' or (key == 'val_dataloader' and side not in TEST_SPLITS)
                was_chosen_on = self.has('chosen_on', digests) & (not is_val)
                seen[indices] = self.has('samples', digests) | was_chosen_on
                if (names := individuals_of(part)) is not None:
                    names, of_row = np.unique(names, return_inverse=True)
                    identities[indices] = self.identity_digests(part, names)[of_row[rows]]
                    if getattr(part, 'counts_anew', False) and not has_made_split(part):
                        identities[indices] = fold(identities[indices], 'not as in train')

        distinct, of_row, sizes = np.unique(identities, return_inverse=True, return_counts=True)
        # A renamed identity is known by its samples.
        known = self.has('identities', distinct) | (2 * np.bincount(of_row, seen) > sizes)
        known &= distinct != NO_CONTENT
        is_query = source.column('is_query', 1).astype(bool)
        if source.traits.has_identities and not has_made_split(dataset) and known.mean() > 0.5:
            known[:] = False  # the data's own protocol asks about the trained identities
            if 2 * seen[~is_query].sum() > (~is_query).sum():
                seen &= is_query  # and looks them up among the trained images
        left_out = seen | known[of_row]
        if left_out[is_query].all():
            raise DataError(
                f'Nothing is left to score in {key}: the model was trained or chosen on all of its '
                "samples, identities or groups. Give it other data, name split='train' on "
                "train_dataloader and split='test' here, or score the training data on purpose "
                "with split='train'."
            )
        counts = {'left_out_samples': int(left_out.sum()), 'left_out_identities': int(known.sum())}
        return (np.flatnonzero(~left_out), counts) if left_out.any() else (None, {})


def has_made_split(dataset: Any) -> bool:
    """Whether any of a dataset's rows are in a split that we made, and not in the data's own."""
    for part in datasets_in(dataset):
        made = [name for name, is_made in getattr(part, 'splits', {}).items() if is_made]
        if made and ('val' if part.side == 'val' else 'test') in made:
            return True
    return False
