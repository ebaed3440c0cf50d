"""Compute on one process's rows what one process would compute on the whole batch.

All processes must call these alike, as each is a collective. With one process, none is.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed
from mmengine import dist
from torch import nn

_gathered = contextvars.ContextVar('gathered', default=False)


def sharing_ranks() -> int:
    """The number of processes that the rows at hand are shared among."""
    return 1 if dist.get_world_size() == 1 or _gathered.get() else dist.get_world_size()


def at_least_float32(values: torch.Tensor) -> torch.Tensor:
    return values if values.dtype == torch.float64 else values.float()


def _from_each_rank(numbers: list[int], device: torch.device) -> list[list[int]]:
    """For each of the numbers, its value on every rank."""
    own = torch.tensor([numbers], device=device)
    return _gather(own, [1] * dist.get_world_size()).T.tolist()


def _own_rows(counts: list[int]) -> slice:
    rank = dist.get_rank()
    return slice(sum(counts[:rank]), sum(counts[: rank + 1]))


def _gather(rows: torch.Tensor, counts: list[int]) -> torch.Tensor:
    padded = rows.new_zeros(max(counts), *rows.shape[1:])
    padded[: len(rows)] = rows
    parts = [torch.empty_like(padded) for _ in counts]
    torch.distributed.all_gather(parts, padded)
    return torch.cat([part[:count] for part, count in zip(parts, counts)])


class _GatherRows(torch.autograd.Function):
    """All ranks' rows, for a loss that every rank then computes alike.

    Each rank keeps the gradient of its own rows, so the backward pass needs no communication.
    Those shares add up to the whole gradient but DDP averages them, hence the factor.
    """

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, counts: list[int]) -> torch.Tensor:
        ctx.own, ctx.ranks = _own_rows(counts), len(counts)
        return _gather(rows, counts)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient[ctx.own] * ctx.ranks, None


@contextlib.contextmanager
def whole_batch(*columns: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Give the columns with the rows of all processes. Inside, nothing else is shared."""
    if sharing_ranks() == 1:
        yield columns
        return
    [counts] = _from_each_rank([len(columns[0])], columns[0].device)
    whole = tuple(_GatherRows.apply(column, counts) for column in columns)
    token = _gathered.set(True)
    try:
        yield whole
    finally:
        _gathered.reset(token)


def batch_mean(losses: torch.Tensor) -> torch.Tensor:
    """The mean of each row's loss, scaled so that DDP's average counts all rows equally."""
    if (ranks := sharing_ranks()) == 1:
        return losses.mean()
    total = losses.new_full((), len(losses), dtype=torch.int64)
    torch.distributed.all_reduce(total)
    return losses.sum() * ranks / total


def keyed_draws(draw: Callable[..., torch.Tensor], like: torch.Tensor) -> torch.Tensor:
    """``torch.rand`` or ``torch.randn`` in the shape of ``like``, by each row's place in the batch.

    The key comes from rank 0's generator, which the training loop seeds from the seed and the step.
    """
    key, rows, own = int(torch.randint(2**62, ())), len(like), slice(None)
    if sharing_ranks() > 1:
        counts, keys = _from_each_rank([rows, key], like.device)
        key, rows, own = keys[0], sum(counts), _own_rows(counts)
    generator = torch.Generator(like.device).manual_seed(key)
    return draw(rows, *like.shape[1:], generator=generator, device=like.device)[own]


class KeyedDropout(nn.Dropout):
    """Dropout whose mask for a sample is the same on any number of processes."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not self.training or self.p in (0, 1):
            return super().forward(input)
        return input * (keyed_draws(torch.rand, input) >= self.p) / (1 - self.p)
