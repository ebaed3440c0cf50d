"""Check a run's data before it is trained on or scored, and plan its evaluations."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from mmengine.runner import BaseLoop

from ..annotations.labels import plain_spelling
from ..annotations.split_names import splits_mentioned
from ..annotations.splitter import TEST_SPLITS
from ..datasets.foreign import classes_of
from ..errors import ConfigError, inform, some_of, warn
from .config import leaf_datasets
from .history import datasets_in, digests_of
from .loops import StreamTestLoop, StreamValLoop
from .several_sets import SeveralSetsLoop, several_sets
from .specs import selector_among


def _sides_of(dataset: Any) -> set[str | None]:
    """The splits that a dataset holds, as far as it or the name of its list says."""
    sides = set()
    for part in datasets_in(dataset):
        named = splits_mentioned(os.path.basename(str(getattr(part, 'ann_file', ''))))
        side = getattr(part, 'side', None) or getattr(part, 'split', None)
        sides.add(side if isinstance(side, str) else named[0] if len(named) == 1 else None)
    return sides


def refuse_test_data(dataset: Any) -> None:
    if named := _sides_of(dataset) & {*TEST_SPLITS}:
        raise ConfigError(
            f'train_dataloader reads data that is named or marked as "{named.pop()}", which is '
            "never trained on. Give it split='train', or the list of the training samples."
        )


def plan_evaluation(runner: Any) -> tuple[bool, str]:
    """Whether a run validates as it trains, and the stage, if any, that it scores at its end."""
    data = runner.data
    if data.loaders['val'] is None:
        return False, ''
    selector, has_test = data.selector or selector_among(runner.hooks), data.loaders['test']
    sides = _sides_of(runner.val_dataloader.dataset) if data.loader('val') is not None else None
    val, test = (list(leaf_datasets(data.loaders[stage])) for stage in ('val', 'test'))
    is_test = sides and (sides & {*TEST_SPLITS})
    is_shared = val and val == test and not (sides and sides <= {'train', 'val'})
    if selector and (sides is None or is_test or is_shared):
        raise ConfigError(
            f'{selector} must not choose on test data, and val_dataloader has no other. Give it '
            "split='val' of data that has one, or in a new run, val_share=0.1 on the dataset. Or "
            f'do without {selector}, as with default_hooks.checkpoint.save_best=None.'
        )
    if sides is None or is_test:
        reason = 'val_dataloader reads test data' if is_test else 'The data has no val split'
        inform(f'{reason}, so there is no validation: the test is scored once, at the end.')
        return False, 'val' if is_test else 'test' if has_test else ''
    is_same_data = data.keys_of('val') == data.keys_of('test') != {None}
    scores_test = (is_same_data and val != test) or several_sets(has_test)
    return True, 'test' if scores_test and not selector else ''


def note_training_data(runner: Any, resumes: bool) -> None:
    """Add to the model's history what this run will train on, and choose on."""
    history = runner.data.history
    before = len(history.digests['samples'])
    history.add_trained(runner.train_dataloader.dataset)
    if resumes and 0 < before < len(history.digests['samples']):
        warn(
            'Some training files were edited or replaced under the same names since the '
            'checkpoint. The run goes on with the new ones, so it will not equal an unbroken one.'
        )
    if runner.val_loop and runner.data.selector:
        for dataset in datasets_in(runner.val_dataloader.dataset):
            history.add('chosen_on', digests_of(dataset))


def check_evaluation(runner: Any, loop: Any, key: str, learnt: Sequence[Any] | None) -> None:
    """Refuse at the start a built loop whose scores would be wrong, or would have no samples."""
    if isinstance(loop, SeveralSetsLoop):
        for name, own in loop.loops.items():
            check_evaluation(runner, own, f'the test set {name}', learnt)
    elif isinstance(loop, BaseLoop):
        _compare_classes(learnt, loop.dataloader.dataset, key)
        rows, counts = runner.data.history.unseen_rows(loop.dataloader.dataset, key)
        if rows is not None and not isinstance(loop, StreamValLoop | StreamTestLoop):
            raise ConfigError(
                f'The model has seen {counts["left_out_samples"]:,} samples of {key}, which '
                f'{type(loop).__name__} would score. Subclass StreamValLoop or StreamTestLoop.'
            )
        has_digests = all(hasattr(own, 'digests') for own in datasets_in(loop.dataloader.dataset))
        if not (len(runner.data.history.digests['samples']) and has_digests):
            inform(f'{key} is scored as it is given: it, or the model, has no digests to compare.')


def _compare_classes(learnt: Sequence[Any] | None, dataset: Any, loader_key: str) -> None:
    """Refuse a label that has one name in the data and another in the model."""
    known, names = (list(map(str, each or ())) for each in (learnt, classes_of(dataset)))
    for label, name in enumerate(names if known else ()):
        own = known[label] if label < len(known) else None
        if plain_spelling(name) == plain_spelling(own or '') and (name == own or name not in known):
            continue
        if name in known or (own and str(label) not in (name, own)):
            raise ConfigError(
                f'In {loader_key}, the label {label} is "{name}", but to the model it is '
                f'{some_of([own]) if own else "no class"}. Give that dataset the training '
                "set's names: rename or remove this class, or set metainfo=dict(classes=[...])."
            )
