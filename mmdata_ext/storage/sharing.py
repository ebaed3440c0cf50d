"""Compute bytes on rank 0, and hand them to the other ranks, which may have no disk in common."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable

from ..core.job import job_size, prepare_once

_CHUNK_BYTES = 2**22  # the process group's store refuses values above 8 MiB


def share(task: str, compute: Callable[[], bytes]) -> bytes:
    """``compute()``. Its error reaches every rank, and a rank that is alone computes for itself."""
    if job_size() == 1:
        return compute()
    import torch.distributed as dist
    from torch.utils.data import get_worker_info

    if get_worker_info() is not None:
        return compute()
    store = dist.PrefixStore('mmdata/shared', dist.distributed_c10d._get_default_store())

    def publish(data: bytes) -> None:
        packed = zlib.compress(data, 1)
        chunks = [packed[at : at + _CHUNK_BYTES] for at in range(0, len(packed), _CHUNK_BYTES)]
        keys = [hashlib.blake2b(chunk, digest_size=16).hexdigest() for chunk in chunks]
        for key, chunk in zip(keys, chunks):
            store.set(key, chunk)  # type: ignore[arg-type]
        store.set(task, ' '.join(keys))

    def prepare() -> bytes:
        if dist.get_rank() and store.check([task]):
            return zlib.decompress(b''.join(map(store.get, store.get(task).decode().split())))
        data = compute()
        if not dist.get_rank():
            publish(data)
        return data

    return prepare_once(task, prepare)
