"""Work out what a checkpoint of format version 1 does not say about its data."""

from __future__ import annotations

from typing import Any

from ..codecs.checkpoints import run_record
from ..datasets.source import Source
from ..errors import MMDataError, warn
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
    leaves, is_exact = list(leaf_datasets(loader)), False
    try:
        source = Source(build_dataset(loader)) if leaves else None
    except MMDataError:
        source = None
    if source:
        is_exact = source.fingerprint(1) in record.get('data', {}).values()
        roots = (repr(str(leaf.get('data_root'))) for leaf in leaves)
        if is_exact or all(root in checkpoint['meta'].get('cfg', '') for root in roots):
            history.add_trained(source.dataset)
            for leaf, dataset in zip(leaves, source.datasets):
                if not is_exact and source.traits.has_identities:  # some may have changed sides
                    history.add('identities', history.identity_digests(dataset, names))
                if (key := data_key(leaf)) and dataset.spec:
                    history.add_data(dataset, key[1], dataset.spec.to_dict())
    if not is_exact:
        history.add('identities', history.identity_digests(None, names))
        warn(
            'The checkpoint has no digests of its training data, and train_dataloader does not '
            'give the rows that it was trained on. Point that at them, so that no score counts one.'
        )
    history.inherited = history.data
    return history


def _as_released(leaf: dict[str, Any]) -> dict[str, Any]:
    spec = {'spec': rule_1_spec(leaf)} if data_key(leaf) and not leaf.get('spec') else {}
    return {**leaf, **spec, **({'cache': False} if 'cache' in leaf else {})}
