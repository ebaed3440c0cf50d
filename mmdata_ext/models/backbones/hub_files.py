"""The files of a model on the Hugging Face hub, or in a folder laid out like one."""

from __future__ import annotations

import json
import os
from typing import Any

from ...codecs.checkpoints import hub_problem
from ...errors import ConfigError, DataError, MissingFileError, import_extra

_USUAL_SIDE = 224


def cannot_fetch(name: str, error: BaseException) -> MissingFileError:
    if os.path.isdir(name):
        needs = 'The folder needs config.json, model.safetensors and preprocessor_config.json.'
        return MissingFileError(f'Cannot read the model in {name} {hub_problem(error, needs)}')
    if os.path.isabs(name) or name.startswith('.'):
        return MissingFileError(f'The folder {name} does not exist. Check model.backbone.name.')
    advice = (
        f'Check the name and revision. With no network, run "hf download {name} --local-dir DIR" '
        'on a machine that has one, copy DIR here, and add --cfg-options model.backbone.name=DIR.'
    )
    return MissingFileError(
        f'"{name}" is not a folder, is not in the hub\'s cache, and cannot be downloaded '
        + hub_problem(error, advice)
    )


def _locate(name: str, filename: str, revision: str | None, fetch: bool = True) -> str | None:
    """None if the model has no such file. A cached one is used without asking the hub."""
    if os.path.isdir(name):
        path = os.path.join(name, filename)
        return path if os.path.isfile(path) else None
    hub = import_extra('huggingface_hub', 'photos')
    try:
        cached = hub.try_to_load_from_cache(name, filename, revision=revision)
        if cached is None and fetch:
            return hub.hf_hub_download(name, filename, revision=revision)
    except hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client raises those of its HTTP library too
        raise cannot_fetch(name, error) from error
    return cached if isinstance(cached, str) else None


def _read_json(path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        with open(path, encoding='utf-8') as file:
            return dict(json.load(file))
    except (OSError, TypeError, ValueError) as error:
        raise DataError(f'Cannot read {path} ({error}). Remove it, and fetch it again.') from error


def timm_settings(source: str) -> dict[str, Any]:
    """timm's ``pretrained_cfg`` in the config.json of ``hf://owner/name``, or beside a file."""
    name, _, revision = source.removeprefix('hf://').partition('@')
    if not source.startswith('hf://'):
        name = os.path.dirname(os.path.expanduser(source)) or '.'
        if not os.path.isdir(name):
            return {}
    stated = _read_json(_locate(name, 'config.json', revision or None))
    return stated.get('pretrained_cfg') or {}


def _height_and_width(size: Any) -> list[int] | None:
    if isinstance(size, dict):
        size = [size['height'], size['width']] if 'height' in size else size.get('shortest_edge')
    return [size, size] if isinstance(size, int) else size


def describe(name: str, revision: str | None = None) -> dict[str, Any]:
    """The ``architecture``, its commit as ``revision``, and its images' mean, std and size."""
    path = _locate(name, 'config.json', revision)
    if not path or not (architecture := _read_json(path)):
        raise cannot_fetch(name, FileNotFoundError('it has no config.json'))
    is_local = os.path.isdir(name)
    revision = None if is_local else os.path.basename(os.path.dirname(path))
    if 'pretrained_cfg' in architecture:
        source = f'{name}/model.safetensors' if is_local else f'hf://{name}'
        raise ConfigError(
            f'"{name}" is a model of timm. Use the backbone dict(type=\'TimmBackbone\', '
            f"model_name='{architecture.get('architecture')}', pretrained='{source}', layers=4),"
            f" or for a plain ResNet dict(type='ResNet', depth=..., pretrained='{source}', "
            'layers=4), which needs no timm.'
        )
    architecture = architecture.get('vision_config') or architecture  # CLIP's image half
    processor = _read_json(_locate(name, 'preprocessor_config.json', revision))
    newer = _read_json(_locate(name, 'processor_config.json', revision, fetch=not processor))
    processor = newer.get('image_processor') or processor
    described = {'architecture': architecture, 'mean': None, 'std': None, 'revision': revision}
    # What a file leaves out, each processor's class fills in with numbers of its own.
    if {'image_mean', 'image_std'} <= processor.keys() or processor.get('do_normalize') is False:
        level = 1 / processor.get('rescale_factor', 1 / 255)
        level = level if processor.get('do_rescale', True) else 1
        for key, neutral in (('mean', 0), ('std', 1)):
            values = processor[f'image_{key}'] if processor.get('do_normalize', True) else neutral
            values = values if isinstance(values, list) else [values]
            described[key] = [round(value * level, 6) for value in values]
    sizes = (
        processor.get('crop_size') if processor.get('do_center_crop', True) else None,
        processor.get('size'),
        architecture.get('image_size'),
        _USUAL_SIDE,
    )
    return {**described, 'size': next(filter(None, map(_height_and_width, sizes)))}
