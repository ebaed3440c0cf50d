"""Hand batches from a worker to its parent through blocks of shared memory that are used again.

A block is a file with no name, so the system frees it when its last process ends, however that
ends. The parent lends a block to the batch in it, and the worker gets it back only when the last
array of that batch is gone.
"""

from __future__ import annotations

import collections
import contextlib
import io
import mmap
import os
import pickle
import sys
import tempfile
import weakref
from collections.abc import Iterable
from multiprocessing import reduction
from typing import Any, BinaryIO

import numpy as np
import torch

_SMALL_BYTES = 16_384  # quicker to copy, and a kept label then holds no block
_ALIGNMENT = 64
_MOST_LENT = 4


def _tensor_from(values: np.ndarray, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
    return torch.from_numpy(values).as_strided(shape, strides)


class _Pickler(pickle.Pickler):
    """A tensor goes as the array under it. It keeps its strides, by which torch picks kernels."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or value.layout != torch.strided or value.is_nested:
            return NotImplemented
        if not value.numel():
            return NotImplemented
        by_stride = sorted(range(value.dim()), key=value.stride, reverse=True)
        if not value.permute(by_stride).is_contiguous():
            value = value.contiguous()
        try:
            values = value.as_strided([value.numel()], [1]).numpy()
        except (TypeError, RuntimeError):  # numpy has no such type, or it has a gradient
            return NotImplemented
        return _tensor_from, (values, tuple(value.shape), value.stride())


def _nameless_file() -> BinaryIO:
    if sys.platform == 'linux':  # not counted against /dev/shm, which containers keep small
        return open(os.memfd_create('mmdata-batch'), 'r+b')
    return tempfile.TemporaryFile()


class Parcel:
    """What a worker starts with. A spawned one gets it through a file, to be closed by ``files``.

    Python would write it into a pipe, and wait there for ever if the worker died while starting.
    """

    def __init__(self, content: Any) -> None:
        self.content, self.files = content, contextlib.ExitStack()

    def __reduce__(self) -> tuple[Any, ...]:
        if os.name != 'posix':
            return Parcel, (self.content,)
        file = self.files.enter_context(_nameless_file())
        reduction.dump(self.content, file)
        file.seek(0)
        file.flush()
        return _unpack, (reduction.DupFd(file.fileno()),)


def _unpack(handle: Any) -> Parcel:
    with open(handle.detach(), 'rb') as file:
        return Parcel(pickle.load(file))


class Sender:
    """The worker's end."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._blocks: list[np.ndarray] = []
        self._free: set[int] = set()

    def take_back(self, blocks: Iterable[int]) -> None:
        self._free.update(blocks)

    def send(self, value: Any) -> None:
        large: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if small := buffer.raw().nbytes < _SMALL_BYTES or os.name != 'posix':
                return small
            large.append(buffer.raw())
            return False

        outline = io.BytesIO()
        _Pickler(outline, protocol=5, buffer_callback=stays_inside).dump(value)
        if not large and (outline.tell() < _SMALL_BYTES or os.name != 'posix'):
            self._connection.send((None, 0, outline.getvalue()))
            return
        parts, spans, end = [outline.getbuffer(), *large], [], 0
        for part in parts:
            start = -(-end // _ALIGNMENT) * _ALIGNMENT
            spans.append((start, end := start + part.nbytes))
        number = max(
            self._free, key=lambda free: len(self._blocks[free]), default=len(self._blocks)
        )
        self._free.discard(number)
        if number < len(self._blocks) and len(self._blocks[number]) >= end:
            self._fill(number, parts, spans)
            self._connection.send((number, 0, spans))
            return
        with _nameless_file() as file:
            file.truncate(size := end + end // 4)
            block = np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
            self._blocks[number : number + 1] = [block]
            self._fill(number, parts, spans)
            self._connection.send((number, size, spans))
            reduction.send_handle(self._connection, file.fileno(), os.getppid())

    def _fill(self, number: int, parts: list[memoryview], spans: list[tuple[int, int]]) -> None:
        for part, (start, stop) in zip(parts, spans):
            self._blocks[number][start:stop] = np.frombuffer(part, np.uint8)


class Receiver:
    """The parent's end. Once the user keeps several batches, further ones are copied out."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._blocks: dict[int, mmap.mmap] = {}
        self._lent: set[int] = set()
        self._returned: collections.deque[int] = collections.deque()  # any thread may add

    def returned(self) -> list[int]:
        """The blocks that the worker may fill again."""
        numbers = [self._returned.popleft() for _ in range(len(self._returned))]
        self._lent.difference_update(numbers)
        return numbers

    def receive(self) -> Any:
        number, new_size, content = self._connection.recv()
        if number is None:
            return pickle.loads(content)
        if new_size:
            with open(reduction.recv_handle(self._connection), 'r+b') as file:
                self._blocks[number] = mmap.mmap(file.fileno(), new_size)
        block = np.frombuffer(self._blocks[number], np.uint8, count=content[-1][1])
        weakref.finalize(block, self._returned.append, number)
        if len(self._lent) >= _MOST_LENT:
            block = block.copy()
        self._lent.add(number)
        outline, *buffers = (block.data[start:stop] for start, stop in content)
        return pickle.loads(outline, buffers=buffers)
