"""Give the labels of joined datasets one numbering."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.structures import BaseDataElement

from ..annotations.labels import typed_alike
from ..errors import ConfigError, DataError, some_of
from ..transforms.packing import PackDataSamples
from ..transforms.stock.packers import reid_packers
from .foreign import BatchSource, classes_of

# Where OpenMMLab's data samples hold labels, at any depth.
_SAMPLE_FIELDS = ('gt_label', 'label', 'gt_instances', 'ignored_instances', 'labels')


class Lookup(NamedTuple):
    """``old`` is sorted. A negative label that it lacks means "none", and stays."""

    old: np.ndarray
    new: np.ndarray

    def __call__(self, labels: Any) -> Any:
        if isinstance(labels, list):
            return [self(label) for label in labels]
        if isinstance(labels, BaseDataElement):
            element = labels.clone()
            for name in _label_fields(element):
                setattr(element, name, self(getattr(element, name)))
            return element
        values = np.asarray(labels)
        if values.dtype.kind not in 'iu':
            raise ConfigError(
                'The labels of joined datasets are numbered anew, so the pipeline must leave them '
                f'as whole numbers, not {values.dtype}.'
            )
        at = np.searchsorted(self.old, values).clip(max=len(self.old) - 1)
        known = self.old[at] == values
        if (strays := values[~known & (values >= 0)]).size:
            raise DataError(f'A sample has the label {strays[0]}, which its dataset does not list.')
        new = np.where(known, self.new[at], values)
        if isinstance(labels, torch.Tensor):
            return torch.from_numpy(new)
        return new if isinstance(labels, np.ndarray) else new.item()


def _label_fields(sample: Any) -> list[str]:
    return [name for name in _SAMPLE_FIELDS if getattr(sample, name, None) is not None]


@dataclass
class Renumbering:
    """What one dataset's labels become.

    Attributes:
        columns: The change to each column.
        in_samples: The column that a data sample's label was packed from.
    """

    columns: dict[str, Lookup] = field(default_factory=dict)
    in_samples: str = 'gt_label'

    def column(self, name: str, values: Any) -> Any:
        return self.columns[name](values) if name in self.columns else values

    def apply(self, data: Any) -> Any:
        """A batch or an item, with its labels changed wherever the pipeline put them."""
        if not self.columns:
            return data
        if isinstance(data, tuple) and len(data) == 2:  # torchvision's (image, label)
            return data[0], self.column('gt_label', data[1])
        places = {name: name for name in self.columns}
        if isinstance(data, Mapping):
            samples = data.get('data_samples')
            if _label_fields(samples[0] if isinstance(samples, list) else samples):
                places['data_samples'] = self.in_samples
            if data.keys() == {'0', '1'}:
                places['1'] = 'gt_label'
            if found := places.keys() & data.keys():
                return {**data, **{at: self.column(places[at], data[at]) for at in found}}
        raise ConfigError(
            'A joined set numbers its labels in its own way, but its pipeline gives no gt_label '
            'to correct. Keep gt_label, or give the sets one class list.'
        )


def number_identities(datasets: Sequence[BatchSource]) -> list[Renumbering]:
    """Count identities through all the sets, which share them only if they say so."""
    traits = [dataset.declared_traits() for dataset in datasets]
    spaces = [own.identity_space or number for number, own in enumerate(traits)]
    sizes = [len(dataset) for dataset in datasets]
    space_of = np.repeat([spaces.index(space) for space in spaces], sizes)
    names = np.concatenate([dataset.read_column('identity') for dataset in datasets])
    dense = np.unique(names, return_inverse=True)[1]
    dense = np.unique(space_of * len(names) + dense, return_inverse=True)[1]
    result = []
    for dataset, own, new in zip(datasets, traits, np.split(dense, np.cumsum(sizes)[:-1])):
        packers = [step for step in own.transforms if isinstance(step, PackDataSamples)]
        packed = 'class_index' if reid_packers(own.transforms) else 'gt_label'
        renumbering = Renumbering(in_samples=packers[0].label if packers else packed)
        for name in ('class_index', 'gt_label'):
            old, first = np.unique(dataset.read_column(name), return_index=True)
            renumbering.columns[name] = Lookup(old, np.where(old < 0, old, new[first]))
        result.append(renumbering)
    return result


def align_classes(
    datasets: Sequence[Any], first: Sequence[str]
) -> tuple[list[str], list[Renumbering]]:
    """All the names, beginning with ``first`` and then as they appear, and each set's change."""
    each = [classes_of(dataset) for dataset in datasets]
    if not any(each) and not first:
        return [], [Renumbering() for _ in datasets]
    for number, names in enumerate(each):
        if not names or len(set(names)) < len(names):
            raise ConfigError(
                f'MixedDataset aligns classes by name, but set {number} '
                f'({type(datasets[number]).__name__}) {"repeats a name" if names else "has none"}. '
                'Give it metainfo=dict(classes=[...]), with one name for each label.'
            )
    classes = list(dict.fromkeys([*first, *(name for names in each for name in names)]))
    for own in typed_alike(classes):
        if not any({*own} <= {*names} for names in (first, *each)):
            raise ConfigError(
                f'MixedDataset: {some_of(own)} may be one class, or several. Give the sets one '
                "spelling, or list them all in the mix's metainfo=dict(classes=[...])."
            )
    label_of = {name: label for label, name in enumerate(classes)}
    result = []
    for names in each:
        lookup = Lookup(np.arange(len(names)), np.array([label_of[name] for name in names]))
        result.append(Renumbering({} if (lookup.old == lookup.new).all() else {'gt_label': lookup}))
    return classes, result


def refuse_clashes(datasets: Sequence[Any]) -> None:
    """Concatenated sets keep their labels, so each label must mean one class in all of them."""
    meanings: dict[int, str] = {}
    for dataset in datasets:
        for label, name in enumerate(classes_of(dataset)):
            if meanings.setdefault(label, name) != name:
                raise ConfigError(
                    f'In the concatenated datasets, the label {label} means "{meanings[label]}" '
                    f'and "{name}". Join them with MixedDataset, which aligns classes by name, or '
                    'give each the same metainfo=dict(classes=[...]).'
                )
