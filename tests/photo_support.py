"""A tiny pretrained backbone, with random weights."""

import json
from pathlib import Path

import pytest
import torch

MEAN, STD, SIZE = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3), 24


def save_backbone(network, folder, **processor):
    network.save_pretrained(folder)
    settings = {'image_mean': MEAN, 'image_std': STD, 'size': {'shortest_edge': SIZE}, **processor}
    Path(folder, 'preprocessor_config.json').write_text(json.dumps(settings))
    return str(folder)


def tiny_backbone(folder, seed=0):
    """The path of a four-layer DINOv2 in ``folder``. Its features are 128 wide."""
    transformers = pytest.importorskip('transformers')
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=4, num_attention_heads=2, image_size=32, patch_size=8
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return save_backbone(transformers.Dinov2Model(config), folder)


def TINY(folder):
    """The ``--cfg-options`` that give a photo config such a backbone."""
    return [f'model.backbone.name={tiny_backbone(folder)}', 'model.backbone.input_size=32']
