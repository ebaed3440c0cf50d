"""Read the tar checkpoints of early PyTorch, as which torchvision's first weights are published.

``torch.load`` reads them only by running their pickles. Here a pickle can name nothing but a
dict, a parameter and the types of tensors.
"""

from __future__ import annotations

import io
import pickle
import re
import struct
import tarfile
from collections import OrderedDict
from typing import Any

import numpy as np
import torch

from ..errors import DataError
from ..storage.files import StrPath

_DTYPES = {
    'Byte': 'u1',
    'Char': 'i1',
    'Double': '<f8',
    'Float': '<f4',
    'Half': '<f2',
    'Int': '<i4',
    'Long': '<i8',
    'Short': '<i2',
}


class _Parameter:
    """Holds the tensor that a pickled parameter is made from, or is given as its state."""

    def __new__(cls, data: Any = None, *_: Any) -> _Parameter:
        parameter = super().__new__(cls)
        parameter.data = data
        return parameter

    def __setstate__(self, state: tuple) -> None:
        self.data: Any = state[0]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, tensors: dict[int, torch.Tensor]) -> None:
        super().__init__(file, encoding='latin1')
        self._tensors = tensors

    def find_class(self, module: str, name: str) -> Any:
        kind = re.fullmatch(r'([A-Za-z]+)(Storage|Tensor)', name)
        if module in ('torch', 'torch.cuda') and kind and kind[1] in _DTYPES:
            return _DTYPES[kind[1]]
        if (module, name) == ('collections', 'OrderedDict'):
            return OrderedDict
        if (module, name) == ('torch.nn.parameter', 'Parameter'):
            return _Parameter
        raise DataError(f'a Python object ({module}.{name})')

    def persistent_load(self, key: Any) -> torch.Tensor:
        return self._tensors[int(key)]


def is_legacy_tar(path: StrPath) -> bool:
    try:
        with tarfile.open(path, 'r:') as archive:
            return {'pickle', 'storages', 'tensors'} <= set(archive.getnames())
    except (OSError, tarfile.TarError):
        return False


def read_legacy_tar(path: StrPath) -> dict[str, torch.Tensor]:
    """The state dict in such a file."""
    try:
        with tarfile.open(path, 'r:') as archive:
            members = {
                name: io.BytesIO(archive.extractfile(name).read())  # type: ignore[union-attr]
                for name in ('storages', 'tensors', 'pickle')
            }
        tensors = _read_tensors(members['tensors'], _read_storages(members['storages']))
        state = _Unpickler(members['pickle'], tensors).load()
        return {
            name: value.data if isinstance(value, _Parameter) else value
            for name, value in state.get('state_dict', state).items()
        }
    except DataError as error:
        raise DataError(
            f'{path} holds {error}, and loading it could run code. If you trust the file, save '
            'its state_dict alone and load that.'
        ) from None
    except Exception as error:  # a damaged pickle can raise anything
        raise DataError(f'{path} is cut short, damaged or not a checkpoint.') from error


def _read_storages(file: io.BytesIO) -> dict[int, torch.Tensor]:
    storages = {}
    for _ in range(_Unpickler(file, {}).load()):
        key, _device, dtype = _Unpickler(file, {}).load()
        (count,) = struct.unpack('<q', file.read(8))
        content = file.read(count * np.dtype(dtype).itemsize)
        storages[key] = torch.from_numpy(np.frombuffer(content, dtype, count).copy())
    for key, whole, offset, count in _Unpickler(file, {}).load():
        storages[key] = storages[whole][offset : offset + count].clone()
    return storages


def _read_tensors(file: io.BytesIO, storages: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
    tensors = {}
    for _ in range(_Unpickler(file, {}).load()):
        key, storage, _type = _Unpickler(file, {}).load()
        (axes,) = struct.unpack('<i4x', file.read(8))
        *layout, offset = struct.unpack(f'<{2 * axes + 1}q', file.read(16 * axes + 8))
        tensors[key] = storages[storage].as_strided(layout[:axes], layout[axes:], offset)
    return tensors
