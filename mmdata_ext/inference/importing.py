"""Turn published weights into a model file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import torch

from ..codecs.checkpoints import FORMAT_VERSION, META_KEY
from ..engine.recipe import record_recipe
from ..errors import ConfigError, DataError
from ..models.backbones.base import height_and_width
from ..models.backbones.osnet import osnet_arguments
from ..models.weights import read_weights
from ..registry import MODELS
from ..storage.files import StrPath, atomic_path
from ..storage.outputs import mark


def import_weights(
    weights: StrPath, path: StrPath, input_size: Sequence[int] = (256, 128)
) -> dict[str, Any]:
    """Write torchreid's OSNet as a model file, and return the config of its backbone.

    Args:
        weights: The file or URL of a state dict, or of a training checkpoint. No code of it is run.
        path: The ``.pth`` file to write.
        input_size: The height and width that it was trained at, which the weights do not say.
    """
    if os.fspath(path).lower().endswith(('.onnx', '.safetensors', '.py')):
        raise ConfigError(
            f'A model file is a torch checkpoint. End its name with .pth, not "{path}".'
        )
    source, (height, width) = os.fspath(weights), height_and_width(input_size)
    found = read_weights(source)
    if (arguments := osnet_arguments(found)) is None:
        raise DataError(
            f'{source} is not an OSNet of torchreid (osnet_x0_25 to osnet_x1_0, or osnet_ibn): its '
            f'weights are like "{next(iter(found), "")}". OSNet-AIN is another network. A '
            'checkpoint of "mmdata train" is a MODEL as it is.'
        )
    backbone = dict(type='mmdata_ext.OSNet', **arguments, input_size=(height, width))
    config = dict(type='mmdata_ext.ReIDModel', backbone=backbone, num_classes=None, neck=False)
    model = MODELS.build({**config, 'backbone': {**backbone, 'pretrained': source}})
    model.backbone.init_weights()
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise DataError(f'Some weights in {source} are NaN or infinite.')
    pipeline = [
        dict(type='mmdata_ext.LoadImages'),
        dict(type='mmdata_ext.ResizeImages', height=height, width=width),
        dict(type='mmdata_ext.PackBatch'),
    ]
    cfg = dict(model=config, test_dataloader=dict(dataset=dict(pipeline=pipeline)))
    record = {
        'by': mark('import'),
        'version': FORMAT_VERSION,
        'recipe': record_recipe(cfg, model, {}, None),
    }
    with atomic_path(path) as temporary, temporary.open('wb') as file:
        torch.save({'meta': {META_KEY: record}, 'state_dict': model.state_dict()}, file)
    return backbone
