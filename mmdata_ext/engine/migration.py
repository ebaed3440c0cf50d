"""Work out what a checkpoint of format version 1 does not say about its data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..codecs.checkpoints import run_record
from ..datasets.foreign import classes_of
from ..datasets.source import Source
from ..errors import MMDataError, inform
from ..stream.config import build_dataset
from .config import leaf_datasets, map_datasets
from .history import History
from .specs import data_key, rule_1_spec


def history_of(checkpoint: dict[str, Any], train_loader: Any) -> History:
    """A checkpoint's history. Version 1 has none, so its training rows are read as it read them."""
    record = run_record(checkpoint)
    history = History(record.get('history'))
    if record.get('version') != 1:
        return history
    history.rule = 1
    loader = map_datasets(train_loader, _as_released)
    names = (record.get('recipe') or {}).get('classes', ())
    leaves = list(leaf_datasets(loader))
    try:
        source = Source(build_dataset(loader)) if leaves else None
    except MMDataError:
        source = None
    is_exact = source is not None and source.fingerprint(1) in record.get('data', {}).values()
    roots = (repr(str(leaf.get('data_root'))) for leaf in leaves)
    is_in_place = all(root in checkpoint['meta'].get('cfg', '') for root in roots)
    if not is_exact:
        history.add('identities', history.identity_digests(None, names))
    if source and (is_exact or is_in_place or _has_the_labels(source, names)):
        history.add_trained(source.dataset)
        for leaf, dataset in zip(leaves, source.datasets):
            if not is_exact and source.traits.has_identities:  # some may have changed sides
                history.add('identities', history.identity_digests(dataset, names))
            if (key := data_key(leaf)) and dataset.spec:
                history.add_data(dataset, key[1], dataset.spec.to_dict())
    else:
        inform('The checkpoint has no digests, and train_dataloader names other data than its own.')
    history.inherited = history.data
    return history


def _has_the_labels(source: Source, names: Sequence[str]) -> bool:
    """Whether data that has moved and changed is still mostly that with these names."""
    has_identities = source.traits.has_identities
    own = set(map(str, source.column('identity') if has_identities else classes_of(source.dataset)))
    return 2 * len(own & {*names}) > len(own | {*names})


def _as_released(leaf: dict[str, Any]) -> dict[str, Any]:
    spec = {'spec': rule_1_spec(leaf)} if data_key(leaf) and not leaf.get('spec') else {}
    return {**leaf, **spec, **({'cache': False} if 'cache' in leaf else {})}
