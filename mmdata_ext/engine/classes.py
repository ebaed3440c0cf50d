"""Keep a model from being scored on labels that mean other classes than it learnt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..datasets.foreign import classes_of
from ..errors import ConfigError, warn


def compare_classes(learnt: Sequence[Any] | None, dataset: Any, loader_key: str) -> None:
    """A name at another number is a certain fault. An unknown one may be a synonym."""
    known, names = (list(map(str, each or ())) for each in (learnt, classes_of(dataset)))
    differing = [
        (label, name) for label, name in enumerate(names) if known[label : label + 1] != [name]
    ]
    if not known or not differing:
        return
    moved = [(label, name) for label, name in differing if name in known]
    label, name = (moved or differing)[0]
    in_model = f'"{known[label]}"' if label < len(known) else 'no class'
    message = (
        f'In {loader_key}, the label {label} is "{name}", but to the model it is {in_model}. '
        "Give that dataset the training set's list, as metainfo=dict(classes=[...])."
    )
    if moved:
        raise ConfigError(message)
    warn(message)
