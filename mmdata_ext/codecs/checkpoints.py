"""Load checkpoints and weights without running the code that a pickle can hold."""

from __future__ import annotations

import functools
import io
import os
import pickle
import re
import zipfile
from collections import Counter, OrderedDict
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.optim.scheduler.param_scheduler import OneCycleParamScheduler
from torch.torch_version import TorchVersion

from ..download import Downloader, RemoteFile
from ..errors import DataError, MissingFileError, import_extra, warn
from ..storage.files import StrPath, cache_dir, digest

FORMAT_VERSION = 2
META_KEY = 'mmdata_ext'

_DAMAGED = '{} is cut short, damaged or not a checkpoint.'
_PICKLED_METHODS = {
    HistoryBuffer: ('min', 'max', 'mean', 'current'),
    OneCycleParamScheduler: ('_annealing_cos', '_annealing_linear'),
}


def _known_method(owner: Any, name: str) -> Any:
    """Stands in for ``getattr``, which MMEngine's log buffers and one scheduler pickle."""
    if name not in _PICKLED_METHODS.get(owner, ()):
        raise pickle.UnpicklingError(f'getattr(..., {name!r}) is not allowed')
    return getattr(owner, name)


def _allowed_globals() -> list[Any]:
    rebuilders = {
        '_reconstruct': np.empty(0).__reduce__()[0],
        'scalar': np.float64(0).__reduce__()[0],
    }
    return [
        *_PICKLED_METHODS,
        ConfigDict,
        Counter,
        (_known_method, 'builtins.getattr'),
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in '?bBhHiIlLqQefdFDSU'},
        *(
            (function, f'numpy.{core}.multiarray.{name}')
            for name, function in rebuilders.items()
            for core in ('core', '_core')
        ),
    ]


@functools.cache
def _warn_of_unsafe_torch(version: str) -> None:
    if TorchVersion(version) < '2.10':
        warn(
            f'In torch {version}, a crafted .pth file can run code even when only weights are '
            'loaded (CVE-2026-24747). Upgrade to torch 2.10, or load only files that you trust.'
        )


def load_checkpoint(
    path: StrPath, content: bytes | None = None, mmap: bool = False
) -> dict[str, Any]:
    """Read a ``.pth`` or ``.safetensors`` file, or its ``content``, onto the CPU.

    ``mmap`` leaves the tensors on disk, for a quick look at the rest.
    """
    if content is None and not os.path.isfile(path):
        raise MissingFileError(f'The checkpoint {path} does not exist.')
    reader = (
        import_extra('safetensors.torch', 'hub') if str(path).endswith('.safetensors') else None
    )
    try:
        if reader:
            return reader.load_file(path) if content is None else reader.load(content)
        _warn_of_unsafe_torch(torch.__version__)
        with torch.serialization.safe_globals(_allowed_globals()):
            source = path if content is None else io.BytesIO(content)
            checkpoint = torch.load(source, map_location='cpu', weights_only=True, mmap=mmap)
    except Exception as error:  # a damaged zip or pickle can raise anything
        if found := re.search(r'GLOBAL (\S+)|(getattr\S*) ', str(error)):
            raise DataError(
                f'{path} holds a Python object ({found[1] or "getattr"}), and loading it could run '
                'code. If you trust the file, save its state_dict alone and load that.'
            ) from error
        if 'legacy .tar' in str(error):
            raise DataError(
                f'{path} is damaged, or has the tar format of early PyTorch, which can run code. '
                "For torchvision's first ResNets, take their re-saved files (resnet18-f37072fd, "
                'resnet34-b627a593, resnet50-0676ba61). Or, if you trust this one, convert it: '
                "torch.save(torch.load(path, weights_only=False), 'converted.pth')."
            ) from error
        raise DataError(_DAMAGED.format(path)) from error
    if not isinstance(checkpoint, dict):
        raise DataError(f'{path} holds a {type(checkpoint).__name__}, not a checkpoint.')
    version = run_record(checkpoint).get('version', FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise DataError(f'{path} has format version {version}. Upgrade mmdata_ext to read it.')
    if run_record(checkpoint) and not mmap:
        require_intact(path, content)
    return checkpoint


def require_intact(path: StrPath, content: bytes | None = None) -> None:
    """Compare the checksums that torch writes and never reads."""
    try:
        with zipfile.ZipFile(path if content is None else io.BytesIO(content)) as archive:
            has_checksums = any(member.CRC for member in archive.infolist())
            if has_checksums and archive.testzip():
                raise zipfile.BadZipFile
    except Exception as error:
        raise DataError(_DAMAGED.format(path)) from error


def run_record(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """What our runner adds to MMEngine's checkpoint. Empty for anyone else's."""
    return checkpoint.get('meta', {}).get(META_KEY, {})


def weights_of(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    nested = map(checkpoint.get, ('state_dict', 'model_state_dict', 'model'))
    weights = next((own for own in nested if isinstance(own, dict)), checkpoint)
    bare: Any = OrderedDict(
        (str(name).removeprefix('module.'), value) for name, value in weights.items()
    )
    bare._metadata = getattr(weights, '_metadata', None)  # the version of each module's layout
    return bare


def hub_problem(error: BaseException, advice: str) -> str:
    """The end of a message about the hub: its own reason, and what to do."""
    while error.__cause__ and not hasattr(error, 'response'):  # clients add advice of their own
        error = error.__cause__
    status = getattr(getattr(error, 'response', None), 'status_code', None)
    if status == 403 or type(error).__name__ == 'GatedRepoError':
        advice = 'If the model is gated, accept its terms on its page, and run "hf auth login".'
    return f'({(str(error).strip().splitlines() or [type(error).__name__])[0]}). {advice}'


def locate_weights(source: str) -> str:
    """A local file for a path, an ``hf://owner/name[@revision]`` repository or an HTTP URL."""
    if source.startswith('hf://'):
        name, _, revision = source.removeprefix('hf://').partition('@')
        hub = import_extra('huggingface_hub', 'hub')
        try:
            return hub.hf_hub_download(name, 'model.safetensors', revision=revision or None)
        except Exception as error:
            problem = hub_problem(error, 'Check the name, or give the path of a local file.')
            raise MissingFileError(f'Cannot get the weights of {source} {problem}') from error
    if re.match('https?://', source):
        remote = RemoteFile(source.partition('?')[0].rpartition('/')[2], [source])
        downloader = Downloader(cache_dir('weights', digest(source)), public=False)
        return str(downloader.provide([remote])[0])
    return os.path.expanduser(source)
