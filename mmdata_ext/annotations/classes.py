"""Number the classes, alike for every split."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.columns import Categorical
from ..errors import ConfigError, DataError, some_of
from .labels import number_names, tidy, typed_alike
from .spec import DatasetSpec

MOST_NUMBERED_CLASSES = 100_000
"""Larger numbers in a list are taken for names, so that the model has no output for each gap."""


def classes_among(names: Sequence[str], are_listed: bool) -> list[str]:
    """Order the classes. Whole numbers in a list are the labels themselves; names are sorted."""
    numbers, as_names = number_names(sorted(set(names)))
    if as_names is not None or not are_listed:
        return sorted(set(names))
    if numbers.min() >= 0 and numbers.max() < MOST_NUMBERED_CLASSES:
        return list(map(str, range(numbers.max() + 1)))
    return sorted(set(names), key=int)


def number_classes(
    labels: Categorical, spec: DatasetSpec, given: Sequence[str] | None, where: str
) -> tuple[list[str], np.ndarray]:
    """The names of the classes, and each row's label.

    Args:
        given: The user's names: the data's own in another order, or names for its numbers.
    """
    labels = labels.compact()
    if not (given or spec.classes or spec.splitting.rule == 1):
        _refuse_two_spellings(labels, where)
    own = list(spec.classes) or classes_among(labels.texts, spec.is_listed)
    numbers, as_names = number_names(labels.texts)
    if given and (places := _places(labels, given)) is not None:
        return list(given), places
    if given and as_names is None and numbers.min() >= 0 and numbers.max() < len(given):
        return list(given), numbers[labels.codes]
    shared = set(map(tidy, own)) & {tidy(str(name)) for name in given or ()}
    is_renaming = not given or (len(given) == len(own) and not shared)
    if is_renaming and (places := _places(labels, own)) is not None:
        return list(given or own), places
    has_names = not given and spec.is_listed and number_names(own)[1] is not None
    if has_names and as_names is None and numbers.min() >= 0 and numbers.max() < len(own):
        return own, numbers[labels.codes]
    known = {tidy(str(name)) for name in given or own}
    unknown = some_of(name for name in labels.texts if tidy(name) not in known)
    raise ConfigError(
        f'{where} has {len(labels.texts):,} labels, and {"classes" if given else "its spec"} has '
        f'{len(known):,} names. It lacks {unknown}. '
        'Name every class, or leave the others out with placeholders=[...].'
    )


def _refuse_two_spellings(labels: Categorical, where: str) -> None:
    """They are mostly a slip, but ImageNet's Cardigan is a dog and its cardigan is not."""
    if alike := typed_alike(labels.texts):
        raise DataError(
            f'{where}: {some_of(alike[0])} may be one class, or several. Spell them alike, or list '
            'the classes with classes=[...]: a spelling that it lacks joins the one that it has.'
        )


def _places(labels: Categorical, classes: Sequence[str]) -> np.ndarray | None:
    """Where each row's label stands among the classes, if all do."""
    place = {tidy(str(name)): at for at, name in enumerate(classes)}
    place |= {str(name): at for at, name in enumerate(classes)}
    for own in typed_alike({*place, *labels.texts}):
        if len(listed := {place[name] for name in own if name in place}) == 1:
            place |= dict.fromkeys(own, *listed)
    places = labels.mapped(lambda name: place.get(name, place.get(tidy(name), -1)), np.int64)
    return places if (places >= 0).all() else None
