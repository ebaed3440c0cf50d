"""Turn a checkpoint's model into an ONNX graph."""

from __future__ import annotations

import contextlib
import copy
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ..errors import ConfigError, DataError, import_extra
from ..models import ImagePreprocessor
from ..models.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from .exported_file import MAX_BYTES
from .gallery import Gallery
from .model_file import TrainedModel

LAST_INPUT = 'last_input'
TRACKER_ENTRIES = {'input_mean': IMAGENET_MEAN, 'input_std': IMAGENET_STD}

_TRACKER_MEAN, _TRACKER_STD = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).view(2, 3, 1, 1)


def as_trackers_feed(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels - _TRACKER_MEAN) / _TRACKER_STD


def copy_on_cpu(model: TrainedModel) -> TrainedModel:
    """A GPU's TF32 would be further from the file than we allow."""
    if not isinstance(model.model.data_preprocessor, ImagePreprocessor):
        raise ConfigError(
            f'The model in {model.path} has the data_preprocessor of another library, whose '
            "normalisation cannot be put into the file. Use that library's exporter."
        )
    model = copy.copy(model)
    model.file = copy.copy(model.checkpoint)
    model.file.model = copy.deepcopy(model.model).cpu()
    return model


class Network(nn.Module):
    """From pixels to the ``outputs``. A classifier's embedding comes last, as ``LAST_INPUT``."""

    def __init__(self, trained: TrainedModel, gallery: Gallery | None, for_tracker: bool) -> None:
        super().__init__()
        used = trained.model.data_preprocessor
        self.model, self.trained = trained.model, trained
        self.mean, self.std = (torch.tensor(x).view(-1, 1, 1) for x in (used.mean, used.std))
        if for_tracker:
            self.mean, self.std = as_trackers_feed(self.mean), self.std / _TRACKER_STD
        self.outputs = ['probabilities' if trained.gives_classes else 'embeddings']
        self.gives_last_input = trained.gives_classes and hasattr(self.model, 'logits_of')
        self.enrolled = None if gallery is None else torch.from_numpy(gallery.entries.features)
        if gallery is not None:
            names = gallery.entries.names or []
            self.owners = torch.tensor(np.searchsorted([*gallery.counts()], names))
            self.outputs += ['similarity', 'name']

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs, model, trained = (images - self.mean) / self.std, self.model, self.trained
        if self.gives_last_input:
            features = model.extract_features(inputs)
            return (model.logits_of(features) / trained.temperature).softmax(1), features
        if trained.gives_classes:
            return ((model(inputs, mode='tensor') / trained.temperature).softmax(1),)
        raw = model.extract_features(inputs) if trained.classifies else model(inputs, mode='tensor')
        answer = nn.functional.normalize(raw)
        if self.enrolled is None:
            return (answer,)
        similarity, row = nn.functional.linear(answer, self.enrolled).max(1)
        return answer, similarity, self.owners[row]


def trace(network: Network, pixels: torch.Tensor) -> Any:
    source = network.trained.path
    tensors = [*network.state_dict().values(), *filter(torch.is_tensor, [network.enrolled])]
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise DataError(f'Some weights in {source} are NaN or infinite. Train at a lower rate.')
    if sum(tensor.nbytes for tensor in tensors) > MAX_BYTES:
        raise ConfigError('The model and its gallery are larger than the 2 GiB of an ONNX file.')
    try:
        with _quiet_exporter():
            program: Any = torch.onnx.export(
                network,
                (pixels,),
                input_names=['images'],
                output_names=network.outputs + [LAST_INPUT] * network.gives_last_input,
                dynamic_shapes=({0: torch.export.Dim('batch')},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition('\n')[0]
        raise ConfigError(f'torch cannot export the model in {source} to ONNX: {cause}') from error
    graph = program.model_proto
    del graph.graph.output[len(network.outputs) :]
    for node in graph.graph.node:
        del node.metadata_props[:]  # tracebacks, with this machine's paths
    return graph


@contextlib.contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own deprecations, and of each operator of torchvision that is absent."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            yield
    finally:
        logging.disable(level)


def quantised(graph: Any) -> Any:
    """With 8-bit weights in its backbone. A head that whitens would magnify their rounding."""
    tools, onnx = import_extra('onnxruntime.quantization', 'onnx'), import_extra('onnx', 'onnx')
    ranks = {own.name: len(own.type.tensor_type.shape.dim) for own in graph.graph.value_info}
    products = (node for node in graph.graph.node if node.op_type in ('MatMul', 'Conv'))
    unpooled = [node.name for node in products if ranks.get(node.output[0], 0) > 2]
    del graph.graph.value_info[:]  # the quantiser transposes weights, and then trusts these shapes
    with tempfile.TemporaryDirectory() as folder, _quiet_exporter():
        tools.quantize_dynamic(
            graph,
            path := Path(folder, 'int8.onnx'),
            ['MatMul', 'Conv'],
            per_channel=True,
            weight_type=tools.QuantType.QUInt8,  # signed ones overflow on processors without VNNI
            nodes_to_quantize=unpooled,
        )
        return onnx.load(path)
