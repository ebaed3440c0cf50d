"""The files of a model on the Hugging Face hub, or in a folder laid out like one."""

from __future__ import annotations

import json
import os
from typing import Any

from ...errors import ConfigError, DataError, MissingFileError, import_extra
from .base import IMAGENET_MEAN, IMAGENET_STD

_USUAL_SIDE = 224


def cannot_fetch(name: str, error: BaseException) -> MissingFileError:
    while error.__cause__:  # the clients wrap it in advice that is not ours
        error = error.__cause__
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if os.path.isdir(name):
        return MissingFileError(
            f'Cannot read the model in {name} ({reason}). The folder needs config.json, '
            'model.safetensors and preprocessor_config.json.'
        )
    if os.path.isabs(name) or name.startswith('.'):
        return MissingFileError(f'The folder {name} does not exist. Check model.backbone.name.')
    return MissingFileError(
        f'"{name}" is not a folder, is not in the hub\'s cache, and cannot be downloaded '
        f'({reason}). Check the name. With no network, run "hf download {name} --local-dir DIR" on '
        'a machine that has one, copy DIR here, and add --cfg-options model.backbone.name=DIR.'
    )


def _locate(name: str, filename: str) -> str | None:
    """None if the model has no such file. A cached one is used without asking the hub."""
    if os.path.isdir(name):
        path = os.path.join(name, filename)
        return path if os.path.isfile(path) else None
    hub = import_extra('huggingface_hub', 'photos')
    try:
        cached = hub.try_to_load_from_cache(name, filename)
        if cached is None:
            return hub.hf_hub_download(name, filename)
    except hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client raises those of its HTTP library too
        raise cannot_fetch(name, error) from error
    return cached if isinstance(cached, str) else None


def _read_json(name: str, filename: str) -> dict[str, Any]:
    if (path := _locate(name, filename)) is None:
        return {}
    try:
        with open(path, encoding='utf-8') as file:
            return dict(json.load(file))
    except (OSError, TypeError, ValueError) as error:
        raise DataError(f'Cannot read {path} ({error}). Remove it, and fetch it again.') from error


def _height_and_width(size: Any) -> list[int] | None:
    if isinstance(size, dict):
        size = [size['height'], size['width']] if 'height' in size else size.get('shortest_edge')
    return [size, size] if isinstance(size, int) else size


def describe(name: str) -> dict[str, Any]:
    """The ``architecture``, and the ``mean``, ``std`` and ``size`` of the images that it takes."""
    architecture = _read_json(name, 'config.json')
    if not architecture:
        raise cannot_fetch(name, FileNotFoundError('it has no config.json'))
    if 'pretrained_cfg' in architecture:
        raise ConfigError(
            f'"{name}" is a model of timm. Use the backbone dict(type=\'TimmBackbone\', '
            f"model_name='{architecture.get('architecture')}', pretrained='hf://{name}', layers=4),"
            f" or for a plain ResNet dict(type='ResNet', depth=..., pretrained='hf://{name}', "
            'layers=4), which needs no timm.'
        )
    architecture = architecture.get('vision_config') or architecture  # CLIP's image half
    processor = _read_json(name, 'preprocessor_config.json')
    described = {'architecture': architecture, 'mean': None, 'std': None}
    if processor:
        level = 1 / processor.get('rescale_factor', 1 / 255)
        level = level if processor.get('do_rescale', True) else 1
        for key, usual, neutral in (('mean', IMAGENET_MEAN, 0), ('std', IMAGENET_STD, 1)):
            values = processor.get(f'image_{key}') or [value / 255 for value in usual]
            values = values if processor.get('do_normalize', True) else neutral
            values = values if isinstance(values, list) else [values]
            described[key] = [round(value * level, 6) for value in values]
    sizes = (
        processor.get('crop_size') if processor.get('do_center_crop', True) else None,
        processor.get('size'),
        architecture.get('image_size'),
        _USUAL_SIDE,
    )
    return {**described, 'size': next(filter(None, map(_height_and_width, sizes)))}
